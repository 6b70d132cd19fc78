"""Compiled programs, kept so that a second call with the same layouts only replays them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from ..scheduler import Block
from ..tile import Compilation, Handover, Machine, TileProgram, compile_program

KEPT_BYTES = 8 << 20
"""Of blocks. A program that is larger, at some 400,000 commands, is compiled at every call."""
_KEY_BYTES = 4096
"""About what a program's key and bookkeeping take."""


class _Compiled(NamedTuple):
    blocks: list[Block]
    handover: Handover
    nbytes: int


class Shelf(OrderedDict[Hashable, _Compiled]):
    """The programs that were used last. The chips of a pod share one."""

    nbytes = 0

    def add(self, key: Hashable, compiled: _Compiled) -> None:
        if self.setdefault(key, compiled) is compiled:
            self.nbytes += compiled.nbytes
        while self.nbytes > KEPT_BYTES:
            self.nbytes -= self.popitem(last=False)[1].nbytes


class Library:
    def __init__(self) -> None:
        self.shelf = Shelf()
        self.restart()

    def restart(self) -> None:
        """The device is idle. What ran before has no effect on the commands from now on."""
        self._handover: Handover = ()
        self._first_handovers: dict[Hashable, Handover] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self.shelf

    def blocks(
        self, machine: Machine, kernel: Callable[..., TileProgram], arguments: tuple[Any, ...], follows: bool
    ) -> Iterator[Block]:
        """A program is right after any other, but overlaps best with the one that it was compiled after.

        So one that `follows` another, as in a model, is compiled for each handover that it meets. Any other
        is compiled for the first that it has met since the device was idle.
        """
        if len(self._first_handovers) >= KEPT_BYTES // _KEY_BYTES:
            self._first_handovers.clear()
        call = machine, kernel, arguments
        before = self._handover if follows else self._first_handovers.setdefault(call, self._handover)
        yield from self.keyed(
            (call, before), kernel.__name__, lambda: Compilation(machine, kernel(machine, *arguments), before)
        )

    def keyed(self, key: Hashable, name: str, start: Callable[[], Compilation]) -> Iterator[Block]:
        """The blocks of a program, which is not kept if its `key` is `None`."""
        if compiled := self.shelf.get(key):
            self.shelf.move_to_end(key)
            yield from compiled.blocks
            self._handover = compiled.handover
            return

        compilation, blocks, nbytes = start(), [], _KEY_BYTES
        for block in compile_program(name, compilation):
            yield block
            blocks.append(block)
            if (nbytes := nbytes + block.nbytes) > KEPT_BYTES:
                blocks.clear()
        self._handover = compilation.after
        if nbytes <= KEPT_BYTES and key is not None:
            self.shelf.add(key, _Compiled(blocks, self._handover, nbytes))
