"""The cost model: estimates of the cycles that each engine takes. Kernels choose their blocks by it."""

from math import ceil, gcd

from minimaia_hw.spec.commands import COMMAND_BYTES, AnyEngine, Body, Dma, Engine, Matmul, Vector
from minimaia_hw.spec.config import VECTOR_WIDTH
from minimaia_hw.spec.dram import DRAMS
from minimaia_hw.spec.formats import BY_CODE, F32, Format
from minimaia_hw.spec.rates import rate
from minimaia_sim.golden.activity import panel_depth

from ..base.cutting import ceil_div, round_up
from ..base.view import View
from ..tile import Machine
from ..timing import compute, latencies
from ..timing.transfers import transfer_cost
from .operands import multiplied

_PANEL_CYCLES = 2
"""About what the tensor unit's reader loses between two panels of operands."""
_CONFLICTS = 1.1
"""How much longer the tensor unit reads while DMA uses the same banks."""
_PIPELINE_CYCLES = 80
_COMMAND_CYCLES = 16
"""About what it takes to start one and to signal its end."""
_TRANSPOSE_CYCLES = 2
"""For each word."""
_TRANSPOSING_READ = 1.3
"""How much longer the hub's link is busy for a tile that transposes, since it asks for short runs."""


class CostModel:
    """An engine's cycles are one tile's. Memory and the hub's link serve all the tiles."""

    def __init__(self, machine: Machine) -> None:
        self._config, self._tiles = machine.config, machine.tiles
        self.step = compute.step_depth(self._config)
        """The depth that the array takes at once."""
        self.latency = self._config.memory_latency + _PIPELINE_CYCLES
        """What the way from memory through the tensor unit adds to a block's cycles."""
        self._bandwidth: float = min(self._config.memory_bytes_per_cycle, self._config.word_bytes)
        if dram := DRAMS.get(self._config.memory_model):
            peak = dram.channels(self._config.memory_bytes_per_cycle) * dram.bytes_per_cycle
            self._bandwidth = min(self._bandwidth, peak * (1 - dram.rfc / dram.refi))  # Less its refreshes.
            self.latency += dram.rcd_read + dram.cl + dram.access_cycles  # From a closed row.

    def rate(self, a: Format, b: Format) -> int:
        """The rows of A that the array takes in a cycle, for factors that are stored so."""
        return rate(self._config, multiplied(a), multiplied(b))

    def array(self, m: int, n: int, k: int, a: Format, b: Format) -> int:
        """For a block. Its depth is padded to whole steps."""
        return ceil_div(k, self.step) * compute.step_cycles(self._config, m, n, self.rate(a, b))

    def panel_depth(self, m: int, n: int) -> int:
        return panel_depth(self._config, m, n)

    def reader(self, m: int, n: int, k: int, a: Format, b: Format) -> int:
        """For the tensor unit to read a block's factors."""
        sides = (rows * compute.row_pieces(self._config, multiplied(x), k) for rows, x in ((m, a), (n, b)))
        return (
            compute.loading_cycles(self._config, *sides) + ceil_div(k, self.panel_depth(m, n)) * _PANEL_CYCLES
        )

    def tensor(self, m: float, n: float, k: int, a: Format, b: Format) -> float:
        """For a block of this average size, among others. Panels are read while earlier ones are summed."""
        rows, cols = ceil(m), ceil(n)
        scale = m * n / (rows * round_up(cols, self._config.tensor_cols))
        writer = m * F32.row_bytes(cols) / self._config.word_bytes
        return max(
            scale * self.array(rows, cols, k, a, b), _CONFLICTS * self.reader(rows, cols, k, a, b), writer
        )

    def memory(self, nbytes: float) -> float:
        return nbytes / self._bandwidth

    def fetching(self, commands: int) -> float:
        """For memory to give so many commands."""
        return self.memory(commands * COMMAND_BYTES)

    def epilogue(self, m: int, n: int) -> float:
        """For the vector unit to cast a block of sums."""
        return m * round_up(n, VECTOR_WIDTH) / self._config.vector_lanes + 2 * _COMMAND_CYCLES

    def link(self, matrix: View, nbytes: float, tiles: int) -> float:
        """From the hub to so many tiles, for so much of a matrix. A multicast counts once."""
        slowdown = _TRANSPOSING_READ if matrix.is_turned and tiles == 1 < self._tiles else 1
        return nbytes / self._config.word_bytes * slowdown

    def sending(self, matrix: View, nbytes: float, tiles: int) -> float:
        """For the hub's DMA to do that. A single tile reads for itself."""
        return nbytes / self._config.word_bytes * (tiles > 1) * (_TRANSPOSE_CYCLES if matrix.is_turned else 1)

    def excess(self, matrix: View, rows: int, cols: int) -> float:
        """The bytes that memory gives for each one of such a block, since it reads whole words."""
        (_, size, stride), word = _runs(matrix, rows, cols), self._config.word_bytes
        return 1 + word / size if stride % word and 0 < size < stride else 1

    def block(self, matrix: View, rows: int, cols: int) -> float:
        """For memory to give such a block."""
        count, size, stride = _runs(matrix, rows, cols)
        return count * self.row(size, stride)

    def row(self, size: int, stride: int, start: int = 0) -> float:
        """For memory to move `size` bytes of a row, from `start`. Unless rows abut, it moves whole words."""
        word = self._config.word_bytes
        # The rows' first bytes take turns at the places in a word that are so far apart.
        apart = gcd(stride, word)
        words = (size if stride == size else round_up(start % apart + size, apart) + word - apart) / word
        # The hub's requests share its link with its multicasts.
        requests = size / word / latencies.BURST_WORDS + (stride != size)
        return max(self.memory(words * word), (size / word + requests) * self._config.is_cluster)

    def loading(self, x: float, down: int, w: float, across: int) -> float:
        """For a grid of tiles to load a block of each factor, of which one takes `x` and `w` cycles.

        If only one factor is multicast, the hub gets no more of memory's time for it than each tile does.
        """
        shared, own = (w, x) if across == 1 else (x, w)
        if min(down, across) == 1 < down * across and own:
            return shared + down * across * max(shared, own)
        return down * x + across * w

    def command(self, engine: AnyEngine, body: Body | None) -> tuple[int, int]:
        """For a command's engine, and for memory, which gives the command too."""
        config, own, nbytes = self._config, 0.0, COMMAND_BYTES
        if isinstance(body, Matmul):
            own = self.tensor(body.m, body.n, body.k, BY_CODE[body.a_format], BY_CODE[body.b_format])
        elif isinstance(body, Vector):
            own = compute.vector_cost(config, body).cycles
        elif isinstance(body, Dma):
            own, far, *_ = transfer_cost(config, body, engine is Engine.DMA_IN)
            nbytes += far.units(config.word_bytes) * config.word_bytes if far and not body.node else 0
        return ceil(own) + _COMMAND_CYCLES, ceil(self.memory(nbytes))

    def peak(self, macs: int, a: Format, b: Format) -> float:
        """For so many MACs on every tile's array at once, with no padding."""
        return macs / (self._tiles * self.step * self._config.tensor_cols * self.rate(a, b))

    def hides(self, rows: int, x: Format, weights: Format) -> bool:
        """Whether multiplying so many rows by some weights takes at least as long as reading those."""
        return self.peak(rows * weights.block, x, weights) >= self.memory(weights.block_bytes)


def _runs(matrix: View, rows: int, cols: int) -> tuple[int, int, int]:
    """The contiguous runs of a block: their number, their bytes and their stride."""
    if matrix.is_turned:
        return cols, matrix.format.row_bytes(rows), matrix.strides[1]
    return rows, matrix.format.row_bytes(cols), matrix.strides[0]
