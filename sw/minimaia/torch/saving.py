"""A PyTorch model as a compiled program."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch._dynamo.source import RandomValueSource
from torch._ops import HigherOrderOperator

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import ConfigError, Error, ShapeError

from ..aten.assignment import fits
from ..aten.breaks import unwatched
from ..aten.buffers import FLOATS, INTEGERS
from ..aten.compound import is_dense
from ..aten.graph import interpret, plain_inputs
from ..aten.schemas import mapped, tensors_in
from ..aten.session import LOCK, current
from ..aten.storages import tracking, value_of
from ..device import Device
from ..pod import Pod
from ..runtime import Tensor
from .blocks import use

_NO_LIMIT = 2**31


def save_program(model: Callable[..., Any], example_inputs: Any, path: str | os.PathLike[str]) -> None:
    """Write one call of `model` as a compiled program, for inputs of the examples' shapes and types.

    `example_inputs` is a tuple of arguments or a dict of keyword arguments. Its tensors become inputs, with
    the names of the model's parameters, and numbers are fixed. A lone result is named "output", and several
    go by their keys, or are "output.0", "output.1" and so on. The program is for the device and the formats
    of the enclosing `use` block, but is made on the golden model.
    """
    args, kwargs = _arguments(example_inputs)
    examples = _by_name(_inputs(model, args, kwargs))
    with LOCK, _on_the_model() as dev:
        with dev.capture() as capture:
            graph = _Graph(dev, examples)
            # `Session.settle` stops only the reads of what depends on the inputs.
            capture.recording.allows_reads = True
            results = _call_whole(model, graph.compile, args, kwargs)
            inputs = graph.inputs
            named = _by_name(_leaves("", results, strict=False))
            outputs = {name: graph.placed(name, x) for name, x in named.items()}
            if not outputs:
                raise ShapeError("the model returns no tensor, alone or in a tuple, list or dict")
            for tensor in (*inputs.values(), *outputs.values()):
                capture.recording.use(tensor.storage)
        if not isinstance(results, Mapping) and not hasattr(results, "_fields"):
            outputs = {f"output.{name}".rstrip("."): tensor for name, tensor in outputs.items()}
        capture.save(path, inputs=inputs, outputs=outputs)


class _Graph:
    """Runs the model's one graph with its inputs on the device alone, and notes where its results are."""

    def __init__(self, dev: Device, examples: Mapping[str, torch.Tensor]) -> None:
        self._runtime, self._examples = dev.runtime, examples
        self.inputs: dict[str, Tensor] = {}
        self._results: dict[int, tuple[torch.Tensor, Tensor]] = {}

    def compile(self, module: torch.fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return lambda *args: self._run(module, args)

    def placed(self, name: str, result: torch.Tensor) -> Tensor:
        if id(result) not in self._results:
            raise ShapeError(f"the model's result {name or 'output'!r} is not computed by its operators")
        return self._results[id(result)][1]

    def _run(self, module: torch.fx.GraphModule, args: Sequence[Any]) -> Any:
        session, examples = current(), list(self._examples.values())
        for node in module.graph.nodes:
            if isinstance(node.target, HigherOrderOperator):
                self._runtime.refuse_in_capture(f"the operator {node.target.name()}")
            # Dynamo draws it before the graph, and passes it in.
            if isinstance(getattr(node, "_dynamo_source", None), RandomValueSource):
                self._runtime.refuse_in_capture("a draw from Python's random module")
        with unwatched(), session.deferred(), tracking(plain_inputs([*args, *examples])):
            session.varying = WeakSet()
            try:
                for name, example in self._examples.items():
                    if not fits(value := value_of(example)):
                        raise ShapeError(f"the input {name!r} holds an integer beyond the device's 32 bits")
                    self.inputs[name] = value.on_device(self._runtime)
                    value.buffer.written_on_device()
                    session.varying.add(value.buffer)
                results = interpret(module, args)
                values = [(x, value_of(x)) for x in tensors_in([examples, results]) if _is_storable(x)]
                if not all(fits(value) for _, value in values):
                    raise ShapeError("a result of the model holds an integer beyond the device's 32 bits")
                session.flush()
                self._results = {id(x): (x, value.on_device(self._runtime)) for x, value in values}
            finally:
                session.varying = None
        return results


@contextmanager
def _on_the_model() -> Iterator[Device]:
    """A `use` block like the one in force, on a device of its own."""
    outer = current()
    if isinstance(outer.chosen_device, Pod):
        raise ConfigError("a compiled program runs on one chip, and cannot send to others: use(pod.chips[0])")
    with Device(outer.chosen_device.config if outer.chosen_device else Config(), "model") as dev:
        for tile, reason in outer.chosen_device.runtime.retired.items() if outer.chosen_device else ():
            dev.runtime.retire(tile, reason)
        with use(dev, precision=outer.precision):
            inner = current()
            inner.formats, inner.activations = outer.formats, outer.activations
            yield dev


def _call_whole(model: Callable[..., Any], backend: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Python between two graphs could look at a tensor, so there must be just one."""
    limits = {"recompile_limit": _NO_LIMIT, "accumulated_recompile_limit": _NO_LIMIT}
    try:
        with torch.no_grad(), torch._dynamo.config.patch(allow_rnn=True, **limits):
            plain = getattr(model, "_orig_mod", model)
            return torch.compile(plain, backend=backend, fullgraph=True, dynamic=False)(*args, **kwargs)
    except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError) as error:
        if str(error).startswith("failed to bind arguments"):
            raise ShapeError(f"the model cannot be called with these example inputs: {error}") from None
        raise Error(
            f"the model needs the host in mid-run, as Dynamo cannot make one graph of it: {error}"
        ) from None


def _arguments(example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Each tensor is a contiguous copy, which shares memory with nothing."""
    if isinstance(example_inputs, Mapping):
        args, kwargs = (), dict(example_inputs)
    else:
        args, kwargs = (
            tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,),
            {},
        )

    def own(tensor: torch.Tensor) -> torch.Tensor:
        if not _is_storable(tensor):
            raise ShapeError(f"the device cannot take an input of {tensor.dtype} and {tensor.layout}")
        return tensor.detach().clone(memory_format=torch.contiguous_format)

    return mapped(args, torch.Tensor, own), mapped(kwargs, torch.Tensor, own)


def _inputs(model: Callable[..., Any], args: Any, kwargs: Any) -> Iterator[tuple[str, torch.Tensor]]:
    plain = getattr(model, "_orig_mod", model)
    try:
        parameters = list(inspect.signature(getattr(plain, "forward", plain)).parameters.values())
    except ValueError:  # A function of PyTorch's own has no signature.
        parameters = []
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    names += [f"input.{number}" for number in range(len(names), len(args))]
    return _leaves("", dict(zip(names, args, strict=False)) | kwargs, strict=True)


def _leaves(name: str, item: Any, *, strict: bool) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in nested containers, each with its path. If `strict`, nothing else may hide one."""
    if isinstance(item, torch.Tensor):
        yield name, item
    elif isinstance(item, tuple | list | (dict if strict else Mapping)):
        keys = item.keys() if isinstance(item, Mapping) else getattr(item, "_fields", range(len(item)))
        for key, part in zip(keys, item.values() if isinstance(item, Mapping) else item, strict=True):
            yield from _leaves(f"{name}.{key}".lstrip("."), part, strict=strict)
    elif strict and not isinstance(item, int | float | str | None):
        raise ShapeError(
            f"the input {name!r} must be a PyTorch tensor or a number, not {type(item).__name__}"
        )


def _by_name(leaves: Iterator[tuple[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = {}
    for name, tensor in leaves:
        if name in tensors:
            raise ShapeError(f"two of the model's inputs or results would have the name {name!r}")
        tensors[name] = tensor
    return tensors


def _is_storable(tensor: torch.Tensor) -> bool:
    return is_dense(tensor) and (tensor.dtype in FLOATS or tensor.dtype in INTEGERS)
