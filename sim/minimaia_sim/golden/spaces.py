"""SRAM and device memory as the engines see them: rows of bytes, checked against their limits."""

import mmap
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np

from minimaia_hw.spec.commands import MEMORY_ADDRESS_BITS, SRAM_ADDRESS_BITS
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.registers import PAGE_BYTES, Fault

from .links import MEMORY, Links

Starts = np.ndarray | range
"""The addresses of some rows, as int64. A rising `range` means the same, and is quicker to check and copy."""
Observer = Callable[["Space", np.ndarray, int, bool], None]


class CommandFault(Exception):  # noqa: N818
    """Ends the command that raises it."""

    def __init__(self, cause: Fault, detail: int = 0) -> None:
        super().__init__(f"{cause.name}, detail {detail:#x}")
        self.cause = cause
        self.detail = detail


def require(valid: object) -> None:
    if not valid:
        raise CommandFault(Fault.BAD_COMMAND)


def spaced(address: int, stride: int, count: int) -> Starts:
    if count == 1:
        return range(address, address + 1)
    return range(address, address + stride * count, stride) if stride else np.full(count, address)


def _untouched(size: int) -> np.ndarray:
    """Zeros that take host memory only once they are used. numpy's own would take it 2 MiB at a time."""
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)


def _listed(starts: Starts) -> np.ndarray:
    return np.arange(starts.start, starts.stop, starts.step) if isinstance(starts, range) else starts


def _rows(array: np.ndarray, size: int) -> np.ndarray:
    """A view whose row i is the `size` bytes from i on."""
    return np.ndarray((len(array) - size + 1, size), array.dtype, array, strides=(1, 1))


def _check_range(starts: np.ndarray, size: int, low: int, high: int, cause: Fault) -> None:
    """Fault at the first byte of the rows that lies in [low, high)."""
    hit = (starts > low - size) & (starts < high)
    if hit.any():
        raise CommandFault(cause, max(int(starts[hit.argmax()]), low))


class Space:
    """Rows are given by their start addresses, which wrap, and one size."""

    name: str
    address_bits: int
    data: np.ndarray
    observer: Observer | None = None
    """Told of each access, and whether it writes, before it happens."""

    def read(self, starts: Starts, size: int) -> np.ndarray:
        index = self._admit(starts, size, False)
        rows: np.ndarray = _rows(self.data, size)[index]
        return rows.copy() if isinstance(index, slice) else rows

    def write(self, starts: Starts, rows: np.ndarray) -> None:
        """Write uint8 `rows[len(starts), size]` in order."""
        index = self._admit(starts, rows.shape[1], True)
        _rows(self.data, rows.shape[1])[index] = rows
        self._wrote(index, rows.shape[1])

    def _admit(self, starts: Starts, size: int, writing: bool) -> np.ndarray | slice:
        """Check an access, and return the index of its rows."""
        index: np.ndarray | slice
        # numpy writes the rows of a slice in any order, so those must not overlap.
        if (
            isinstance(starts, range)
            and (starts.step >= size or len(starts) == 1)
            and starts[-1] + size <= self._sound_bytes()
        ):
            index = slice(starts.start, starts.stop, starts.step)
        else:
            index = starts = _listed(starts) & (1 << self.address_bits) - 1
            if int(starts.max()) + size > self._sound_bytes():
                self._check(starts, size)
        if self.observer:
            self.observer(self, _listed(starts), size, writing)
        return index

    def _sound_bytes(self) -> int:
        """No access faults below this address."""
        return len(self.data)

    def _check(self, starts: np.ndarray, size: int) -> None:
        raise NotImplementedError

    def _wrote(self, index: np.ndarray | slice, size: int) -> None:
        """Keep the books."""


class Sram(Space):
    address_bits = SRAM_ADDRESS_BITS

    def __init__(self, config: Config, node: int = 0) -> None:
        self.name = "L2" if node == config.tiles else f"tile {node} SRAM" if config.has_mesh else "SRAM"
        self.written = _untouched(config.node_bytes(node)).view(np.bool_)
        self.words = 0
        """Read or written, by its own node or by others."""

    @cached_property
    def data(self) -> np.ndarray:  # type: ignore[override]
        """All ones is NaN in every floating format, so a value that nothing wrote shows in the result."""
        return np.full(len(self.written), 0xFF, np.uint8)

    def first_unwritten(self, starts: np.ndarray, size: int) -> int | None:
        written = _rows(self.written, size)[starts]
        if written.all():
            return None
        row, offset = divmod(int(written.argmin()), size)
        return int(starts[row]) + offset

    def _check(self, starts: np.ndarray, size: int) -> None:
        _check_range(starts, size, len(self.data), 1 << self.address_bits, Fault.SRAM_RANGE)

    def _wrote(self, index: np.ndarray | slice, size: int) -> None:
        _rows(self.written, size)[index] = True


