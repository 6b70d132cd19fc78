"""What a profile holds. Times are cycles of the hardware's counter, or of a pod, from the profile's start."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.dram import DramCounts

from ...base.roofline import roofline_cycles
from ...base.view import View

FORMAT_VERSION = 1
"""Of the trace's own fields, and of the report's data."""

Cable = tuple[int | str, int | str]
"""One direction of a link of a pod. An end is a chip's number, or "switch"."""


class EngineCycles(NamedTuple):
    tile: int
    engine: str
    busy: int
    semaphore: int
    bank: int
    memory: int
    empty: int

    def share(self, *causes: str) -> float:
        total = sum(getattr(self, cause) for cause in CAUSES)
        return sum(getattr(self, cause) for cause in causes) / total if total else 0.0

    @property
    def occupied(self) -> float:
        return self.share("busy", "bank", "memory")


class ChipEngineCycles(NamedTuple):
    chip: int
    tile: int
    engine: str
    busy: int
    semaphore: int
    bank: int
    memory: int
    empty: int


CAUSES = EngineCycles._fields[2:]


class Transfer(NamedTuple):
    """A command's access to device memory."""

    view: View
    inward: bool
    table_rows: int | None = None
    """In a gather or a scatter, the limit of the indices, which step along the view's last axis but one."""


@dataclass(eq=False, slots=True)
class Command:
    queue: int
    """Its place in `Recording.engines`."""
    operation: int
    """Its place in `Recording.calls`."""
    source: str
    name: str = ""
    macs: int = 0
    rate: int = 1
    """The multiple of the BF16 peak at which the array can do them."""
    transfer: Transfer | None = None
    network_bytes: int = 0
    state: Literal["never started", "unfinished", "complete"] = "never started"
    start: int = 0
    end: int = 0
    waits: list["Wait"] = field(default_factory=list)
    signals: list[str] = field(default_factory=list)

    @property
    def memory_bytes(self) -> int:
        return self.transfer.view.nbytes if self.transfer else 0


class Wait(NamedTuple):
    text: str
    sender: Command | None
    """Whose signal satisfied it. None if the host's value did, or nothing yet."""


@dataclass(eq=False)
class Work:
    """A point on the roofline plot."""

    name: str
    calls: int = 0
    cycles: int = 0
    macs: int = 0
    memory_bytes: int = 0
    """Those that moved."""
    useful_macs: int = 0
    compulsory_bytes: int = 0
    """Each input read once, and each result written once."""
    rate: float = 1
    """The mean of its commands'."""

    @property
    def excess_bytes(self) -> int:
        return self.memory_bytes - self.compulsory_bytes

    def share_of_peak(self, config: Config) -> float:
        return self.macs / (self.cycles * self.rate * config.macs_per_cycle)

    def share_of_roofline(self, config: Config, chips: int) -> float:
        fewest = roofline_cycles(config, self.useful_macs, self.compulsory_bytes, self.rate) / chips
        return fewest / self.cycles if self.cycles else 0.0


def mean_rate(parts: Collection[Command | Work]) -> float:
    """The one rate at which all their MACs would take as long."""
    time = sum(part.macs / part.rate for part in parts)
    return sum(part.macs for part in parts) / time if time else 1


