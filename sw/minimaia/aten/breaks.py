"""Sees the operators that a compiled call runs outside its graphs, after a break or if Dynamo gives up.

All that this needs of private APIs is here.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import update_wrapper
from inspect import isfunction
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame
from torch._dynamo import config, eval_frame
from torch._ops import OpOverload
from torch.nn.modules import transformer
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode, _pop_mode_temporarily

from .host import has_floats
from .schemas import moves_no_data, name_of, tensors_in
from .session import LOCK, current
from .storages import DEVICE

aten = torch.ops.aten
_COPIES = {aten._local_scalar_dense, aten._to_copy, aten.clone, aten.copy_, aten.scalar_tensor}
"""They compute nothing, and Dynamo itself calls them around a graph."""
_LIBRARIES = tuple(f"{folder}/" for folder in (Path(torch.__file__).parent, Path(__file__).parents[1]))


def watch_calls_of(backend: Callable[..., Any]) -> None:
    """Dynamo's own hook around a call cannot enter a dispatch mode, whose keys would be left on after it."""
    original = eval_frame.OptimizeContext.__call__

    def wrap(context: Any, function: Any) -> Any:
        compiled = original(context, function)
        is_ours = getattr(eval_frame.innermost_backend(context.callback), "compiler_fn", None) is backend
        # The functions of a module or a class come here by themselves.
        return _watched(compiled, context.fullgraph) if is_ours and isfunction(compiled) else compiled

    eval_frame.OptimizeContext.__call__ = wrap


def trust_causal_hints() -> None:
    """A stock transformer reads its mask to see if it is causal. That break would leave the whole model out.

    The mask is applied either way, so while compiling it is enough to go by `is_causal`.
    """
    detect = transformer._detect_is_causal_mask

    def unless_compiling(mask: Any, is_causal: bool | None = None, size: int | None = None) -> Any:
        return is_causal is True if torch.compiler.is_compiling() else detect(mask, is_causal, size)

    transformer._detect_is_causal_mask = unless_compiling


def _watched(compiled: Callable[..., Any], is_whole: bool) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        outer = set_eval_frame(None)  # Within another compiled call, Dynamo would trace all this.
        try:
            # By default Dynamo leaves LSTM and GRU out of its graphs.
            with config.patch(allow_rnn=True), nullcontext() if is_whole or _is_watched() else _Watch():
                return compiled(*args, **kwargs)
        finally:
            set_eval_frame(outer)

    eval_frame.skip_code(call.__code__)
    update_wrapper(call, compiled).__dict__["_torchdynamo_wrapper_id"] = id(call)
    return call


def unwatched() -> AbstractContextManager[Any]:
    """For a graph, which accounts for its own operators."""
    scope: AbstractContextManager[Any] = _pop_mode_temporarily() if _is_watched() else nullcontext()
    return scope


def _is_watched() -> bool:
    return isinstance(_get_current_dispatch_mode(), _Watch)


class _Watch(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise Dynamo would compile nothing under it."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with LOCK:
            is_accounted = bool(current().op)
        if is_accounted or not _computes_on_host(func, args, kwargs):
            return func(*args, **kwargs)
        if on_floats := has_floats((args, kwargs)):
            _account(func, True)  # Before it can change an operand.
        results = func(*args, **kwargs)
        if not on_floats:
            _account(func, has_floats(results))
        return results


def _computes_on_host(op: Any, args: Any, kwargs: Any) -> bool:
    if isinstance(op, OpOverload) and (moves_no_data(op) or op.overloadpacket in _COPIES):
        return False
    devices = [kwargs.get("device"), *(tensor.device for tensor in tensors_in((args, kwargs)))]
    return not any(isinstance(device, torch.device) and device.type in (DEVICE, "meta") for device in devices)


def _account(op: Any, is_floating: bool) -> None:
    with LOCK, (session := current()).operator(name_of(op) if isinstance(op, OpOverload) else op.name()):
        if is_floating:
            session.fall_back(f"Dynamo left {_place()} out of its graphs, and fullgraph=True would say why")
        else:
            session.note("host")


def _place() -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "it"