class Memory(Space):
    """The chip's addresses count from page `base` of the bus, and `data` lies at `memory.address`."""

    name = "memory"
    address_bits = MEMORY_ADDRESS_BITS

    def __init__(self, config: Config) -> None:
        self.data = _untouched(config.memory_bytes)
        self._address = config.memory_address
        self.place(0, (1 << self.address_bits) // PAGE_BYTES)
        self.bus_faults: list[tuple[int, int, Fault]] = []
        """(start, end, cause)"""
        self.bytes_read = 0
        self.bytes_written = 0

    def place(self, base: int, pages: int) -> None:
        self.base, self.pages = base, pages
        self._limit = min(pages * PAGE_BYTES, (1 << self.address_bits) - base * PAGE_BYTES)
        self._shift = base * PAGE_BYTES - self._address
        """From the chip's address to an index of `data`."""

    def fetch(self, address: int, size: int) -> bytes:
        """Read a command, which is no command's own access."""
        address %= 1 << self.address_bits
        if address + size > self._sound_bytes():
            self._check(np.array([address]), size)
        return self.data[address + self._shift : address + self._shift + size].tobytes()

    def _admit(self, starts: Starts, size: int, writing: bool) -> np.ndarray | slice:
        index = super()._admit(starts, size, writing)
        return index if isinstance(index, slice) else index + self._shift

    def _sound_bytes(self) -> int:
        return 0 if self.bus_faults or self._shift else min(self._limit, len(self.data))

    def _check(self, starts: np.ndarray, size: int) -> None:
        end = 1 << self.address_bits
        _check_range(starts, size, self._limit, end, Fault.MEMORY_RANGE)
        unmapped = (-end, 0, Fault.BUS_ERROR), (len(self.data), end, Fault.BUS_ERROR)
        for low, high, cause in [*self.bus_faults, *unmapped]:
            _check_range(starts, size, low - self._shift, high - self._shift, cause)


class Fabric:
    """All that a node reaches through its router."""

    def __init__(self, config: Config) -> None:
        self.memory = Memory(config)
        self.srams = [Sram(config, node) for node in range(config.nodes)]
        self.links = Links(config)
        self.word_bytes = config.word_bytes


class Far:
    """Device memory, or else the SRAM of some `nodes`, as `node` reaches it. It counts the words moved."""

    def __init__(self, fabric: Fabric, node: int, nodes: Sequence[int] = ()) -> None:
        self._fabric, self._node, self._nodes = fabric, node, nodes
        self._spaces: Sequence[Space] = [fabric.srams[other] for other in nodes] or [fabric.memory]
        self.word_bytes = fabric.word_bytes

    def fetch(self, address: int, size: int) -> bytes:
        command = self._fabric.memory.fetch(address, size)
        self.count(size // self.word_bytes, False)
        return command

    def read(self, starts: Starts, size: int) -> np.ndarray:
        rows = self._spaces[0].read(self._admit(starts, size), size)
        self.count(self._words(starts, size), False)
        return rows

    def write(self, starts: Starts, rows: np.ndarray) -> None:
        starts = self._admit(starts, rows.shape[1])
        for space in self._spaces:
            space.write(starts, rows)
        self.count(self._words(starts, rows.shape[1]), True)

    def share_words(self, starts: Starts, *, writing: bool) -> None:
        """Count once the word that each of these rows shares with the row before it."""
        self.count(len(starts) - self._words(starts, self.word_bytes), writing)

    def _admit(self, starts: Starts, size: int) -> Starts:
        if self._nodes:
            end = 1 << MEMORY_ADDRESS_BITS
            starts = _listed(starts) % end
            _check_range(starts, size, min(len(space.data) for space in self._spaces), end, Fault.SRAM_RANGE)
        return starts

    def _words(self, starts: Starts, size: int) -> int:
        word = self.word_bytes
        if isinstance(starts, range):
            return _spaced_words(starts.start % word, starts.step % word, len(starts), size, word)
        return _words(starts, size, word)

    def count(self, words: int, writing: bool) -> None:
        memory, places = self._fabric.memory, self._nodes or [MEMORY]
        if writing:
            self._fabric.links.carry(self._node, places, words)
        else:
            self._fabric.links.carry(places[0], [self._node], words)
        for node in self._nodes:
            self._fabric.srams[node].words += words
        if not self._nodes:
            memory.bytes_written += words * self.word_bytes * writing
            memory.bytes_read += words * self.word_bytes * (not writing)


def _words(starts: np.ndarray, size: int, word: int) -> int:
    return int(((starts % word + (size + word - 1)) // word).sum())


@lru_cache(maxsize=1024)
def _spaced_words(address: int, stride: int, count: int, size: int, word: int) -> int:
    return _words(address + stride * np.arange(count), size, word)
