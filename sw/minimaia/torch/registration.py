"""Makes "minimaia" a device of PyTorch's. All that the eager device needs of private APIs is here."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils import backend_registration

from ..aten.assignment import assign
from ..aten.dispatch import dispatch, lower_whole
from ..aten.host import read, writable
from ..aten.lowerings import LOWERINGS, WHOLE
from ..aten.schemas import functional, tensors_in
from ..aten.session import current
from ..aten.storages import DEVICE, Cell, cell_of, cells

aten = torch.ops.aten
Key = torch._C.DispatchKey
_CPU = torch._C.DispatchKeySet(Key.CPU)
_VIEWS = (
    aten._reshape_alias.default,
    aten.as_strided.default,
    aten.is_set_to.default,
    aten.set_.source_Storage,
    aten.set_.source_Storage_storage_offset,
    aten.set_.source_Tensor,
    aten.unfold.default,
    aten.view.default,
    aten.view_as_complex.default,
    aten.view_as_real.default,
)
"""The CPU's kernels for these touch no data."""
_libraries: list[torch.library.Library] = []
"""A registration lasts as long as its library."""


class _Module(backend_registration._DummyBackendModule):  # type: ignore[misc]
    """`torch.minimaia`. Random numbers come from the CPU's generator."""

    def device(self, device: object) -> AbstractContextManager[None]:
        return nullcontext()

    def synchronize(self, device: object = None) -> None:
        current().device.runtime.synchronize()

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.bfloat16]

    def get_rng_state(self, device: object = None) -> torch.Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: torch.Tensor, device: object = None) -> None:
        torch.set_rng_state(state)


def register() -> None:
    backend_registration._setup_privateuseone_for_python_backend(DEVICE, _Module())
    library, everything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend((library, everything))
    everything.fallback(_operator, "PrivateUse1")

    kernels: dict[OpOverload, Callable[..., Any]] = {
        aten.empty.memory_format: _empty,
        aten.empty_strided.default: _empty_strided,
        aten.resize_.default: _resize,
        aten._copy_from.default: _copy_from,
    }
    kernels[aten.convolution_backward.default] = partial(_operator, aten.convolution_backward.default)
    kernels |= {op: partial(_view, op) for op in _VIEWS}
    # PyTorch has kernels for many of these that would take them apart.
    for op in LOWERINGS.keys() - WHOLE:
        for variant in _variants(op):
            kernels[variant] = partial(_operator, variant)
    for op, kernel in kernels.items():
        library.impl(op, kernel, "PrivateUse1")
    for op in WHOLE:
        for key in ("PrivateUse1", "AutogradPrivateUse1"):
            library.impl(op, partial(_whole, op), key)
    # With this, `Module.to` moves each parameter in place, so tied weights stay tied.
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        library.impl(aten._has_compatible_shallow_copy_type.default, lambda *_: True, key)
    _print_from_the_host()
    _allocate_storages()


def _print_from_the_host() -> None:
    """PyTorch would format a tensor with operators on its device, some of them in float64."""
    text = torch._tensor_str._tensor_str
    torch._tensor_str._tensor_str = lambda x, indent: text(x.cpu() if x.device.type == DEVICE else x, indent)


def _allocate_storages() -> None:
    """`deepcopy` and `torch.load` ask for bare storages, and Python cannot give PyTorch an allocator."""
    original = torch.UntypedStorage.__new__

    def new(kind: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.device(kwargs.get("device") or "cpu").type != DEVICE:
            return original(kind, *args, **kwargs)
        if args and not isinstance(args[0], int):
            return _storage(len(args[0])).copy_(original(kind, *args))
        return _storage(args[0] if args else 0)

    torch.UntypedStorage.__new__ = staticmethod(new)


def _variants(op: OpOverload) -> list[OpOverload]:
    name = op.overloadpacket.__name__
    packets = [packet for packet in (op.overloadpacket, getattr(aten, f"{name}_", None)) if packet]
    overloads = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    in_cpp = [other for other in overloads if torch._C._dispatch_has_kernel(other.name())]
    return [
        other for other in in_cpp if other is op or (functional(other) is op and not other._can_decompose())
    ]


def _operator(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return dispatch(op, args, kwargs)


def _whole(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """In one piece, unless autograd needs the parts."""
    if not torch.is_grad_enabled() or not any(x.requires_grad for x in tensors_in((args, kwargs))):
        with torch._C._AutoDispatchBelowAutograd():
            if (results := lower_whole(op, args, kwargs)) is not NotImplemented:
                return results
    return op._op_dk(Key.CompositeImplicitAutograd, *args, **kwargs)


def _view(op: OpOverload, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    cell_of(tensor)  # This may be the last that is seen of a parameter.
    return op.redispatch(_CPU, tensor, *args, **kwargs)


def _copy_from(source: torch.Tensor, target: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    with current().operator("aten.copy_"):
        return assign(target, source)


def _empty(size: list[int], memory_format: Any = None, dtype: Any = None, **options: Any) -> torch.Tensor:
    like = torch.empty(size, dtype=dtype, device="meta", memory_format=memory_format)
    return _empty_strided(size, like.stride(), dtype=dtype, **options)


def _empty_strided(size: Any, stride: Any, dtype: Any = None, device: Any = None, **_: Any) -> torch.Tensor:
    if device is not None and device.index:
        raise RuntimeError(f"there is one {DEVICE} device, not {device}: minimaia.torch.use picks which")
    like = torch.empty_strided(size, stride, dtype=dtype, device="meta")
    tensor = torch._C._acc.create_empty_tensor([0], like.dtype)
    storage = _storage(like.untyped_storage().nbytes())
    aten.set_.source_Storage_storage_offset.redispatch(_CPU, tensor, storage, 0, size, stride)
    return tensor


def _storage(size: int) -> torch.UntypedStorage:
    # Real memory, which is never touched, makes the address unique and a stray read of it harmless.
    cell = Cell()
    memory = cell.memory = torch.empty(max(size, 1), dtype=torch.uint8, device="cpu")
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), torch.device(DEVICE, 0), size)
    cells[storage] = cell
    return storage


def _resize(tensor: torch.Tensor, size: list[int], memory_format: Any = None) -> torch.Tensor:
    like = torch.empty(size, dtype=tensor.dtype, device="meta", memory_format=memory_format)
    if like.shape == tensor.shape and memory_format is None:
        return tensor
    storage, offset = tensor.untyped_storage(), int(tensor.storage_offset())
    needed = (offset + like.numel()) * tensor.element_size()
    if needed > storage.nbytes():
        old = read(tensor.as_strided([storage.nbytes() // tensor.element_size()], [1], 0))
        grown = _empty([offset + like.numel()], dtype=tensor.dtype)
        if len(old):
            writable(grown)[: len(old)] = old
        storage = grown.untyped_storage()
    aten.set_.source_Storage_storage_offset.redispatch(_CPU, tensor, storage, offset, size, like.stride())
    return tensor
