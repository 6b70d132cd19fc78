"""A pointer is its tensor's `data_ptr()` plus an offset, with the number of that tensor in its top bits."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from minimaia_hw.spec.errors import Error

from ..dataflow.arrays import MASKED, Array, compact
from ..dataflow.memory import Memory
from .scalars import SCALARS

_ADDRESS_BITS = 50
_MOST_NUMBERS = 1 << 63 - _ADDRESS_BITS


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
        self._regions: dict[int, Region] = {}
        self._top_bits = [0]
        """For each number, what it replaces. A real address has 0, but any integer can be a pointer."""

    def add(self, region: Region, address: int) -> Array:
        self._regions[number := self._number_for(0)] = region
        return np.asarray(number << _ADDRESS_BITS | address, np.int64)

    def from_integers(self, addresses: Array) -> Array:
        tops, places = np.unique(_top(addresses), return_inverse=True)
        numbers = np.array([self._number_for(top) if top else 0 for top in tops.tolist()])
        return np.asarray(addresses + ((numbers - tops)[places].reshape(addresses.shape) << _ADDRESS_BITS))

    def to_integers(self, pointer: Array) -> Array:
        numbers = _top(pointer)
        return np.asarray(
            pointer + (np.take(self._top_bits, numbers, mode="clip") - numbers << _ADDRESS_BITS)
        )

    def _number_for(self, top: int) -> int:
        if len(self._top_bits) == _MOST_NUMBERS:
            raise Error(f"over {_MOST_NUMBERS:,} integers that are no addresses have been made into pointers")
        self._top_bits.append(top)
        return len(self._top_bits) - 1

    def accesses(self, pointer: Array, mask: Array | None, scalar: str) -> Iterator[tuple[Region, Array]]:
        """Each tensor that the pointers reach, with offsets that are masked for all other pointers."""
        left = None if mask is None or compact(mask).all() else np.broadcast_to(mask, pointer.shape)
        while left is None or left.any():
            first = int(pointer.flat[0 if left is None else left.argmax()])
            number, size = _top(first), SCALARS[scalar].size
            region = self._regions.get(number) or self._find(first, scalar)
            if region is None:
                raise Error(f"no tensor has the address {int(self.to_integers(np.asarray(first))):#x}")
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
                ours = _top(pointer) == number if number else inside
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


def _top(pointer: Any) -> Any:
    """Rounded, so that a small negative offset leaves it as it is."""
    return pointer + (1 << _ADDRESS_BITS - 1) >> _ADDRESS_BITS
