"""A list of commands for each engine, which a device can run any number of times."""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

from minimaia_hw.spec.commands import Engine
from minimaia_hw.spec.errors import ShapeError

from ..base.view import View, subscript
from ..driver.memory import Storage
from ..driver.queue import queue_index
from ..driver.reports import Names
from ..encoding import dma
from ..runtime import Launch, Runtime, Tensor
from ..vector import disassemble
from .buffer import Buffer
from .commands import Amounts, Links, totals
from .exchange import Exchange
from .listing import list_queue
from .node import Node
from .shards import places, program_of
from .tile import Tile


class _Device(Protocol):
    runtime: Runtime


class Program:
    """While it runs, a program has all of SRAM and every semaphore to itself. It keeps its tensors alive."""

    def __init__(self, device: _Device) -> None:
        self.runtime = device.runtime
        if self.runtime.chips > 1:
            raise ShapeError("a Program is for one chip: give it pod.chips[n], and not the pod")
        config = self.runtime.config
        self.tiles = tuple(Tile(self, number) for number in self.runtime.tiles())
        """Those in service."""
        self.nodes: tuple[Node, ...] = (
            *self.tiles,
            *(Node(self, n) for n in range(config.tiles, config.nodes)),
        )

    def tile(self, number: int) -> Tile:
        if number not in range(count := self.runtime.config.tiles):
            raise ShapeError(f"there is no tile {number!r}: the device has {count}, numbered from 0")
        self.runtime.check_tile(number)
        return next(tile for tile in self.tiles if tile.number == number)

    @property
    def hub(self) -> Node:
        """A cluster's L2, with its own DMA queues and semaphores."""
        if not self.runtime.config.has_mesh:
            raise ShapeError("only a device of several tiles, or one with ports, has L2 and DMA in its hub")
        return self.nodes[-1]

    def scatter(
        self,
        buffers: Sequence[Buffer],
        tensor: Tensor,
        by: str = "rows",
        *,
        wait: Amounts = None,
        signal: Amounts = None,
    ) -> None:
        """Have each tile load its part of `tensor`, cut by "rows", "columns" or "blocks" to fit its buffer.

        Each tile takes those of the waits and signals that name its own semaphores.
        """
        parts, links = (
            self._parts("scatter", tensor, buffers, by),
            self.links_by_node(wait, signal, self.tiles),
        )
        works = [dma.load(buffer.view, part) for buffer, part in zip(buffers, parts, strict=True)]
        for tile, work in zip(self.tiles, works, strict=True):
            tile.commands.add([work], Engine.DMA_IN, links[tile])
        if not self.stores(tensor.storage):
            self.tiles[0].reads.add(tensor.storage)

    def gather(
        self,
        tensor: Tensor,
        buffers: Sequence[Buffer],
        by: str = "rows",
        *,
        wait: Amounts = None,
        signal: Amounts = None,
    ) -> None:
        """Have each tile store its buffer into its part of `tensor`: the reverse of `scatter`."""
        parts, links = (
            self._parts("gather", tensor, buffers, by),
            self.links_by_node(wait, signal, self.tiles),
        )
        works = [dma.store(part, buffer.view) for buffer, part in zip(buffers, parts, strict=True)]
        for tile, work in zip(self.tiles, works, strict=True):
            tile.commands.add([work], Engine.DMA_OUT, links[tile])
        self.tiles[0].writes.add(tensor.storage)

    def disassemble(self) -> str:
        """Every queue's commands, numbered as errors number them, and then the vector programs."""
        names = Names(
            self.runtime.config,
            semaphores={place: name for place, (name, _) in self.compile().semaphores.items()},
        )
        lines: list[str] = []
        for node in self.nodes:
            for engine, entries in node.commands.entries().items():
                lines += list_queue(node.number, engine, dict(enumerate(entries)), names)
            for kernel, code in node.code.items() if isinstance(node, Tile) else ():
                lines += [f"{node.name} code at {code.address:#x}:", disassemble(kernel)]
        return "\n".join(lines)

    def check_tiles(self) -> None:
        """Raise if a tile that has a part in this has been retired since. Internal."""
        for tile in self.tiles:
            if tile.in_use:
                self.runtime.check_tile(tile.number)

    def compile(self) -> Launch:
        return Launch(
            commands={
                queue_index(node.number, engine): node.commands.entries()[engine]
                for node in self.nodes
                for engine in self.runtime.config.engines(node.number)
            },
            semaphores={
                (node.number, semaphore.number): (semaphore.name, semaphore.initial)
                for node in self.nodes
                for semaphore in node.commands.semaphores
            },
            reads={storage for node in self.nodes for storage in node.reads},
            writes={storage for node in self.nodes for storage in node.writes},
        )

    @cached_property
    def exchange(self) -> Exchange:
        return Exchange(self)

    def stores(self, storage: Storage) -> bool:
        return any(storage in node.writes for node in self.nodes)

    def links_by_node(self, wait: Amounts, signal: Amounts, nodes: Sequence[Node]) -> dict[Node, Links]:
        """For each of `nodes`, the waits and signals that name its own semaphores."""
        waits, signals = totals(wait, self), totals(signal, self)
        for semaphore in (*waits, *signals):
            if all(semaphore.owner is not node.commands for node in nodes):
                raise ShapeError(
                    f'semaphore "{semaphore.name}" belongs to the hub, which takes no part in this'
                )
        return {
            node: node.commands.links(
                *(
                    [pair for pair in each.items() if pair[0].owner is node.commands]
                    for each in (waits, signals)
                )
            )
            for node in nodes
        }

    def _parts(self, name: str, tensor: Tensor, buffers: Sequence[Buffer], by: str) -> list[View]:
        if not isinstance(tensor, Tensor) or tensor.runtime is not self.runtime:
            raise ShapeError(f"{name} takes a tensor of this device, not {tensor!r}")
        if program_of(name, buffers) is not self:
            raise ShapeError(f"the buffers of {name} belong to another program")
        if by == "blocks" and len(self.tiles) < self.runtime.config.tiles:
            raise ShapeError(
                f"{name} by blocks needs the whole mesh, and a tile is retired: go by rows or columns"
            )
        shapes, cols = [buffer.shape for buffer in buffers], self.runtime.config.mesh_cols
        return [subscript(tensor.view, place) for place in places(name, tensor.shape, shapes, by, cols)]
