"""The `torch.compile` backend: it runs a graph through `dispatch`, and lets all its steps gather first."""

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch._ops import HigherOrderOperator, OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from minimaia_hw.spec.errors import DeviceError, OutOfMemoryError

from .breaks import trust_causal_hints, unwatched, watch_calls_of
from .compound import is_dense, is_wrapper
from .dispatch import dispatch, lower_whole
from .host import read
from .layers import current_layer, inside, layer_of
from .lowerings import WHOLE
from .schemas import mapped, moves_no_data, name_of, tensors_in
from .session import LOCK, current
from .storages import CPU, DEVICE, cell_of, overlapping, tracking

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_REFUSING_MODES = ("invoke_quant", "invoke_subgraph", "scan", "strict_mode")
"""PyTorch's kernels for these, as for `cond`, do not run under a dispatch mode."""
_TRITON_KERNEL = "triton_kernel_wrapper_mutation"
_FORGETS_OUT = torch.ops.aten.linalg_matrix_rank
"""Under any dispatch mode, PyTorch's kernel never writes its `out=`."""
_grouped = torch.ops.aten._grouped_mm
_GROUPED_PRODUCTS: dict[str, Callable[..., Any]] = {
    "transformers::grouped_mm_fallback": _grouped,
    "transformers::grouped_mm_fallback_backward": lambda x, w, ends, gradient: (
        _grouped(gradient, w.mT, ends),
        _grouped(x.T, gradient, ends),
    ),
}
"""Dynamo traces PyTorch's grouped product only in BF16, so `transformers` has these operators for it."""


def backend(
    graph: torch.fx.GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Any = None
) -> Callable[..., Any]:
    """`mode` and `options` tune Inductor, and mean nothing here."""
    if any(map(_needs_tracing, graph.graph.nodes)):
        return _traced(graph, inputs)
    return lambda *args: _run(graph, args)


watch_calls_of(backend)
trust_causal_hints()


def _needs_tracing(node: torch.fx.Node) -> bool:
    """Whether AOTAutograd must first make a backward graph, or unfold an operator that holds a graph."""
    # An assignment to elements returns nothing: its result is its target.
    result = node.all_input_nodes[0] if node.target is operator.setitem else node
    results = tensors_in(result.meta.get("example_value"))
    records = node.op != "placeholder" and any(tensor.grad_fn is not None for tensor in results)
    return records or (isinstance(node.target, HigherOrderOperator) and node.target.name() != _TRITON_KERNEL)


def _traced(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    """Through AOTAutograd, which puts off all writes to the inputs until the graph has ended."""
    written: list[int] = []

    def boxed_runner(module: torch.fx.GraphModule, _: Any) -> Callable[..., Any]:
        def run(args: list[Any]) -> Any:
            return _run(module, args)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def forward_runner(module: torch.fx.GraphModule, examples: Any) -> Callable[..., Any]:
        written.extend(TracingContext.get().fw_metadata.mutated_inp_runtime_indices)
        return boxed_runner(module, examples)

    trace = aot_autograd(fw_compiler=forward_runner, bw_compiler=boxed_runner)
    uses_mkldnn = torch.backends.mkldnn.enabled
    torch._C._set_mkldnn_enabled(False)  # The gradient of its LSTM needs a workspace that only it can fill.
    try:
        compiled: Callable[..., Any] = trace(graph, inputs)
    finally:
        torch._C._set_mkldnn_enabled(uses_mkldnn)

    def writing(*args: Any) -> Any:
        if overlapping(plain_inputs(args)):
            with LOCK, unwatched(), current().operator("graph"):
                current().fall_back("autograd cannot trace writes to inputs that share memory but no storage")
                return graph(*args)
        try:
            return compiled(*args)
        except Exception as error:
            if not isinstance(error, DeviceError | OutOfMemoryError):
                # No input has changed yet. The plain graph makes the writes that come before the error.
                with suppress(Exception), torch.no_grad():
                    _run(graph, args)
            raise

    return writing if written else compiled


def _run(module: torch.fx.GraphModule, args: Sequence[Any]) -> Any:
    with LOCK, unwatched(), current().deferred(), tracking(plain_inputs(args)):
        return interpret(module, args)


def interpret(module: torch.fx.GraphModule, args: Sequence[Any]) -> Any:
    """Queue the steps of a graph whose tensors are being tracked."""
    interpreter = _Interpreter(module, current_layer() if current().names_layers else None)
    # Below autograd, operators such as attention arrive whole.
    with torch._C._AutoDispatchBelowAutograd(), _Mode():
        records = torch.is_grad_enabled()
        try:
            results = interpreter.run(*args)
        except BaseException:
            torch.set_grad_enabled(records)  # A graph has a `no_grad` block as two plain calls.
            raise
    interpreter.env.clear()
    return results


def plain_inputs(args: Sequence[Any]) -> list[torch.Tensor]:
    """The inputs that have a storage."""
    return [x for x in tensors_in(list(args)) if is_dense(x) and not is_wrapper(type(x))]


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
    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, HigherOrderOperator):
            return self._unfold(func, args, kwargs)
        if any(map(is_wrapper, types)):
            return NotImplemented
        if grouped := _GROUPED_PRODUCTS.get(func.name()):
            with self:
                return grouped(*args, **kwargs)
        if func in WHOLE and (results := lower_whole(func, args, kwargs)) is not NotImplemented:
            return results
        if func.overloadpacket is _FORGETS_OUT and "out" in kwargs:
            return dispatch(func, args, kwargs, self)
        if func.has_kernel_for_dispatch_key(_COMPOSITE) and _is_composite(func):
            if not func._schema.is_mutable:
                # Saving a program refuses to read its inputs, and names the operator that would.
                with current().operator(name_of(func)) if current().varying else nullcontext():
                    args = (*args[:1], *map(_in_its_own_memory, args[1:]))
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if func.name().startswith("aten::_foreach_"):  # As on the eager device: one tensor at a time.
            with self:
                return func._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        if moves_no_data(func):
            if args and isinstance(args[0], torch.nn.Parameter):
                cell_of(args[0])
            return func(*args, **kwargs)
        return dispatch(func, args, kwargs, self)

    def _unfold(self, op: HigherOrderOperator, args: Any, kwargs: Any) -> Any:
        """An operator that holds graphs runs as Python, whose operators come back here."""
        if op.name() == "cond":
            predicate, if_true, if_false, operands = args
            with self:
                return (if_true if predicate else if_false)(*operands)
        if op.name() not in _REFUSING_MODES:
            with self:
                return op.dispatch(torch._C.DispatchKey.CPU, *args, **kwargs)
        if all(x.device.type != DEVICE for x in tensors_in(args)):
            with current().operator(op.name()):
                current().fall_back("PyTorch runs this operator only as a whole")
            args = mapped(args, torch.Tensor, lambda x: read(x).clone())
        return op(*args, **kwargs)


def _in_its_own_memory(argument: Any) -> Any:
    """Composite kernels read lengths and split points straight from memory, which a graph fills last."""
    if not isinstance(argument, torch.Tensor) or not is_dense(argument) or argument.device != CPU:
        return argument
    return read(argument).clone() if argument.dtype is torch.int64 and argument.dim() < 2 else argument


def _is_composite(op: OpOverload) -> bool:
    """In C++. A few have a kernel of their own as well."""
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    return has(op.name(), _COMPOSITE) and not has(op.name(), torch._C.DispatchKey.CPU)
