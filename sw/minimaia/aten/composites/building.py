"""What composites are made of.

A composite takes an operator's own arguments, and calls other operators. It may give NotImplemented.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload

from ..schemas import mapped, overload, tensors_in

Decorated = TypeVar("Decorated", bound=Callable[..., Any])
COMPOSITES: dict[OpOverload, Callable[..., Any]] = {}
FOR_NESTED: set[OpOverload] = set()
"""Those that also take nested tensors."""


def composes(names: str, *, nested: bool = False, widens: bool = True) -> Callable[[Decorated], Decorated]:
    """One that `widens` computes in FP32, and its results are rounded to the type of its first operand."""

    def register(function: Decorated) -> Decorated:
        def in_fp32(*args: Any, **kwargs: Any) -> Any:
            dtype = next(tensors_in(args)).dtype
            if not dtype.is_floating_point:
                return NotImplemented
            return _cast(function(*_cast(args, torch.float32), **kwargs), dtype)

        ops = [overload(name) for name in names.split()]
        COMPOSITES.update(dict.fromkeys(ops, in_fp32 if widens else function))
        FOR_NESTED.update(ops if nested else ())
        return function

    return register


def _cast(tree: Any, dtype: torch.dtype) -> Any:
    return mapped(tree, Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x)


def each_axis(setting: Any, axes: int) -> list[int]:
    """One number may stand for all the axes."""
    numbers = [setting] if isinstance(setting, int) else list(setting)
    return numbers * axes if len(numbers) == 1 else numbers


def along(axis: int, table: Tensor) -> Tensor:
    """The table, for broadcasting with its last axis at `axis`, which counts from the end."""
    return table.reshape(*table.shape, *[1] * (-1 - axis))


def taps_of(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    """x with `axis`, which counts from the end, replaced by the [places, taps] of a table of positions."""
    return x.index_select(axis, positions.flatten()).unflatten(axis, positions.shape)


def spread(taps: Tensor, axis: int, positions: Tensor, length: int) -> Tensor:
    """The transpose of `taps_of`: each tap is added to its position."""
    rows = taps.flatten(axis - 1, axis).movedim(axis, 0)
    return rows.new_zeros(length, *rows.shape[1:]).index_add(0, positions.flatten(), rows).movedim(0, axis)
