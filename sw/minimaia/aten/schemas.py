"""What PyTorch knows about an operator: its variants, and the shapes and types of its results."""

from collections.abc import Hashable, Iterator
from functools import cache
from numbers import Number
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._python_dispatch import _disable_current_modes

from ..base.view import Shape

_KEPT_LAYOUTS = 4096

aten = torch.ops.aten
_WITHOUT_DATA = {
    aten._unsafe_view,
    aten.empty,
    aten.empty_like,
    aten.empty_permuted,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
    aten.unsafe_split,
    aten.unsafe_split_with_sizes,
}


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: torch.dtype


_layouts: dict[Hashable, Any] = {}


def moves_no_data(op: OpOverload) -> bool:
    """Whether it only makes a view, or an empty tensor."""
    return bool(op.is_view or torch.Tag.inplace_view in op.tags or op.overloadpacket in _WITHOUT_DATA)


def name_of(op: OpOverload) -> str:
    return str(op.overloadpacket)


def operators_with(key: str) -> list[OpOverload]:
    """The ATen operators that have a kernel for this dispatch key."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return [overload(name.removeprefix("aten::")) for name in names if name.startswith("aten::")]


def overload(name: str) -> OpOverload:
    """From a name like "add.Tensor" or "relu"."""
    packet, _, variant = name.partition(".")
    return getattr(getattr(aten, packet), variant or "default")


def packets(names: str) -> set[OpOverloadPacket]:
    """From names like "add relu", each of which stands for all its overloads."""
    return {getattr(aten, name) for name in names.split()}


def tensors_in(tree: Any) -> Iterator[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, list | tuple | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from tensors_in(item)


def mapped(tree: Any, kind: Any, function: Any) -> Any:
    """`tree` with `function` applied to the leaves of this kind."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, dict):
        return {key: mapped(item, kind, function) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        items = [mapped(item, kind, function) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return tree


@cache
def written_arguments(op: OpOverload) -> list[tuple[int, str]]:
    """The place and the name of each."""
    arguments = enumerate(op._schema.arguments)
    return [(place, x.name) for place, x in arguments if x.alias_info and x.alias_info.is_write]


@cache
def functional(op: OpOverload) -> OpOverload | None:
    """For an in-place or `out=` variant, the operator that returns new tensors instead."""
    name, outs = op._schema.name.split("::")[1], [x for x in op._schema.arguments if x.is_out]
    in_place = name.endswith("_") and not name.endswith("__") and not outs
    if not op._schema.returns or len(written_arguments(op)) != (1 if in_place else len(outs) or -1):
        return None
    packet = getattr(getattr(torch.ops, op.namespace), name.removesuffix("_"), None)
    wanted = [(x.name, str(x.type)) for x in op._schema.arguments if not x.is_out]
    for variant in packet.overloads() if packet else ():
        other: OpOverload = getattr(packet, variant)
        if [(x.name, str(x.type)) for x in other._schema.arguments] == wanted and not written_arguments(
            other
        ):
            return other
    return None


def call(op: OpOverload, args: Any, kwargs: Any) -> Any:
    """A kernel in Python gets a number where PyTorch had wrapped one, and few overloads take that back."""
    given = zip(op._schema.arguments, args, strict=False)
    unwrapped = any(isinstance(x.type, torch.TensorType) and isinstance(item, Number) for x, item in given)
    return (op.overloadpacket if unwrapped else op)(*args, **kwargs)


def layouts(op: OpOverload, args: Any, kwargs: Any) -> Any:
    """The results, with a `Layout` for each tensor. PyTorch's own rules refuse bad operands here."""
    key = op, _signature(args), _signature(tuple(kwargs.items())), torch.get_default_dtype()
    if key not in _layouts:
        if len(_layouts) >= _KEPT_LAYOUTS:
            _layouts.clear()
        args, kwargs = mapped((args, kwargs), torch.Tensor, _without_data)
        if any(argument.name == "device" for argument in op._schema.arguments):
            kwargs |= {"device": torch.device("meta")}
        kwargs.pop("pin_memory", None)
        with _disable_current_modes():  # A composite may ask, and a graph's mode must not see this call.
            _layouts[key] = mapped(call(op, args, kwargs), torch.Tensor, _layout)
    return _layouts[key]


def _layout(tensor: torch.Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype)


def _without_data(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _signature(item: Any) -> Any:
    if isinstance(item, torch.Tensor):
        return item.shape, item.stride(), item.dtype
    if isinstance(item, list | tuple):
        return tuple(map(_signature, item))
    return type(item), item
