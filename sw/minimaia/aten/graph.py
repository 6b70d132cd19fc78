"""The `torch.compile` backend: it runs a graph through `dispatch`, and lets all its steps gather first."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._ops import HigherOrderOperator, OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from .breaks import unwatched, watch_calls_of
from .dispatch import dispatch, lower_whole
from .layers import current_layer, inside, layer_of
from .lowerings import WHOLE
from .schemas import moves_no_data, tensors_in
from .session import current
from .storages import cell_of, tracking

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def backend(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    if not any(map(_needs_tracing, graph.graph.nodes)):
        return lambda *args: _run(graph, args)

    def boxed_runner(module: torch.fx.GraphModule, _: Any) -> Callable[..., Any]:
        def run(args: list[Any]) -> Any:
            return _run(module, args)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    compiled: Callable[..., Any] = aot_autograd(fw_compiler=boxed_runner)(graph, inputs)
    return compiled


watch_calls_of(backend)


def _needs_tracing(node: torch.fx.Node) -> bool:
    """Whether AOTAutograd must first make a backward graph, or unfold an operator that holds a graph."""
    # An assignment to elements returns nothing: its result is its target.
    result = node.all_input_nodes[0] if node.target is operator.setitem else node
    results = tensors_in(result.meta.get("example_value"))
    records = node.op != "placeholder" and any(tensor.grad_fn is not None for tensor in results)
    return records or isinstance(node.target, HigherOrderOperator)


def _run(module: torch.fx.GraphModule, args: Sequence[Any]) -> Any:
    session = current()
    interpreter = _Interpreter(module, current_layer() if session.names_layers else None)
    with unwatched(), session.deferred(), tracking(list(tensors_in(list(args)))):
        # Below autograd, operators such as attention arrive whole.
        with torch._C._AutoDispatchBelowAutograd(), _Mode():
            results = interpreter.run(*args)
        interpreter.env.clear()
    return results


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: torch.fx.GraphModule, outer: str | None) -> None:
        super().__init__(module)
        self.extra_traceback, self._outer = False, outer

    def run_node(self, n: torch.fx.Node) -> Any:
        if self._outer is None:
            return super().run_node(n)
        with inside(f"{self._outer}.{layer_of(n)}".strip(".")):
            return super().run_node(n)


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in WHOLE and (results := lower_whole(func, args, kwargs)) is not NotImplemented:
            return results
        if func.has_kernel_for_dispatch_key(_COMPOSITE) and _is_composite(func):
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if moves_no_data(func):
            if args and isinstance(args[0], torch.nn.Parameter):
                cell_of(args[0])
            return func(*args, **kwargs)
        return dispatch(func, args, kwargs, self)


def _is_composite(op: OpOverload) -> bool:
    """In C++. A few have a kernel of their own as well."""
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    return has(op.name(), _COMPOSITE) and not has(op.name(), torch._C.DispatchKey.CPU)
