"""The state of one tile's engines, and what the body of each command does to it."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from minimaia_hw.spec.commands import (
    MAX_BLOCK,
    AnyEngine,
    Body,
    Dma,
    Engine,
    LoadProgram,
    Matmul,
    Send,
    Vector,
    members,
)
from minimaia_hw.spec.config import ACCUMULATOR_ROWS, SEMAPHORES, Config
from minimaia_hw.spec.formats import BY_CODE, F32, FACTOR_FORMATS
from minimaia_hw.spec.isa import INSTRUCTION_BYTES, PROGRAM_WORDS
from minimaia_hw.spec.registers import COUNT_BITS

from . import codec, dma, interpreter, tensor
from .activity import Activity, activity_of
from .nic import Nic
from .spaces import Fabric, Far, require, spaced

_CHUNK_K = 2048
_FACTOR_CODES = {format.code for format in FACTOR_FORMATS}


class Tile:
    """A tile, or the hub of a mesh."""

    def __init__(self, config: Config, fabric: Fabric, node: int = 0) -> None:
        self.config, self.fabric, self.node = config, fabric, node
        self.memory = fabric.memory
        self.sram = fabric.srams[node]
        self.accumulators = np.full((ACCUMULATOR_ROWS, config.tensor_cols), np.nan, np.float32)
        self.instructions = [0] * PROGRAM_WORDS
        self.semaphores = [0] * SEMAPHORES
        self.macs = self.macs_2x = self.macs_4x = self.vector_ops = self.commands = 0
        self.nic = Nic(config, self.sram, self._signal)
        """Only a hub's is ever used."""

    @property
    def activity(self) -> Activity:
        """The totals so far."""
        return Activity(self.macs, self.macs_2x, self.macs_4x, self.vector_ops, self.sram.words)

    def count(self, activity: Activity) -> None:
        macs, macs_2x, macs_4x, vector_ops, sram_words = activity
        self.macs += macs
        self.macs_2x += macs_2x
        self.macs_4x += macs_4x
        self.vector_ops += vector_ops
        self.sram.words += sram_words

    def check(self, engine: AnyEngine, body: Body) -> None:
        """Fault if a field is outside what the reference allows."""
        match body:
            case Dma():
                dma.check(body, engine == Engine.DMA_IN, self.config.named_nodes)
            case Matmul():
                require(1 <= body.m <= MAX_BLOCK and 1 <= body.n <= MAX_BLOCK and body.k)
                require(body.a_format in _FACTOR_CODES and body.b_format in _FACTOR_CODES)
                require(body.accumulator + -(-body.n // self.config.tensor_cols) * body.m <= ACCUMULATOR_ROWS)
            case Vector():
                interpreter.check(body)
            case LoadProgram():
                require(1 <= body.count <= PROGRAM_WORDS - body.start)
            case Send():
                self.nic.check(body)

    def run(self, engine: AnyEngine, body: Body) -> Iterator[int]:
        """Carry out a valid body piece by piece, yielding about the cycles that each piece would take."""
        match body:
            case Dma():
                far = Far(self.fabric, self.node, members(body.node))
                yield from dma.run(body, engine == Engine.DMA_IN, far, self.sram)
            case Matmul():
                yield from self._matmul(body)
            case Vector():
                yield from interpreter.run(body, self.instructions, self.sram)
            case LoadProgram():
                raw = self.sram.read(np.array([body.address]), body.count * INSTRUCTION_BYTES)
                self.instructions[body.start : body.start + body.count] = raw[0].view("<u8").tolist()
            case Send():
                self.nic.send(body)
        self.count(activity_of(self.config, engine, body, self.instructions, node=self.node))

    def _signal(self, semaphore: int) -> None:
        self.semaphores[semaphore] = (self.semaphores[semaphore] + 1) % (1 << COUNT_BITS)

    def _matmul(self, body: Matmul) -> Iterator[int]:
        m, n, cols = body.m, body.n, self.config.tensor_cols
        held = self.accumulators[body.accumulator :][: -(-n // cols) * m].reshape(-1, m, cols).swapaxes(0, 1)
        if body.first:
            held[:] = 0
        sums = held.reshape(m, -1)
        if body.first and body.preload:
            old = self.sram.read(spaced(body.s_address, body.s_stride, m), F32.row_bytes(n))
            scales = self.sram.read(spaced(body.scale_address, body.scale_stride, m), F32.row_bytes(1))
            sums[:, :n] = tensor.rescale(codec.decode(old, F32, n), codec.decode(scales, F32, 1))
        a_format, b_format = BY_CODE[body.a_format], BY_CODE[body.b_format]
        for start in range(0, body.k, _CHUNK_K):
            count = min(_CHUNK_K, body.k - start)
            a_rows = spaced(body.a_address + a_format.row_bytes(start), body.a_stride, m)
            b_rows = spaced(body.b_address + b_format.row_bytes(start), body.b_stride, n)
            a = _repeated(self.sram.read(a_rows, a_format.row_bytes(count)).tobytes(), body.a_format, count)
            b = tensor.Operand(self.sram.read(b_rows, b_format.row_bytes(count)), b_format, count)
            tensor.accumulate(a, b, sums[:, :n])
            yield max(m, 8) * n * count // 256
        held[:] = sums.reshape(held.shape)
        if body.last:
            self.sram.write(spaced(body.c_address, body.c_stride, m), codec.encode(sums[:, :n], F32))


@lru_cache(maxsize=1)
def _repeated(raw: bytes, format_code: int, k: int) -> tensor.Operand:
    """The same rows of A often meet one block of B after another."""
    format = BY_CODE[format_code]
    return tensor.Operand(np.frombuffer(raw, np.uint8).reshape(-1, format.row_bytes(k)), format, k)
