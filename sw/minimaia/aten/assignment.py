"""Writing to a tensor that exists already."""

import torch

from .buffers import INTEGERS, Buffer
from .host import contents, copies_on_device, has_floats, read, writable
from .lowerings.building import copy, elementwise
from .session import current
from .storages import CPU, cell_of, is_tracked, value_of
from .values import Value
from .varying import cast, varies

TOO_LARGE = "an operand holds an integer beyond the device's 32 bits"


def assign(target: torch.Tensor, source: torch.Tensor | float) -> torch.Tensor:
    """`target.copy_(source)`, wherever the two are."""
    session = current()
    source = torch.as_tensor(source, device=CPU) if not isinstance(source, torch.Tensor) else source
    if torch.broadcast_shapes(target.shape, source.shape) != target.shape:
        raise RuntimeError(f"shape {list(source.shape)} cannot be written to shape {list(target.shape)}")
    axes = zip(target.shape, target.stride(), strict=True)
    if target.numel() and any(size > 1 and stride == 0 for size, stride in axes):
        raise RuntimeError("more than one element of the written-to tensor refers to one memory location")
    on_device = copies_on_device(target, source)
    if not on_device and session.varying and target.dtype in INTEGERS and _varies(target, source):
        return _assign_integers(target, source)
    if not on_device:
        session.note("transfer" if has_floats((target, source)) or target.device != source.device else "host")
        data = read(source)
        writable(target, overwritten=True).copy_(data)
        return target

    out, value = value_of(target), value_of(source)
    if not fits(value):
        session.fall_back(TOO_LARGE)
        writable(target, overwritten=True).copy_(read(source))
        return target
    if out.is_whole:
        out = Value(Buffer(out.dtype, out.size), out.shape, out.strides)
    elif out.buffer is value.buffer:
        value = copy(Value.new(value.shape, value.dtype), value)
    if out.dtype is torch.bool:
        elementwise(out, lambda x: x != 0, value)
    else:
        copy(out, value)
    cell_of(target).hold(out.buffer)
    return target


def _varies(*tensors: torch.Tensor) -> bool:
    return any(is_tracked(tensor) and varies(value_of(tensor)) for tensor in tensors)


def _assign_integers(target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    out, value = value_of(target), value_of(source)
    if not fits(value):
        current().refuse(TOO_LARGE)
    if out.is_whole:
        out = Value(Buffer(out.dtype, out.size), out.shape, out.strides)
    elif out.buffer is value.buffer:
        value = cast(Value.new(value.shape, value.dtype), value)
    cell_of(target).hold(cast(out, value).buffer)
    return target


def hand_over(target: torch.Tensor, result: torch.Tensor) -> None:
    """As `assign`, from a tensor that nobody else has. If it can, the target just takes its buffer."""
    if is_tracked(target) and is_tracked(result) and target.dtype == result.dtype:
        old, new = value_of(target), value_of(result)
        if old.is_whole and new.is_whole and (old.shape, old.strides) == (new.shape, new.strides):
            cell_of(target).hold(new.buffer)
            return
    assign(target, result)


def fits(value: Value) -> bool:
    if value.dtype is not torch.int64 or value.buffer.host is None or not value.size:
        return True
    low, high = torch.aminmax(contents(value))
    return int(low) >= -(2**31) and int(high) < 2**31
