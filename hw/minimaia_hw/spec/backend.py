"""All that the driver sees of a device."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from .dram import DramCounts


class Backend(Protocol):
    timed: bool
    """Whether the cycle counters mean anything."""

    def read_register(self, address: int) -> int: ...

    def write_register(self, address: int, value: int) -> None: ...

    def read_memory(self, address: int, size: int) -> bytes:
        """Read device memory, taking no cycles."""

    def write_memory(self, address: int, data: bytes) -> None:
        """Write device memory, taking no cycles."""

    def wait(self, cycles: int) -> None:
        """Let the device run until `irq` is high, or for about `cycles` cycles, whichever is first."""

    def close(self) -> None: ...


@runtime_checkable
class FixedMemory(Protocol):
    """A backend whose device memory has a size of its own, whatever the configuration asks for."""

    fixed_memory_bytes: int


@runtime_checkable
class CountsDram(Protocol):
    """A backend that can see inside its memory, which the chip's own counters cannot."""

    def dram_counts(self) -> DramCounts | None:
        """The totals so far, or None if the memory is no DRAM. This takes no cycles."""


class PodBackend(Protocol):
    """Chips and the cables between them.

    The `wait` of any chip runs them all, until every `irq` is high and no frame is in flight, or for about
    so many cycles. A `wait` of 0 brings them to the same time. Closing one chip closes none.
    """

    @property
    def chips(self) -> Sequence[Backend]: ...

    @property
    def cycles(self) -> int | None:
        """Those in which any chip's `CYCLES` counted. None if the chips are not timed."""

    def cut(self, one: int, other: int) -> None:
        """From now on, the cable between these two carries nothing. `other` may be the switch."""

    def close(self) -> None: ...
