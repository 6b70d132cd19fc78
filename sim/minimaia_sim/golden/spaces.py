"""SRAM and device memory as the engines see them: rows of bytes, checked against their limits."""

from collections.abc import Callable, Sequence

import numpy as np

from minimaia_hw.spec.commands import MEMORY_ADDRESS_BITS, SRAM_ADDRESS_BITS
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.registers import PAGE_BYTES, Fault

from .links import MEMORY, Links


class CommandFault(Exception):  # noqa: N818
    """Ends the command that raises it."""

    def __init__(self, cause: Fault, detail: int = 0) -> None:
        super().__init__(f"{cause.name}, detail {detail:#x}")
        self.cause = cause
        self.detail = detail


def require(valid: object) -> None:
    if not valid:
        raise CommandFault(Fault.BAD_COMMAND)


def _rows(array: np.ndarray, size: int) -> np.ndarray:
    """A view whose row i is the `size` bytes from i on."""
    return np.ndarray((len(array) - size + 1, size), array.dtype, array, strides=(1, 1))


def _check_range(starts: np.ndarray, size: int, low: int, high: int, cause: Fault) -> None:
    """Fault at the first byte of the rows that lies in [low, high)."""
    hit = (starts > low - size) & (starts < high)
    if hit.any():
        raise CommandFault(cause, max(int(starts[hit.argmax()]), low))


class Space:
    """Rows are given by their int64 start addresses, which wrap, and one size."""

    name: str
    address_bits: int

    def __init__(self, data: np.ndarray) -> None:
        self.data = data
        self.observer: Callable[[Space, np.ndarray, int, bool], None] | None = None
        """Told of each access, and whether it writes, before it happens."""

    def read(self, starts: np.ndarray, size: int) -> np.ndarray:
        starts = self._admit(starts, size, False)
        rows: np.ndarray = _rows(self.data, size)[starts]
        return rows

    def write(self, starts: np.ndarray, rows: np.ndarray) -> None:
        """Write uint8 `rows[len(starts), size]` in order."""
        starts = self._admit(starts, rows.shape[1], True)
        _rows(self.data, rows.shape[1])[starts] = rows

    def _admit(self, starts: np.ndarray, size: int, writing: bool) -> np.ndarray:
        wrapped: np.ndarray = starts & (1 << self.address_bits) - 1
        self._access(wrapped, size, writing)
        if self.observer:
            self.observer(self, wrapped, size, writing)
        return wrapped

    def _access(self, starts: np.ndarray, size: int, writing: bool) -> None:
        """Check an access and keep the books."""


class Sram(Space):
    address_bits = SRAM_ADDRESS_BITS

    def __init__(self, config: Config, node: int = 0) -> None:
        self.name = "L2" if node == config.tiles else f"tile {node} SRAM" if config.is_cluster else "SRAM"
        # All ones is NaN in every floating format, so a value that nothing wrote shows in the result.
        super().__init__(np.full(config.node_bytes(node), 0xFF, np.uint8))
        self.written = np.zeros(len(self.data), np.bool_)

    def first_unwritten(self, starts: np.ndarray, size: int) -> int | None:
        written = _rows(self.written, size)[starts]
        if written.all():
            return None
        row, offset = divmod(int(written.argmin()), size)
        return int(starts[row]) + offset

    def _access(self, starts: np.ndarray, size: int, writing: bool) -> None:
        _check_range(starts, size, len(self.data), 1 << self.address_bits, Fault.SRAM_RANGE)
        if writing:
            _rows(self.written, size)[starts] = True


class Memory(Space):
    name = "memory"
    address_bits = MEMORY_ADDRESS_BITS

    def __init__(self, config: Config) -> None:
        super().__init__(np.zeros(config.memory_bytes, np.uint8))  # The system maps pages on first use.
        self.pages = (1 << self.address_bits) // PAGE_BYTES
        self.bus_faults: list[tuple[int, int, Fault]] = []
        """(start, end, cause)"""
        self.bytes_read = 0
        self.bytes_written = 0

    def fetch(self, address: int, size: int) -> bytes:
        """Read a command, which is no command's own access."""
        address %= 1 << self.address_bits
        self._access(np.array([address]), size, False)
        return self.data[address : address + size].tobytes()

    def _access(self, starts: np.ndarray, size: int, writing: bool) -> None:
        end = 1 << self.address_bits
        limit = min(self.pages * PAGE_BYTES, end)
        if self.bus_faults or int(starts.max()) + size > min(limit, len(self.data)):
            _check_range(starts, size, limit, end, Fault.MEMORY_RANGE)
            for low, high, cause in [*self.bus_faults, (len(self.data), end, Fault.BUS_ERROR)]:
                _check_range(starts, size, low, high, cause)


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
        self._count(size // self.word_bytes, False)
        return command

    def read(self, starts: np.ndarray, size: int) -> np.ndarray:
        rows = self._spaces[0].read(self._admit(starts, size), size)
        self._count(self._words(starts, size), False)
        return rows

    def write(self, starts: np.ndarray, rows: np.ndarray) -> None:
        starts = self._admit(starts, rows.shape[1])
        for space in self._spaces:
            space.write(starts, rows)
        self._count(self._words(starts, rows.shape[1]), True)

    def share_words(self, starts: np.ndarray, *, writing: bool) -> None:
        """Count once the word that each of these rows shares with the row before it."""
        self._count(-int(np.count_nonzero(starts % self.word_bytes)), writing)

    def _admit(self, starts: np.ndarray, size: int) -> np.ndarray:
        if self._nodes:
            end = 1 << MEMORY_ADDRESS_BITS
            starts = starts % end
            _check_range(starts, size, min(len(space.data) for space in self._spaces), end, Fault.SRAM_RANGE)
        return starts

    def _words(self, starts: np.ndarray, size: int) -> int:
        word = self.word_bytes
        return int(((starts % word + (size + word - 1)) // word).sum())

    def _count(self, words: int, writing: bool) -> None:
        memory, places = self._fabric.memory, self._nodes or [MEMORY]
        if writing:
            self._fabric.links.carry(self._node, places, words)
        else:
            self._fabric.links.carry(places[0], [self._node], words)
        if not self._nodes:
            memory.bytes_written += words * self.word_bytes * writing
            memory.bytes_read += words * self.word_bytes * (not writing)
