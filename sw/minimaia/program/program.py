"""A list of commands for each engine, which a device can run any number of times."""

from typing import TYPE_CHECKING

from minimaia_hw.spec.errors import ShapeError

from ..driver.queue import queue_index
from ..driver.reports import Names
from ..runtime import Launch
from ..vector import disassemble
from .listing import list_queue
from .tile import Tile

if TYPE_CHECKING:
    from ..device import Device


class Program:
    """While it runs, a program has all of SRAM and every semaphore to itself. It keeps its tensors alive."""

    def __init__(self, device: "Device") -> None:
        self.runtime = device.runtime
        self._tiles = [Tile(self.runtime, number) for number in range(device.config.tiles)]

    def tile(self, number: int) -> Tile:
        if number not in range(len(self._tiles)):
            raise ShapeError(
                f"there is no tile {number!r}: the device has {len(self._tiles)}, numbered from 0"
            )
        return self._tiles[number]

    def disassemble(self) -> str:
        """Every queue's commands, numbered as errors number them, and then the vector programs."""
        names = Names({place: name for place, (name, _) in self.compile().semaphores.items()})
        lines: list[str] = []
        for tile in self._tiles:
            for engine, entries in tile.commands.entries().items():
                lines += list_queue(tile.number, engine, dict(enumerate(entries)), names)
            for kernel, code in tile.code.items():
                lines += [f"tile {tile.number} code at {code.address:#x}:", disassemble(kernel)]
        return "\n".join(lines)

    def compile(self) -> Launch:
        return Launch(
            commands={
                queue_index(tile.number, engine): entries
                for tile in self._tiles
                for engine, entries in tile.commands.entries().items()
            },
            semaphores={
                (tile.number, semaphore.number): (semaphore.name, semaphore.initial)
                for tile in self._tiles
                for semaphore in tile.commands.semaphores
            },
            reads={storage for tile in self._tiles for storage in tile.reads},
            writes={storage for tile in self._tiles for storage in tile.writes},
        )
