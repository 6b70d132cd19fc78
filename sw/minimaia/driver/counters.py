"""The hardware's counters."""

import os
from dataclasses import InitVar, dataclass, field, fields
from functools import partial
from operator import sub
from typing import Any, ClassVar, Self

from minimaia_hw.spec.backend import Backend, CountsDram
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.dram import DRAMS, DramCounts
from minimaia_hw.spec.errors import DeviceError
from minimaia_hw.spec.registers import ACTIVITY_COUNTERS, Feature, Hub, Tile, tile_address

from ..timing.backend import EstimateBackend
from .energy import Events, joules, read_table

_MAC_RATES = {"tensor.mac": 1, "tensor.mac_2x": 2, "tensor.mac_4x": 4}


@dataclass(frozen=True)
class Counters:
    """Totals since the device was opened. Subtract two readings to measure what ran between them."""

    cycles: int | None
    """Clocks with work outstanding; `None` on the model, which has no notion of time."""
    macs: int
    bytes_read: int
    bytes_written: int
    commands: int
    noc_bytes: int = 0
    """Whole words of data and commands, once for each link between two nodes that they crossed."""
    estimated: ClassVar[bool] = False
    """Whether `cycles` is an estimate."""
    events: InitVar[Events | None] = field(default=None, kw_only=True)

    def __post_init__(self, events: Events | None) -> None:
        # It is no field, so that readings compare, print and convert by the counts above alone.
        vars(self)["events"] = events

    @property
    def activity(self) -> Events | None:
        """What `energy` prices, by the keys of its table. None if the hardware does not count it."""
        events: Events | None = vars(self).get("events")
        return events

    def energy(self, table: str | os.PathLike[str] | None = None) -> dict[str, float]:
        """Estimated joules by block, without static power. `table` is a file of other prices."""
        if self.activity is None:
            raise DeviceError("there is no estimate of energy: this hardware has no counters of activity")
        return joules(self.activity, read_table(table))

    def __sub__(self, other: Self) -> Self:
        after, before, events = self.activity, other.activity, None
        if after is not None and before is not None:
            events = {key: after.get(key, 0) - before.get(key, 0) for key in {**after, **before}}
        pairs = {x.name: (getattr(self, x.name), getattr(other, x.name)) for x in fields(self)}
        counts: dict[str, Any] = {name: None if None in pair else sub(*pair) for name, pair in pairs.items()}
        return type(self)(**counts, events=events)


class EstimatedCounters(Counters):
    estimated = True


def counted_rate(used: Counters) -> float:
    """The one multiple of the BF16 peak at which all the counted MACs would take as long."""
    events = used.activity or {}
    time = sum(events.get(key, 0) / rate for key, rate in _MAC_RATES.items())
    return used.macs / time if time else 1


def read_counter(backend: Backend, address: int) -> int:
    """The device must be idle, or the two words may not match."""
    return backend.read_register(address) | backend.read_register(address + 4) << 32


def read_links(backend: Backend, config: Config) -> dict[tuple[int, int], int]:
    """The bytes that each node has sent to each of its neighbours."""
    if not config.has_mesh:
        return {}
    hub, cols = config.tiles, config.mesh_cols
    counters = {(hub, 0): Tile.WORDS_SOUTH, (0, hub): Tile.WORDS_NORTH}
    for tile in range(config.tiles):
        if (tile + 1) % cols:
            counters |= {(tile, tile + 1): Tile.WORDS_EAST, (tile + 1, tile): Tile.WORDS_WEST}
        if tile + cols < hub:
            counters |= {(tile, tile + cols): Tile.WORDS_SOUTH, (tile + cols, tile): Tile.WORDS_NORTH}
    return {
        link: config.word_bytes * read_counter(backend, tile_address(link[0], counter))
        for link, counter in counters.items()
    }


def read_dram(backend: Backend) -> DramCounts | None:
    """None unless the backend simulates a DRAM."""
    return backend.dram_counts() if isinstance(backend, CountsDram) else None


def read_counters(backend: Backend, config: Config) -> Counters:
    read = partial(read_counter, backend)
    memory_bytes = read(Hub.BYTES_READ.offset), read(Hub.BYTES_WRITTEN.offset)
    noc_bytes = sum(read_links(backend, config).values())
    return (EstimatedCounters if isinstance(backend, EstimateBackend) else Counters)(
        cycles=read(Hub.CYCLES.offset) if backend.timed else None,
        macs=sum(read(tile_address(tile, Tile.MACS)) for tile in range(config.tiles)),
        bytes_read=memory_bytes[0],
        bytes_written=memory_bytes[1],
        commands=sum(read(tile_address(tile, Tile.COMMANDS)) for tile in range(config.nodes)),
        noc_bytes=noc_bytes,
        events=_read_events(backend, config, sum(memory_bytes), noc_bytes),
    )


def _read_events(backend: Backend, config: Config, memory_bytes: int, noc_bytes: int) -> Events | None:
    if not backend.read_register(Hub.FEATURES.offset) & Feature.ACTIVITY:
        return None
    macs, macs_2x, macs_4x, vector_ops, words = (
        sum(read_counter(backend, tile_address(tile, counter)) for tile in range(config.tiles))
        for counter in ACTIVITY_COUNTERS
    )
    l2_words = read_counter(backend, tile_address(config.tiles, Tile.SRAM_WORDS)) if config.has_mesh else 0
    if config.network_ports:
        vector_ops += read_counter(backend, tile_address(config.tiles, Tile.VECTOR_OPS))
    name = config.memory_model if config.memory_model in DRAMS else "hbm2"
    dram = read_dram(backend)
    return {
        "tensor.mac": macs - macs_2x - macs_4x,
        "tensor.mac_2x": macs_2x,
        "tensor.mac_4x": macs_4x,
        "vector.operation": vector_ops,
        "sram.byte": words * config.word_bytes,
        "sram.wire": words * config.word_bytes * config.sram_kib**0.5,
        "l2.byte": l2_words * config.word_bytes,
        "l2.wire": l2_words * config.word_bytes * config.l2_kib**0.5,
        # A lone tile has one link, which carries what the memory port does.
        "noc.byte": noc_bytes if config.has_mesh else memory_bytes,
        f"{name}.byte": dram.bytes if dram else memory_bytes,
        # With no DRAM to ask, each row that is opened is assumed to be used whole.
        f"{name}.activation": dram.activations if dram else memory_bytes / DRAMS[name].row_bytes,
    }
