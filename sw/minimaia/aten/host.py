"""The host's share: copies to and from it, work on integers and booleans, and fallbacks."""

from typing import Any

import torch
from torch._ops import OpOverload

from .buffers import FLOATS, INTEGERS, Buffer, flat
from .schemas import call, mapped, tensors_in, written_arguments
from .session import current
from .storages import cell_of, is_tracked, tensor_of, value_of
from .values import Value

CPU = torch.device("cpu")


def read(tensor: torch.Tensor) -> torch.Tensor:
    """The contents, as a CPU tensor that must not be written."""
    return _signed_as(tensor, contents(value_of(tensor))) if is_tracked(tensor) else tensor


def contents(value: Value) -> torch.Tensor:
    current().settle(value.buffer)
    return value.on_host()


def writable(tensor: torch.Tensor, *, overwritten: bool = False) -> torch.Tensor:
    """The contents, as a CPU tensor through which the host changes them."""
    if not is_tracked(tensor):
        return tensor
    value = value_of(tensor)
    new = Buffer(value.dtype, value.buffer.count)
    # In a new buffer, because steps that are still to run may read the old one.
    if not (overwritten and value.is_whole):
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
    if on_floats := has_floats((args, kwargs)):
        session.fall_back(reason)
    given = {id(tensor): read(tensor) for tensor in tensors_in((args, kwargs))}
    written = [
        args[place] if place < len(args) else kwargs.get(name) for place, name in written_arguments(op)
    ]
    if op is torch.ops.aten.native_batch_norm.default and args[5]:
        written += args[3:5]  # Its schema does not own up to this.
    originals = {}
    for tensor in tensors_in(written):
        given[id(tensor)] = writable(tensor)
    for tensor in tensors_in(written):
        given[id(tensor)] = read(tensor).clone() if tensor.numel() == 0 else read(tensor)
        originals[id(given[id(tensor)])] = tensor

    cpu_args, cpu_kwargs = mapped((args, kwargs), torch.Tensor, lambda tensor: given[id(tensor)])
    results = call(op, cpu_args, mapped(cpu_kwargs, torch.device, lambda _: CPU))
    if not on_floats and has_floats(results):
        session.fall_back(reason)
    elif not on_floats:
        session.note("host")

    for tensor in tensors_in(written):
        if tensor.shape != (result := given[id(tensor)]).shape:
            writable(tensor.resize_(result.shape), overwritten=True).copy_(result)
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


def _adopted(result: torch.Tensor, device: torch.device) -> torch.Tensor:
    own = torch.empty_like(result).copy_(result)
    buffer = Buffer(own.dtype, own.numel(), flat(own.untyped_storage(), own.dtype))
    return tensor_of(Value(buffer, tuple(own.shape), own.stride()), device)
