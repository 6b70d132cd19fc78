"""The hardware's counters."""

from dataclasses import dataclass
from functools import partial

from minimaia_hw.spec.backend import Backend
from minimaia_hw.spec.registers import Hub, Tile, tile_address


@dataclass(frozen=True)
class Counters:
    """Totals since the device was opened. Subtract two readings to measure what ran between them."""

    cycles: int | None
    """Clocks with work outstanding; `None` on the model, which has no notion of time."""
    macs: int
    bytes_read: int
    bytes_written: int
    commands: int

    def __sub__(self, other: "Counters") -> "Counters":
        return Counters(
            None if self.cycles is None or other.cycles is None else self.cycles - other.cycles,
            self.macs - other.macs,
            self.bytes_read - other.bytes_read,
            self.bytes_written - other.bytes_written,
            self.commands - other.commands,
        )


def read_counter(backend: Backend, address: int) -> int:
    """The device must be idle, or the two words may not match."""
    return backend.read_register(address) | backend.read_register(address + 4) << 32


def read_counters(backend: Backend, tiles: int) -> Counters:
    read = partial(read_counter, backend)
    return Counters(
        cycles=read(Hub.CYCLES.offset) if backend.timed else None,
        macs=sum(read(tile_address(tile, Tile.MACS)) for tile in range(tiles)),
        bytes_read=read(Hub.BYTES_READ.offset),
        bytes_written=read(Hub.BYTES_WRITTEN.offset),
        commands=sum(read(tile_address(tile, Tile.COMMANDS)) for tile in range(tiles)),
    )