@dataclass
class Recording:
    config: Config
    total: Work
    """Its traffic is from the hardware's counters, so with command fetch and whole beats."""
    engines: list[EngineCycles]
    """In a pod, those of one chip after the other."""
    commands: list[Command] = field(default_factory=list)
    """In the order of issue. Of those that never started, only the first of each queue."""
    issued: int = 0
    calls: list[Work] = field(default_factory=list)
    """For each operation, its call. Several operations may share one."""
    error: str | None = None
    """What ended the block, if it raised."""
    links: dict[tuple[int, int], int] = field(default_factory=dict)
    """In a cluster, the bytes that each node sent to each neighbour."""
    dram: DramCounts | None = None
    energy: dict[str, float] = field(default_factory=dict)
    """Estimated joules, by block."""
    estimated: bool = False
    """Whether its times are estimates too."""
    prefix: str = ""
    """What the names of its nodes start with, if it is one chip of a pod."""
    chips: list["Recording"] = field(default_factory=list)
    """Of a pod: each chip's counters over all the pod's cycles, with its `links` and `dram`."""
    cables: dict[Cable, int] = field(default_factory=dict)
    """Of a pod: the bytes of the frames on each link."""

    @property
    def memory_load(self) -> float:
        return self.total.memory_bytes / (max(self.total.cycles, 1) * self.config.memory_bytes_per_cycle)

    def highest_load(self) -> float:
        """Of a chip's memory, its mesh and its engines, leaving out the network."""
        engines = (engine.occupied for engine in self.engines if engine.engine != "network")
        return max(self.memory_load, *map(self.load, self.links), *engines)

    def busiest(self, count: int) -> list["Recording"]:
        """The chips with the highest loads, in the order of their numbers. A device is its own only chip."""
        chips = self.chips or [self]
        ranked = sorted(range(len(chips)), key=lambda number: -chips[number].highest_load())
        return [chips[number] for number in sorted(ranked[:count])]

    def public_engines(self) -> Sequence[EngineCycles | ChipEngineCycles]:
        """Those of a pod say which chip they are on."""
        return [
            ChipEngineCycles(n, *x) for n, chip in enumerate(self.chips) for x in chip.engines
        ] or self.engines

    def public_links(self) -> dict[Cable, int]:
        """Those between a pod's chips, or between a chip's nodes."""
        return dict((self.cables if self.chips else self.links).items())

    def cable_loads(self) -> list[tuple[str, int, float]]:
        """Each link of a pod, busiest first: its name, its bytes, and their share of a byte a cycle."""
        cycles = max(self.total.cycles, 1)
        return [
            (" to ".join(x if isinstance(x, str) else f"chip {x}" for x in ends), sent, sent / cycles)
            for ends, sent in sorted(self.cables.items(), key=lambda item: -item[1])
        ]

    def load(self, link: tuple[int, int]) -> float:
        """The words that crossed a link, for each cycle. Its two data planes can carry one each."""
        return self.links[link] / self.config.word_bytes / max(self.total.cycles, 1)

    def track(self, queue: int) -> str:
        """An engine's name within its chip."""
        tile, engine, *_ = self.engines[queue]
        return f"{self.config.node_name(tile)} {engine}" if self.config.has_mesh else engine

    def chip_of(self, queue: int) -> int:
        return queue // len((self.chips or [self])[0].engines)

    def lanes(self) -> list[int]:
        """For each command, the first row of its engine in which it overlaps no other."""
        ends: list[list[int]] = [[] for _ in self.engines]
        lanes = []
        for command in self.commands:
            rows = ends[command.queue]
            lane = next((lane for lane, end in enumerate(rows) if end <= command.start), len(rows))
            rows[lane : lane + 1] = [command.end]
            lanes.append(lane)
        return lanes

    def inner_lines(self) -> list[tuple[str, int, int]]:
        """Each line of a Triton kernel or a `Program`, longest first, with its commands and their cycles."""
        counts, cycles, ends = Counter[str](), Counter[str](), Counter[str]()
        for command in sorted(self.commands, key=lambda command: command.start):
            if command.state == "complete" and (line := command.source) != self.calls[command.operation].name:
                counts[line] += 1
                cycles[line] += max(0, command.end - max(command.start, ends[line]))
                ends[line] = max(ends[line], command.end)
        return [(line, counts[line], total) for line, total in cycles.most_common()]

    def operations(self) -> list[Work]:
        """Each line of the script, longest first, with the cycles in which any of its commands ran."""
        lines: dict[str, Work] = {}
        for call in dict.fromkeys(self.calls):
            work = lines.setdefault(call.name, Work(call.name))
            work.rate = mean_rate((work, call))
            for count in ("calls", "macs", "memory_bytes", "useful_macs", "compulsory_bytes"):
                setattr(work, count, getattr(work, count) + getattr(call, count))
        ends = dict.fromkeys(lines, 0)
        for command in sorted(self.commands, key=lambda command: command.start):
            if command.state == "complete":
                work = lines[self.calls[command.operation].name]
                work.cycles += max(0, command.end - max(command.start, ends[work.name]))
                ends[work.name] = max(ends[work.name], command.end)
        return sorted((work for work in lines.values() if work.cycles), key=lambda work: -work.cycles)
