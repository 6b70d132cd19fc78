"""Compiled commands that can be queued at any time, on tensors at any address."""

import pickle
import zlib
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from minimaia_hw.spec.config import Config

from ..base.spaces import Space

BLOCK_SIZE = 1024
_LARGEST_BLOCK = 4
"""With several tiles a block is larger, by at most this factor."""


class Encoded(NamedTuple):
    """The commands of one instruction, without waits, signals or parity."""

    queue: int
    commands: Sequence[int]
    after: Sequence[int]
    """The instructions of other queues that must complete first, by their places in the block."""
    overlap: bool
    """Whether it reads nothing that an unfinished instruction of its own queue writes."""
    space: int
    """Which of the block's spaces its far address counts from."""
    shift: int
    """The position of that address in a command."""
    source: str
    """The line that errors name, if it is not the call's."""


class Access(IntEnum):
    READ = 0
    WRITE = 1
    OVERWRITE = 2
    """A write that follows every earlier use of the range."""


class Footprint(NamedTuple):
    """A range of one of the block's spaces that an instruction uses."""

    place: int
    """The instruction's, in the block."""
    access: int
    space: int
    node: int
    """Whose SRAM, if the space is that."""
    low: int
    high: int


class Block:
    """`entries` are the uses that may conflict with earlier blocks, and `exits` those that later ones must
    follow. It is kept compressed, at about 20 bytes a command."""

    def __init__(
        self,
        spaces: Sequence[Space],
        instructions: Sequence[Encoded],
        entries: Sequence[Footprint],
        exits: Sequence[Footprint],
    ) -> None:
        self.spaces = spaces
        self._packed = zlib.compress(
            pickle.dumps([list(map(tuple, x)) for x in (instructions, entries, exits)]), 1
        )

    @property
    def nbytes(self) -> int:
        return len(self._packed)

    def unpack(self) -> list[list[Any]]:
        """Its instructions, entries and exits, as plain tuples."""
        return list(pickle.loads(zlib.decompress(self._packed)))


def block_size(config: Config) -> int:
    """The most instructions in a block."""
    return BLOCK_SIZE * min(config.tiles, _LARGEST_BLOCK)
