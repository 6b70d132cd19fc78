"""Allocations that span a pod."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from minimaia_hw.spec.commands import MEMORY_ADDRESS_BITS

from ..base.view import View
from ..driver.memory import Storage
from ..runtime import Tensor

_addresses = count(0, 1 << 2 * MEMORY_ADDRESS_BITS)


class PodStorage(Storage):
    """Every chip holds all of it, unless it has `rows`. Its address is no chip's, and only tells it apart."""

    def __init__(
        self, parts: Sequence[Storage], size: int, layout: View | None = None, rows: Sequence[range] = ()
    ) -> None:
        """Chip i holds only `rows[i]` of the dense `layout`, if there is one."""
        super().__init__(next(_addresses), size, [])
        self.parts, self.rows, self.layout = parts, rows, layout and layout.at(self.address)
        pitch = layout.strides[0] if layout else 0
        self.bounds = [range(pitch * x.start, pitch * x.stop) for x in rows] or [range(size)] * len(parts)
        """The bytes that each chip holds."""
        self.shifts = [
            x.address - self.address - own.start for x, own in zip(parts, self.bounds, strict=True)
        ]
        """What turns its addresses into each chip's."""

    def check(self) -> None:
        for part in self.parts:
            part.check()

    def holds(self, chip: int, view: View) -> bool:
        low, high = (end - self.address for end in view.span())
        return low == high or self.bounds[chip].start <= low < high <= self.bounds[chip].stop

    def on(self, chip: int, view: View) -> View:
        return view.at(view.address + self.shifts[chip])


class Scattered(NamedTuple):
    """A result that no chip has whole."""

    view: View
    columns: Sequence[range]
    """Those of each chip, if it is cut so."""
    pieces: list[dict[int, View]]
    """In the order that they are computed, each by its chip."""


def storage_of(tensor: Tensor) -> PodStorage:
    assert isinstance(tensor.storage, PodStorage)
    return tensor.storage
