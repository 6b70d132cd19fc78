"""The host's share: copies to and from it, work on integers and booleans, and fallbacks."""

from functools import partial
from typing import Any

import torch
from torch._ops import OpOverload

from .buffers import FLOATS, INTEGERS, Buffer, flat
from .compound import is_compound, is_dense, parts_of, with_parts
from .schemas import call, mapped, tensors_in, written_arguments
from .session import current
from .storages import CPU, cell_of, is_tracked, tensor_of, value_of
from .values import Value


def read(tensor: torch.Tensor) -> torch.Tensor:
    """The contents, as a CPU tensor that must not be written."""
    if is_compound(tensor):
        return with_parts(tensor, lambda part: read(part).clone())
    return _signed_as(tensor, contents(value_of(tensor))) if is_tracked(tensor) else tensor


def contents(value: Value) -> torch.Tensor:
    session = current()
    session.settle(value.buffer)
    if session.op and value.buffer.host is None and value.buffer.device is not None:
        session.note("transfer")
    return value.on_host()


def writable(tensor: torch.Tensor, *, overwritten: bool = False) -> torch.Tensor:
    """The contents, as a CPU tensor through which the host changes them."""
    if not is_tracked(tensor):
        return tensor
    value = value_of(tensor)
    new = Buffer(value.dtype, value.buffer.count)
    # In a new buffer, because steps that are still to run may read the old one.
    if tensor.device == CPU and value.buffer.is_undefined:
        new.host = flat(tensor.untyped_storage(), value.dtype)  # Some composite kernels read it directly.
    elif not (overwritten and value.is_whole):
        current().settle(value.buffer)
        new.host = value.buffer.on_host().clone()
    cell_of(tensor).hold(new)
    return _signed_as(tensor, value_of(tensor).on_host())


def _signed_as(tensor: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    """`conj` changes no data. It sets a flag of the tensor, and its `imag` sets another."""
    data = data.conj() if tensor.is_conj() else data
    return torch._neg_view(data) if tensor.is_neg() else data


def run_on_host(op: OpOverload, args: Any, kwargs: Any, device: torch.device, reason: str) -> Any:
    """It is a fallback, for this `reason`, if any operand or result is floating."""
    session = current()
    if (on_floats := has_floats((args, kwargs))) and (session.strict or session.varying is not None):
        session.fall_back(reason)  # Before it can change an operand.
    given = {id(tensor): read(tensor) for tensor in tensors_in((args, kwargs))}
    written = [
        args[place] if place < len(args) else kwargs.get(name) for place, name in written_arguments(op)
    ]
    if op is torch.ops.aten.native_batch_norm.default and args[5]:
        written += args[3:5]  # Its schema does not own up to this.
    if not written and any(map(is_compound, tensors_in(args))):
        # A sparse kernel keeps what its gradient needs only if it sees that there will be one.
        given |= {id(x): given[id(x)].detach().requires_grad_() for x in tensors_in(args) if x.requires_grad}
    originals = {}
    for tensor in tensors_in(written):
        if is_dense(tensor):
            writable(tensor)
    for tensor in tensors_in(written):
        given[id(tensor)] = read(tensor).clone() if tensor.numel() == 0 else read(tensor)
        originals[id(given[id(tensor)])] = tensor

    cpu_args, cpu_kwargs = mapped((args, kwargs), torch.Tensor, lambda tensor: given[id(tensor)])
    kernel = _histc if op is torch.ops.aten.histc.default else partial(call, op)
    results = kernel(cpu_args, mapped(cpu_kwargs, torch.device, lambda _: CPU))
    for tensor in tensors_in(written):
        result = given[id(tensor)]
        if is_compound(tensor):
            _overwrite_compound(tensor, result)
        elif tensor.shape != result.shape:
            writable(tensor.resize_(result.shape), overwritten=True).copy_(result)
    if on_floats or has_floats(results):
        session.fall_back(reason)
    else:
        session.note("host")
    return mapped(
        results, torch.Tensor, lambda x: originals[id(x)] if id(x) in originals else _adopted(x, device)
    )


def has_floats(tree: Any) -> bool:
    return any(tensor.is_floating_point() or tensor.is_complex() for tensor in tensors_in(tree))


def copies_on_device(target: torch.Tensor, source: torch.Tensor) -> bool:
    """Otherwise the copy is a transfer, which may convert the type as `Device.tensor` does."""
    if not (is_tracked(target) and is_tracked(source)) or target.dtype not in (*FLOATS, torch.bool):
        return False
    if target.is_neg() or source.is_neg():
        return False
    return source.dtype in FLOATS or (source.dtype in INTEGERS and target.dtype is not torch.bool)


def _histc(args: Any, kwargs: Any) -> torch.Tensor:
    """Accelerators count integers too, and models rely on that. The CPU's kernel takes only floats."""
    data, *settings = args
    return torch.histc(data.double() if data.dtype in INTEGERS else data, *settings, **kwargs).to(data.dtype)


def _overwrite_compound(target: torch.Tensor, result: torch.Tensor) -> None:
    if target.is_sparse:
        torch.ops.aten.copy_sparse_to_sparse_(target, result)
        return
    if not target.is_nested:
        target.resize_as_sparse_(result)
    for own, new in zip(parts_of(target), parts_of(result), strict=True):
        writable(own, overwritten=True).copy_(new)


def _adopted(result: torch.Tensor, device: torch.device) -> torch.Tensor:
    if is_compound(result):
        return with_parts(result, lambda part: _adopted(part, device))
    if not is_dense(result):
        return result
    own = torch.empty_like(result).copy_(result)
    if device == CPU:
        return own
    buffer = Buffer(own.dtype, own.numel(), flat(own.untyped_storage(), own.dtype))
    return tensor_of(Value(buffer, tuple(own.shape), own.stride()), device)
