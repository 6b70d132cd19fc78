"""A pointer is its tensor's `data_ptr()` plus an offset, with the number of that tensor in its top bits."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from minimaia_hw.spec.errors import Error

from ..dataflow.arrays import MASKED, Array, compact
from ..dataflow.memory import Memory
from .scalars import SCALARS

_ADDRESS_BITS = 50
ADDRESS_MASK = (1 << _ADDRESS_BITS) - 1


class Region(NamedTuple):
    """A tensor, from its first element to its last."""

    name: str
    memory: Memory
    scalar: str
    """The type of the memory's elements."""
    origin: int
    """The address of the memory's first element."""
    elements: range


class Descriptor(NamedTuple):
    base: Array
    shape: list[int]
    strides: list[int]
    padding: float


class Pointers:
    """`find` gives the storage that holds an address, for pointers that the kernel made from integers."""

    def __init__(self, find: Callable[[int, str], Region | None]) -> None:
        self._find = find
        self._regions: list[Region] = []

    def add(self, region: Region, address: int) -> Array:
        self._regions.append(region)
        return np.asarray(len(self._regions) << _ADDRESS_BITS | address, np.int64)

    def accesses(self, pointer: Array, mask: Array | None, scalar: str) -> Iterator[tuple[Region, Array]]:
        """Each tensor that the pointers reach, with offsets that are masked for all other pointers."""
        left = None if mask is None or compact(mask).all() else np.broadcast_to(mask, pointer.shape)
        while left is None or left.any():
            first = int(pointer.flat[0 if left is None else left.argmax()])
            number, size = first >> _ADDRESS_BITS, SCALARS[scalar].size
            region = (
                self._regions[number - 1] if 0 < number <= len(self._regions) else self._find(first, scalar)
            )
            if region is None:
                raise Error(f"no tensor has the address {first:#x}")
            if size != SCALARS[region.scalar].size:
                raise Error(f"{region.name} has elements of {region.scalar}, and {scalar} is of another size")
            distances = pointer - (number << _ADDRESS_BITS | region.origin)
            offsets = np.asarray(distances >> size.bit_length() - 1)
            own = offsets if left is None else offsets[left]
            low, high = region.elements.start, region.elements.stop
            rest = None
            if own.min() < low or own.max() >= high:
                inside = (offsets >= low) & (offsets < high)
                left = np.ones(pointer.shape, bool) if left is None else left
                ours = pointer >> _ADDRESS_BITS == number if number else inside
                if (outside := left & ours & ~inside).any() or not (left & ours).any():
                    raise Error(
                        f"it reaches element {offsets.flat[outside.argmax()] - low:,} of {region.name}, "
                        f"which spans {high - low:,}. Mask the elements that lie outside"
                    )
                left, rest = left & ours, left & ~ours
            if ((distances if left is None else distances[left]) & size - 1).any():
                raise Error(f"a pointer into {region.name} is not at the start of an element")
            yield region, offsets if left is None else np.where(left, offsets, MASKED)
            if (left := rest) is None:
                return
