"""The steps that collectives are made of. All of them pass through each tile's `dma_out` queue."""

from collections.abc import Sequence
from functools import reduce
from itertools import chain
from operator import add
from typing import TYPE_CHECKING

from minimaia_hw.spec.commands import STREAMS, Engine
from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import I32, STREAM_FORMATS

from ..base.cutting import round_up
from ..base.view import Shape, View, parse_format
from ..encoding.commands import Work
from ..kernels.operands import each_matrix, wide_matrices
from ..vector import Expr
from .buffer import Buffer
from .commands import Links, Semaphore
from .node import Node
from .tile import Tile

if TYPE_CHECKING:
    from .program import Program

Copy = tuple[Sequence[Buffer], Buffer]
"""Targets, and their source."""


class Sum:
    """Adds `terms` from left to right. With more than one command's worth, `partial` holds the sum so far."""

    def __init__(
        self, tile: Tile, output: Buffer, terms: Sequence[Buffer], partial: Buffer | None = None
    ) -> None:
        self.tile = tile
        steps, rest = [], list(terms)
        while partial and len(rest) >= STREAMS:
            steps.append([partial, *rest[: STREAMS - 1]])
            rest[: STREAMS - 1] = [partial]
        # A single column would be joined into a row with gaps, which the vector unit cannot take.
        folds = output.view.size and output.shape[-1:] != (1,)
        self._calls: list[list[View]] = []
        for buffers in (*steps, [output, *rest]):
            views = [buffer.view for buffer in buffers]
            self._calls += chain(*map(each_matrix, wide_matrices(views))) if folds else [views]

    def prepare(self) -> None:
        """After this, `queue` cannot run out of anything."""
        for _, *inputs in self._calls:
            self.tile.prepare(_total, inputs)

    def queue(self, wait: Semaphore, signal: Semaphore) -> None:
        self.tile.sync("vector", wait=wait)
        for views in self._calls:
            self.tile.vector(_total, *(Buffer(self.tile, view) for view in views))
        self.tile.sync("vector", signal=signal)


class Round:
    """Copies between nodes, checked and not yet queued."""

    def __init__(self, copies: Sequence[Copy]) -> None:
        self.sends: dict[Node, list[Work]] = {}
        self.local: dict[Node, Sum] = {}
        for targets, source in copies:
            node = source.owner
            targets = [target for target in targets if (target.owner, target.view) != (node, source.view)]
            # A tile's input link is what limits a collective, so its own part stays off that if it can.
            own = next((target for target in targets if target.owner is node), None)
            if own is not None and (copy := _vector_copy(own, source)):
                self.local[node] = copy
                targets.remove(own)
            self.sends.setdefault(node, []).extend(node.sends(targets, source))


class Exchange:
    """One program's semaphores and scratch space for collectives.

    `ready` and `done` each count all the nodes. They alternate, so no node can signal one twice before every
    tile has passed it.
    """

    def __init__(self, program: "Program") -> None:
        self._tiles, self._word = program.tiles, program.runtime.config.word_bytes
        self._ready, self._done, self._go, self._back = (
            {node: node.commands.reserved(f"collective {name}") for node in program.nodes}
            for name in ("ready", "done", "go", "back")
        )
        self._scratch: dict[Node, Buffer] = {}

    def scratch(self, tile: "Tile", parts: Sequence[tuple[Shape, str]]) -> list[Buffer]:
        """Buffers that are free again when the collective ends."""
        views, size = [], 0
        for shape, format in parts:
            views.append(View.dense(size, shape, parse_format(format)))
            size += round_up(views[-1].nbytes, self._word)
        if tile not in self._scratch or self._scratch[tile].nbytes < size:
            self._scratch[tile] = Buffer(
                tile, tile.allocate(View.dense(0, (size // I32.block_bytes,), I32), "scratch for a sum")
            )
        return [Buffer(tile, view.at(self._scratch[tile].view.address + view.address)) for view in views]

    def run(self, copies: Round, entry: dict[Node, Links] | None = None) -> None:
        """Once every tile has come here, make the copies. Each tile goes on when all of them have landed."""
        nodes = list(dict.fromkeys([*self._tiles, *copies.sends]))
        ready, done = [self._ready[node] for node in nodes], [self._done[tile] for tile in self._tiles]
        for node in nodes:
            commands, local = node.commands, copies.local.get(node)
            # The hub only listens. It sits out other collectives, and so could signal a round early.
            arrives = commands.links(None, ready if node in self._tiles else None)
            commands.add([], Engine.DMA_OUT, Links(entry[node].waits if entry else (), arrives.signals))
            if local:
                node.sync("dma_out", signal=self._go[node])
                local.queue(self._go[node], self._back[node])
            links = commands.links((self._ready[node], len(self._tiles)), done)
            commands.add(copies.sends.get(node, []), Engine.DMA_OUT, links)
            if node in self._tiles:
                node.sync("dma_out", wait=[(self._done[node], len(nodes)), *[self._back[node]] * bool(local)])

    def compute(self, local: Sum) -> None:
        tile = local.tile
        tile.sync("dma_out", signal=self._go[tile])
        local.queue(self._go[tile], self._back[tile])
        tile.sync("dma_out", wait=self._back[tile])


def _total(*terms: Expr) -> Expr:
    return reduce(add, terms)


def _vector_copy(target: Buffer, source: Buffer) -> Sum | None:
    if source.shape != target.shape:
        raise ShapeError(f"a buffer of shape {source.shape} does not fit one of {target.shape}")
    tile, views = source.owner, [_as_words(target.view), _as_words(source.view)]
    if not isinstance(tile, Tile) or target.format != source.format:
        return None
    if any(view.format not in STREAM_FORMATS or not view.has_dense_rows for view in views):
        return None
    there, here = (Buffer(tile, view) for view in views)
    return Sum(tile, there, [here])


def _as_words(view: View) -> View:
    """The same bytes as `i32` if they can be, which the vector unit passes on unchanged."""
    size = view.format.row_bytes(view.shape[-1] if view.shape else 1)
    if size % I32.block_bytes or not view.has_dense_rows:
        return view
    return View(
        view.address, (*view.shape[:-1], size // I32.block_bytes), (*view.strides[:-1], I32.block_bytes), I32
    )
