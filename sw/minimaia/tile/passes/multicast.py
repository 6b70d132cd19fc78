"""Merges the tasks of each round into one sequence, in which what several tiles load is read only once.

The hub reads it into L2, and sends it to all of them together. L2 also keeps what will be read again.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator

from ...base.allocator import Recycler
from ...base.cutting import round_up
from ...base.spaces import L2, MemoryKind
from ...base.view import View
from ..program import Compilation, Instruction, Machine, Op, Round

SHORTEST_MULTICAST = 512
"""Bytes. For fewer, each tile's own read is quicker than the way through L2."""
RING_SHARE = 8
"""One part in this many of L2 is for copies that are only passing through."""


def multicast(rounds: Iterable[Round], compilation: Compilation) -> Iterator[Instruction]:
    machine = compilation.machine
    hub = _Hub(machine)
    for tasks in rounds:
        for task in tasks:
            for instruction in task.instructions:
                instruction.node = machine.nodes[task.tile or 0]
        if machine.config.is_cluster:
            yield from _merged(tasks, hub)
        else:
            yield from tasks[0].instructions


def kept_in_l2(machine: Machine) -> int:
    """The most bytes that L2 keeps for later."""
    return machine.l2_bytes - machine.config.l2_bytes // RING_SHARE


def _merged(tasks: Round, hub: "_Hub") -> Iterator[Instruction]:
    """The tasks take turns. One that comes to a shared load waits until the others have come to it too."""
    queues = [deque(_with_keys(task.instructions)) for task in tasks]
    sharers = Counter(key for queue in queues for key, _ in queue)
    while queues := [queue for queue in queues if queue]:
        heads = defaultdict(list)
        for queue in queues:
            heads[queue[0][0]].append(queue)
        ready = [key for key, waiting in heads.items() if key is None or len(waiting) == sharers[key]]
        for key in ready or list(heads)[:1]:
            instructions = [queue.popleft()[1] for queue in heads[key]]
            sharers[key] -= len(instructions)
            yield from instructions if key is None else hub.serve(instructions)


def _with_keys(instructions: list[Instruction]) -> Iterator[tuple[Hashable, Instruction]]:
    """Loads of a matrix that could be one have equal keys. Other instructions have `None`."""
    seen: Counter[Hashable] = Counter()
    for instruction in instructions:
        if instruction.op is Op.LOAD and len(instruction.reads) == 1 and len(instruction.reads[0].shape) == 2:
            seen[contents := _contents(instruction)] += 1
            yield (contents, seen[contents]), instruction
        else:
            yield None, instruction


def _contents(load: Instruction) -> Hashable:
    return load.reads[0], load.writes[0].strides, load.writes[0].format.code


def _transposes(source: View, buffer: View) -> bool:
    dense_columns = source.shape[0] > 1 and source.strides[0] == source.format.block_bytes
    return source.is_turned and dense_columns and source.format is buffer.format


class _Hub:
    def __init__(self, machine: Machine) -> None:
        self._node, self._word = machine.config.tiles, machine.config.word_bytes
        ring = machine.l2_bytes - kept_in_l2(machine)
        self._ring, self._shelf = Recycler(range(ring)), Recycler(range(ring, machine.l2_bytes))
        self._kept: dict[Hashable, tuple[View, int]] = {}

    def serve(self, loads: list[Instruction]) -> Iterator[Instruction]:
        """What takes the place of some tiles' loads of the same source."""
        (source,), (buffer,), contents = loads[0].reads, loads[0].writes, _contents(loads[0])
        is_shared, again = len(loads) > 1 and buffer.nbytes >= SHORTEST_MULTICAST, any(x.again for x in loads)
        copy = None
        if source.space.memory is MemoryKind.L2:
            copy = source if is_shared and source.format is buffer.format else None
        elif contents in self._kept:
            copy, address = self._kept[contents]
            if not again:
                del self._kept[contents]
                self._shelf.release(address)
        else:
            # A transpose reads each word twice if rows start inside words, so it waits until after L2.
            turned = _transposes(source, buffer)
            layout = self._columns(source) if turned else buffer
            if again and (room := self._room(self._shelf, layout)):
                copy, _ = self._kept[contents] = room
            elif (is_shared or turned) and (room := self._room(self._ring, layout)):
                copy, address = room
                self._ring.release(address)
            if copy:
                yield Instruction(Op.LOAD, (copy,), (source,), node=self._node, source=loads[0].source)
        if copy is None:
            yield from loads
            return

        alike = defaultdict(list)
        for load in loads:
            alike[load.writes[0].address].append(load)
        for first, *others in alike.values():
            if others:
                receivers = [load.node for load in (first, *others)]
                yield Instruction(
                    Op.SEND, first.writes, (copy,), receivers=receivers, node=self._node, source=first.source
                )
            else:
                first.reads = (copy,)
                yield first

    def _columns(self, matrix: View) -> View:
        return View.dense(0, matrix.shape[::-1], matrix.format, row_align=self._word).swap()

    def _room(self, region: Recycler, buffer: View) -> tuple[View, int] | None:
        """A view that is laid out as `buffer`, so that it leaves as whole words, and its allocation."""
        low, high = buffer.span()
        low -= low % self._word
        address = region.allocate(round_up(high - low, self._word))
        return None if address is None else (buffer.at(address + buffer.address - low, L2), address)
