"""What a runtime queues, noted before it is linked: by allocation, and not by address."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from minimaia_hw.spec.commands import decode
from minimaia_hw.spec.errors import Error

from ...base.spaces import MemoryKind, Space
from ...driver.memory import Storage
from ...driver.observer import Operation
from ...driver.queue import Entry
from ...runtime import Launch, Runtime
from ...scheduler import Block
from ...tile import Scratch
from .relocation import memory_span


@dataclass(eq=False)
class Region:
    """An allocation. It outlives its `Storage`, whose address the block may use again."""

    address: int
    size: int
    used: int
    """The bytes that were asked for, before they were rounded up to `size`."""
    contents: bytes | None
    """What it held at its first use, if anything."""
    first: int
    last: int
    """The steps that use it."""
    is_result: bool
    """Whether the block gave it its first contents."""
    is_written: bool = False


class Scheduled(NamedTuple):
    block: Block
    addresses: Sequence[int]
    regions: Sequence[Region | None]
    """Both are by the block's spaces. Those in SRAM and L2 have no region."""
    source: str


class Explicit(NamedTuple):
    semaphores: Sequence[tuple[int, int, int]]
    commands: Mapping[int, Sequence[tuple[Entry, Region | None]]]


class Recording:
    """The device must be idle at the start, so that memory is current when an allocation is first used."""

    def __init__(self, runtime: Runtime) -> None:
        self._backend = runtime.driver.backend
        self.config, self.tiles = runtime.config, runtime.tiles()
        self.steps: list[Scheduled | Explicit] = []
        self.regions: list[Region] = []
        self.by_storage: WeakKeyDictionary[Storage, Region] = WeakKeyDictionary()
        self.allows_reads = False
        """Set by a front end that itself keeps the host from reading what depends on the inputs."""

    def use(self, storage: Storage, *, writes: bool = False, reads: bool = True) -> Region:
        """The next step uses it."""
        if (region := self.by_storage.get(storage)) is None:
            contents = None
            if storage.defined:
                contents = self._backend.read_memory(storage.address, storage.used).ljust(storage.size, b"\0")
            now, is_result = len(self.steps), not (reads or storage.defined)
            region = self.by_storage[storage] = Region(
                storage.address, storage.size, storage.used, contents, now, now, is_result
            )
            self.regions.append(region)
        region.last = len(self.steps)
        region.is_written |= writes
        return region

    def scheduled(
        self, operation: Operation, block: Block, addresses: Sequence[int], storages: Mapping[Space, Storage]
    ) -> None:
        self._use_all(operation.inputs, operation.outputs)
        regions = [
            self.use(storages[space], writes=isinstance(space, Scratch))
            if space.memory is MemoryKind.DEVICE
            else None
            for space in block.spaces
        ]
        self.steps.append(Scheduled(block, addresses, regions, operation.name))

    def launched(self, launch: Launch) -> None:
        regions = sorted(self._use_all(launch.reads, launch.writes), key=lambda region: region.address)
        starts = [region.address for region in regions]

        def region_of(queue: int, entry: Entry) -> Region | None:
            span = memory_span(queue, decode(entry.command)[1])
            return regions[bisect_right(starts, span.start) - 1] if span else None

        commands = {queue: [(x, region_of(queue, x)) for x in own] for queue, own in launch.commands.items()}
        semaphores = [(*place, initial) for place, (_, initial) in launch.semaphores.items()]
        self.steps.append(Explicit(semaphores, commands))

    def uploading(self, storage: Storage) -> None:
        if storage in self.by_storage:
            self.refuse("writing a tensor that the device has used")

    def downloading(self) -> None:
        if not self.allows_reads:
            self.refuse("reading a tensor back, as numpy() does,")

    def refuse(self, what: str) -> None:
        raise Error(f"{what} needs the host in mid-run, so it cannot be part of a compiled program")

    def _use_all(self, reads: Collection[Storage], writes: Collection[Storage]) -> list[Region]:
        # In the order of their addresses, so that the same work gives the same file.
        storages = sorted({*reads, *writes}, key=lambda storage: storage.address)
        return [self.use(x, writes=x in writes, reads=x in reads) for x in storages]
