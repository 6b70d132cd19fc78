"""Queues blocks so that they behave as one sequence, however the engines overlap them.

Every command adds 1 to its queue's own semaphore, which therefore counts completions. To follow a command
of another queue is to wait until that count reaches it. Commands are queued in the order of the sequence,
so the waits can form no cycle.

In a cluster, every node has a copy of each DMA queue's count. There are too few semaphores for the other
queues as well, so a tile's `dma_in` relays those: it waits for them, and other nodes wait for it.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from minimaia_hw.spec.bitfields import pack
from minimaia_hw.spec.commands import Engine, Signal, WaitMode
from minimaia_hw.spec.config import Config

from ..base.spaces import MemoryKind
from ..driver.driver import Driver
from ..driver.queue import COUNT_MASK, Entry, queue_index
from ..encoding.commands import SYNC, seal, wait_bits
from .block import Access, Block, Footprint, block_size
from .hazards import Hazards, Marks, latest

_TRANSFERS = (Engine.DMA_IN, Engine.DMA_OUT)
_RECORD = (Hazards.read, Hazards.write, Hazards.overwrite)
"""By `Access`."""
_POD_EPOCH = 8192
"""Commands. While the host waits for one chip of a pod, it queues nothing for the others."""

Span = tuple[MemoryKind, int, int]
"""A range of device memory or of L2."""


def first_free_semaphore(config: Config) -> int:
    """Of a mesh's node. The linker uses those below it."""
    return len(Engine) + len(_TRANSFERS) * config.nodes


