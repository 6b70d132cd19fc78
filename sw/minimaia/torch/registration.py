"""Makes "minimaia" a device of PyTorch's, and gives it its kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._ops import OpOverload
from torch.nn.attention import flex_attention

from ..aten.assignment import assign
from ..aten.composites import COMPOSITES, recurrent
from ..aten.dispatch import dispatch, lower_whole, running
from ..aten.graph import backend
from ..aten.lowerings import LOWERINGS, WHOLE
from ..aten.schemas import functional, operators_with, packets, tensors_in
from ..aten.session import LOCK
from ..aten.storages import DEVICE, cell_of
from . import accelerator, autocast, memory

aten = torch.ops.aten
Key = torch._C.DispatchKey
_CPU = torch._C.DispatchKeySet(Key.CPU)
_VIEWS = (
    aten._nested_view_from_buffer.default,
    aten._reshape_alias.default,
    aten.as_strided.default,
    aten.is_set_to.default,
    aten.set_.source_Storage,
    aten.set_.source_Tensor,
    aten.unfold.default,
    aten.view.default,
    aten.view_as_complex.default,
    aten.view_as_real.default,
)
"""The CPU's kernels for these touch no data."""
_ONLY_FOR_KNOWN_DEVICES = (aten.mode.values,)
"""PyTorch's kernels for these claim to serve every device."""
_COMPOUND_KEYS = ("Sparse", "SparseCsr", "NestedTensor")
_STRUCTURAL = packets("""
    _coalesced_ _dimI _dimV _nested_tensor_size _nested_tensor_storage_offsets _nested_tensor_strides _nnz
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors _to_copy clone copy_
    copy_sparse_to_sparse_ dense_dim empty empty_like is_coalesced is_same_size resize_ resize_as_sparse_
    sparse_dim sparse_resize_ sparse_resize_and_clear_ zero_
""")
"""For sparse and nested tensors, the CPU's kernels for these and for views only call other operators."""
_libraries: list[torch.library.Library] = []
"""A registration lasts as long as its library."""


def register() -> None:
    accelerator.register()
    memory.register()
    library, everything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend((library, everything))
    everything.fallback(_operator, "PrivateUse1")
    for kind in _COMPOUND_KEYS:
        _register_compound(library, everything, kind)
    autocast.register(library, everything)

    kernels: dict[OpOverload, Callable[..., Any]] = {
        aten.empty.memory_format: memory.empty,
        aten.empty_strided.default: memory.empty_strided,
        aten.resize_.default: memory.resize,
        aten.set_.source_Storage_storage_offset: memory.point,
        aten.set_.default: lambda x: x.set_(x.new_empty(0)),
        aten.record_stream.default: lambda *_: None,
        aten._copy_from.default: _copy_from,
        aten._to_copy.default: _to_copy,
    }
    kernels |= {op: partial(_operator, op) for op in _ONLY_FOR_KNOWN_DEVICES}
    kernels |= {op: partial(_view, op) for op in _VIEWS}
    # PyTorch has kernels for many of these that would take them apart.
    for op in (LOWERINGS.keys() | COMPOSITES.keys()) - WHOLE:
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
        for op, cell in recurrent.CELLS.items():
            library.impl(op, cell, key)
    # The device copies from any memory, so pinning is a plain copy.
    library.impl(aten._pin_memory.default, lambda x, device=None: x.clone(), "CPU")
    _print_from_the_host()
    _allow_flex_attention()
    _stand_in_for_inductor()


def _register_compound(library: torch.library.Library, everything: torch.library.Library, kind: str) -> None:
    """Sparse or nested tensors, whose parts are dense tensors of the device."""
    on_cpu = torch._C.DispatchKeySet(getattr(Key, f"{kind}CPU"))

    def kernel(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
        if op.is_view or op.overloadpacket in _STRUCTURAL:
            return op.redispatch(on_cpu, *args, **kwargs)
        return dispatch(op, args, kwargs)

    everything.fallback(kernel, f"{kind}PrivateUse1")
    # Otherwise PyTorch's kernels for dense tensors would come before the fallback.
    for op in operators_with(f"{kind}CPU"):
        library.impl(op, partial(kernel, op), f"{kind}PrivateUse1")


def _allow_flex_attention() -> None:
    """It checks the device against a list, though its plain form is made of ordinary operators."""
    check = flex_attention._validate_device
    flex_attention._validate_device = lambda q, k, v: None if q.device.type == DEVICE else check(q, k, v)


def _stand_in_for_inductor() -> None:
    """It has no code for the device's tensors, and libraries call `torch.compile` with no backend."""
    inductor = torch._TorchCompileInductorWrapper.__call__

    def compile(wrapper: Any, graph: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
        examples = tensors_in([node.meta.get("example_value") for node in graph.graph.nodes])
        if any(tensor.device.type == DEVICE for tensor in examples):
            return backend(graph, inputs)
        return inductor(wrapper, graph, inputs, **options)

    torch._TorchCompileInductorWrapper.__call__ = compile


def _print_from_the_host() -> None:
    """PyTorch would format a tensor with operators on its device, some of them in float64."""
    text = torch._tensor_str._tensor_str
    torch._tensor_str._tensor_str = lambda x, indent: text(x.cpu() if x.device.type == DEVICE else x, indent)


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
    backward = torch.is_grad_enabled() and any(x.requires_grad for x in tensors_in((args, kwargs)))
    if not backward and torch.autograd.forward_ad._current_level < 0:
        with torch._C._AutoDispatchBelowAutograd():
            if (results := lower_whole(op, args, kwargs)) is not NotImplemented:
                return results
    return op._op_dk(Key.CompositeImplicitAutograd, *args, **kwargs)


def _view(op: OpOverload, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    with LOCK:
        cell_of(tensor)  # This may be the last that is seen of a parameter.
    return op.redispatch(_CPU, tensor, *args, **kwargs)


def _copy_from(source: torch.Tensor, target: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    with running("aten.copy_"):
        return assign(target, source)


def _to_copy(tensor: torch.Tensor, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    """Every copy blocks. For one that does not, PyTorch would ask for pinned memory."""
    if torch.nn.parameter.is_lazy(tensor):
        tensor = tensor.data  # It would refuse to tell its shape.
    return aten._to_copy.default._op_dk(Key.CompositeExplicitAutograd, tensor, **options)
