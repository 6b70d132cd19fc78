"""Cuts the sequence into blocks, and derives which instructions of a block wait for which.

Each queue has a vector clock of what it knows to be complete, so a wait that others imply is left out.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from minimaia_hw.spec.commands import Engine
from minimaia_hw.spec.config import Config

from ...base.spaces import ACCUMULATORS, L2, SRAM, Space
from ...base.view import View, may_overlap
from ...driver.queue import queue_index
from ...scheduler.block import Access, block_size
from ...scheduler.hazards import Hazards, Marks, latest
from ..program import Compilation, Instruction, Op

Use = tuple[int, Access, Space, int, int, int]
"""As a `Footprint`: the instruction's place, the access, the space, the node, and the range."""

_ENGINES = {
    Op.LOAD: Engine.DMA_IN,
    Op.STORE: Engine.DMA_OUT,
    Op.SEND: Engine.DMA_OUT,
    Op.MATMUL: Engine.TENSOR,
    Op.VECTOR: Engine.VECTOR,
    Op.PROGRAM: Engine.VECTOR,
}
_EXACT_SPANS = 8
_BEFORE = -1
"""Stands for a queue that wrote everything before the block began."""


@dataclass
class Section:
    """The instructions of one block, and the uses of memory that tie it to the blocks around it."""

    instructions: list[Instruction]
    entries: list[Use]
    exits: list[Use]


def dependencies(instructions: Iterable[Instruction], compilation: Compilation) -> Iterator[Section]:
    config, remaining = compilation.machine.config, iter(instructions)
    while some := list(islice(remaining, block_size(config))):
        analysis = _Analysis(config)
        for instruction in some:
            analysis.add(instruction)
        yield Section(some, *analysis.boundary())


def queue_of(instruction: Instruction) -> int:
    if instruction.op is Op.FILL:
        engine = Engine.DMA_IN if instruction.writes[0].space is SRAM else Engine.DMA_OUT
    else:
        engine = _ENGINES[instruction.op]
    return queue_index(instruction.node, engine)


class _Analysis:
    """SRAM and the hub's copies go by ranges of addresses. Tensors go by views, as their rows interleave."""

    def __init__(self, config: Config) -> None:
        self._hub = config.tiles
        self._srams: defaultdict[int, Hazards] = defaultdict(lambda: Hazards({_BEFORE: 0}))
        self._tensors: defaultdict[tuple[Space, Access], list[tuple[View, int, int]]] = defaultdict(list)
        self._entries: dict[tuple[int, Access, int, int, int], int] = {}
        self._known: defaultdict[int, Marks] = defaultdict(dict)
        """By queue."""
        self._proves: list[Marks] = []
        """By instruction: what is complete once it is."""
        self._last: Marks = {}

    def add(self, instruction: Instruction) -> None:
        place, queue, node = len(self._proves), queue_of(instruction), instruction.node
        needs: Marks = {}
        for view in instruction.reads:
            self._use(view, Access.READ, [node], queue, needs)
        known = self._known[queue]
        # A queue keeps its own order by itself, except that an overlapping command reads early.
        if needs.get(queue, -1) > known.get(queue, -1):
            instruction.overlap, known[queue] = False, self._last[queue]
        # Several tiles may send into the same rows at once.
        access = Access.WRITE if instruction.op is Op.SEND and node != self._hub else Access.OVERWRITE
        for view in instruction.writes:
            if view.space is not ACCUMULATORS:  # The hardware orders those.
                if instruction.ordered:
                    self._follow(view, Access.WRITE, needs)
                self._use(view, access, instruction.receivers or [node], queue, needs)

        unknown = [(q, n) for q, n in needs.items() if q != queue and n > known.get(q, -1)]
        instruction.after = [
            n for q, n in unknown if not any(m != n and self._proves[m].get(q, -1) >= n for _, m in unknown)
        ]
        latest(known, [self._proves[other] for other in instruction.after])
        self._proves.append({**known, queue: place})
        self._last[queue] = place

    def _follow(self, view: View, access: Access, needs: Marks) -> None:
        for earlier, queue, place in self._tensors.get((view.space, access), ()):
            if place > needs.get(queue, -1) and may_overlap(view, earlier):
                needs[queue] = place

    def _use(self, view: View, access: Access, nodes: Sequence[int], queue: int, needs: Marks) -> None:
        place, space = len(self._proves), view.space
        if space is not SRAM and space is not L2:
            own, other = (Access.READ, Access.WRITE) if access is Access.READ else (Access.WRITE, Access.READ)
            self._follow(view, other, needs)
            self._tensors[space, own].append((view, queue, place))
            return
        low, high = view.span()
        for node in nodes if space is SRAM else [self._hub]:
            hazards = self._srams[node]
            writers = latest({}, hazards.writers(low, high))
            if writers.pop(_BEFORE, None) is not None:
                self._entries.setdefault((queue, access, node, low, high), place)
            if access is Access.READ:
                latest(needs, [writers])
                hazards.read(low, high, queue, place)
            elif access is Access.WRITE:
                latest(needs, hazards.readers(low, high))
                hazards.write(low, high, queue, place)
            else:
                latest(needs, [writers, *hazards.readers(low, high)])
                hazards.overwrite(low, high, queue, place)

    def boundary(self) -> tuple[list[Use], list[Use]]:
        entries: list[Use] = [(place, use[1], SRAM, *use[2:]) for use, place in self._entries.items()]
        exits: list[Use] = []
        for node, hazards in self._srams.items():
            for low, high, writers, readers in hazards.segments():
                access = Access.WRITE if _BEFORE in writers else Access.OVERWRITE
                for queue, place in writers.items():
                    if queue != _BEFORE:
                        exits.append((place, access, SRAM, node, low, high))
                        access = Access.WRITE
                exits += [(place, Access.READ, SRAM, node, low, high) for place in readers.values()]
        for (space, access), uses in self._tensors.items():
            by_queue = defaultdict(list)
            for view, queue, place in uses:
                by_queue[queue].append((place, *view.span()))
            for spans in by_queue.values():
                entries += [(place, access, space, 0, low, high) for place, low, high in _thinned(spans)]
                exits += [(place, access, space, 0, low, high) for place, low, high in _thinned(spans[::-1])]
        return entries, exits


def _thinned(spans: list[tuple[int, int, int]]) -> Iterator[tuple[int, int, int]]:
    """Ever larger groups of spans as one, at the place of the first. Only the first few need be exact."""
    start = 0
    while group := spans[start : start + start // _EXACT_SPANS + 1]:
        yield group[0][0], min(span[1] for span in group), max(span[2] for span in group)
        start += len(group)