class Linker:
    """After a block's worth of commands, an epoch, the host waits for the epoch before. That bounds its own
    memory, and keeps every threshold near its semaphore's value, far from where 16 bits wrap."""

    def __init__(self, driver: Driver, tiles: Sequence[int], *, paced: bool = True) -> None:
        """Unless it is `paced`, it has no epochs, and its owner must restart it in time."""
        self._paced = paced
        self._driver, config = driver, driver.config
        self._nodes = [*tiles, *range(config.tiles, config.nodes)]
        """Those in service. A retired tile may never answer, so nothing is sent to it."""
        self._everywhere = sum(1 << node for node in self._nodes)
        self._public = [config.has_mesh and queue.engine in _TRANSFERS for queue in driver.queues]
        self._semaphores = [
            len(Engine) + len(_TRANSFERS) * queue.tile + queue.engine if public else int(queue.engine)
            for queue, public in zip(driver.queues, self._public, strict=True)
        ]
        self._signals = [_signal(number, 1, 0) for number in self._semaphores]
        self._source = ""
        self._epoch = _POD_EPOCH if config.network_ports else block_size(config)
        self.restart()

    def restart(self) -> None:
        """Forget the past. The device must be idle."""
        self._hazards: defaultdict[int | None, Hazards] = defaultdict(Hazards)
        """By node, and under `None` those of device memory."""
        self._unrecorded: list[tuple[Block, Sequence[int], list[Footprint], list[int], list[int]]] = []
        self._epoch_start = [queue.issued for queue in self._driver.queues]
        self._known: list[Marks] = [{} for _ in self._driver.queues]
        """For each queue, the commands that it has waited for."""
        self._in_epoch = 0

    def restore_semaphores(self) -> None:
        for queue, number, public in zip(self._driver.queues, self._semaphores, self._public, strict=True):
            if queue.tile in self._nodes:
                for node in self._nodes if public else [queue.tile]:
                    self._driver.set_semaphore(node, number, queue.issued & COUNT_MASK)

    def uses(self, address: int, size: int) -> bool:
        """Whether a command that may be unfinished touches this range of device memory."""
        if self._driver.idle:
            return False
        self._record_exits()
        memory, span = self._hazards[None], (address, address + size)
        users = latest({}, memory.writers(*span) + memory.readers(*span))
        return any(self._driver.queues[queue].completed < count for queue, count in users.items())

    def submit(self, block: Block, addresses: Sequence[int], source: str) -> None:
        """Queue `block`, with its spaces at `addresses`. Errors will name `source`."""
        self._catch_up()
        instructions, entries, exits = block.unpack()
        earlier: defaultdict[int, Marks] = defaultdict(dict)
        serial = set()
        for place, access, space, node, low, high in entries if self._hazards else ():
            hazards, base = self._hazards_of(block.spaces[space].memory, node), addresses[space]
            needs, queue = latest({}, hazards.writers(base + low, base + high)), instructions[place][0]
            if access != Access.READ:
                latest(needs, hazards.readers(base + low, base + high))
            elif needs.get(queue, 0) > self._known[queue].get(queue, 0):
                serial.add(place)
            latest(earlier[place], [needs])

        counts: list[int] = []
        for place, (queue, commands, after, overlap, space, shift, line) in enumerate(instructions):
            self._source = line or source
            needs = earlier.get(place) or {}
            for other in after:
                needs[instructions[other][0]] = counts[other]
            if offset := addresses[space] << shift:
                commands = [command + offset for command in commands]
            counts.append(self._append(queue, commands, needs, overlap and place not in serial))
        self._unrecorded = [(block, addresses, exits, [place[0] for place in instructions], counts)]

    def append(
        self,
        queue: int,
        commands: Sequence[int],
        source: str,
        *,
        reads: Sequence[Span] = (),
        writes: Sequence[Span] = (),
        follows: Sequence[Span] = (),
        after: Marks | None = None,
        waits: Sequence[int] = (),
    ) -> None:
        """Queue one instruction of the hub.

        It also `follows` every use of some ranges, comes `after` some commands, and takes further `waits`.
        """
        self._catch_up()
        self._source, hub, known = source, self._driver.config.tiles, self._known[queue]
        needs = dict(after or {})
        for memory, low, high in (*reads, *follows):
            latest(needs, self._hazards_of(memory, hub).writers(low, high))
        overlap = needs.get(queue, 0) <= known.get(queue, 0)
        for memory, low, high in (*writes, *follows):
            hazards = self._hazards_of(memory, hub)
            latest(needs, hazards.writers(low, high) + hazards.readers(low, high))
        # A queue keeps its own accesses in order, but not those that it allows another chip.
        if follows and (own := needs.get(queue, 0)) > known.get(queue, 0):
            known[queue], waits = own, [*waits, self._reach(queue, own)]
        count = self._append(queue, commands, needs, overlap, waits)
        for spans, record in ((reads, Hazards.read), (writes, Hazards.write)):
            for memory, low, high in spans:
                record(self._hazards_of(memory, hub), low, high, queue, count)

    def _catch_up(self) -> None:
        self._record_exits()
        if self._paced and self._in_epoch >= self._epoch:
            self._next_epoch()

    def _record_exits(self) -> None:
        """Note the last block's footprints. This waits until now, since an idle device needs none."""
        for block, addresses, exits, queues, counts in self._unrecorded:
            for place, access, space, node, low, high in exits:
                hazards, base = self._hazards_of(block.spaces[space].memory, node), addresses[space]
                _RECORD[access](hazards, base + low, base + high, queues[place], counts[place])
        self._unrecorded = []

    def _hazards_of(self, memory: MemoryKind, node: int) -> Hazards:
        return self._hazards[
            None
            if memory is MemoryKind.DEVICE
            else self._driver.config.tiles
            if memory is MemoryKind.L2
            else node
        ]

    def _append(
        self, index: int, commands: Sequence[int], needs: Marks, overlap: bool, also: Sequence[int] = ()
    ) -> int:
        """Queue commands that follow `needs`. Returns the queue's count once they are complete."""
        queue, waits = self._driver.queues[index], self._waits(index, needs) if needs else []
        waits += also
        before, signals = queue.issued, [self._signals[index]]
        while len(waits) > 2:
            queue.append(Entry(seal(SYNC, (waits.pop(), waits.pop()), signals, True), self._source))
        if not overlap:
            self._known[index][index] = queue.issued
        # Later commands count on these waits, so a transfer of nothing must not drop them.
        *others, last = commands or [SYNC]
        for command in others:
            queue.append(Entry(seal(command, waits, signals, overlap), self._source))
            waits, overlap = [], True
        count = queue.issued + 1 - before
        if self._public[index]:
            others_in_service = self._everywhere ^ 1 << queue.tile
            signals.append(_signal(self._semaphores[index], count & COUNT_MASK, others_in_service))
        queue.append(Entry(seal(last, waits, signals, overlap), self._source))
        self._in_epoch += count
        return queue.issued

    def _waits(self, index: int, needs: Marks) -> list[int]:
        queues, known = self._driver.queues, self._known[index]
        direct: Marks = {}
        relayed: defaultdict[int, Marks] = defaultdict(dict)
        for other, count in needs.items():
            if other != index and count > known.get(other, 0):
                known[other] = count
                node = queues[other].tile
                (direct if self._public[other] or node == queues[index].tile else relayed[node])[other] = (
                    count
                )
        for node, marks in relayed.items():
            relay = queue_index(node, Engine.DMA_IN)
            direct[relay] = known[relay] = self._append(relay, [SYNC], marks, True)
        return [self._reach(queue, count) for queue, count in direct.items()]

    def _reach(self, queue: int, count: int) -> int:
        return wait_bits(WaitMode.REACH, self._semaphores[queue], count & COUNT_MASK)

    def _next_epoch(self) -> None:
        self._driver.host.run_until({self._driver: self._epoch_start})
        for hazards in self._hazards.values():
            hazards.prune(self._epoch_start)
        self._epoch_start = [queue.issued for queue in self._driver.queues]
        self._in_epoch = 0


@lru_cache(maxsize=1024)
def _signal(semaphore: int, amount: int, nodes: int) -> int:
    return pack(Signal(semaphore, amount, wrap=1, nodes=nodes))
