"""What a `Vector` command does: its program, run on many rows and columns at once."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from minimaia_hw.spec.bitfields import unpack
from minimaia_hw.spec.commands import STREAMS, Stream, Vector
from minimaia_hw.spec.config import VECTOR_WIDTH
from minimaia_hw.spec.formats import BF16, BY_CODE, F32, I32
from minimaia_hw.spec.isa import OPS, PROGRAM_WORDS, REGISTERS, Instruction, Op, Source
from minimaia_hw.spec.registers import Fault

from . import codec
from .spaces import CommandFault, Sram, require
from .vector import MAGNITUDE, ONE, SIGN, Bits, operate

_CHUNK_ELEMENTS = 1 << 15
_LANES = np.arange(VECTOR_WIDTH, dtype=np.uint32)
_UNDEFINED = 0x7FC0_DEAD  # A NaN, so that a program that reads a register too early shows it.


def check(command: Vector) -> None:
    require(command.rows and command.cols and command.body)
    require(command.start + command.setup + command.body + command.finish <= PROGRAM_WORDS)
    require(all(stream.format in (F32.code, BF16.code, I32.code) for stream in command.streams))


def run(command: Vector, memory: Sequence[int], sram: Sram) -> Iterator[int]:
    """Carry out a valid command from instruction `memory`, yielding about the cycles of each piece."""
    loop = command.setup + command.body
    program = [_decode(word) for word in memory[command.start : command.start + loop + command.finish]]
    for address, instruction in enumerate(program, command.start):
        if instruction.op not in OPS or (instruction.swizzle and instruction.b == instruction.dst):
            raise CommandFault(Fault.BAD_INSTRUCTION, address)

    chunk = max(1, _CHUNK_ELEMENTS // max(command.cols, VECTOR_WIDTH))
    for first in range(0, command.rows, chunk):
        rows = _Rows(command, sram, np.arange(first, min(first + chunk, command.rows)))
        rows.run(program[: command.setup], VECTOR_WIDTH)
        rows.run(program[command.setup : loop], command.cols)
        rows.run(program[loop:], VECTOR_WIDTH)
        rows.store()
        yield len(rows.numbers) * (command.body * command.cols // 8 + len(program))


@lru_cache(maxsize=4096)
def _decode(word: int) -> Instruction:
    return unpack(Instruction, word)


@lru_cache(maxsize=4096)
def _constant(bits: int) -> Bits:
    return np.full((1, 1, 1), bits, np.uint32)


def _group(values: Bits, index: int) -> Bits:
    return values[index : index + 1] if len(values) > 1 else values


class _Rows:
    """Some rows of a command. Values broadcast to [group of 16 columns, row, column in the group]."""

    def __init__(self, command: Vector, sram: Sram, numbers: np.ndarray) -> None:
        self.command = command
        self.sram = sram
        self.numbers = numbers
        self.registers = [_constant(_UNDEFINED)] * REGISTERS
        self.loads: dict[tuple[int, int], Bits] = {}
        self.stores: list[tuple[Stream, int, Bits]] = []

    def run(self, part: list[Instruction], cols: int) -> None:
        """Run a part over `cols` columns: at once as far as it can be, and the rest group by group."""
        groups = -(-cols // VECTOR_WIDTH)
        inputs = [self._inputs(instruction, cols) for instruction in part]

        registers = self.registers.copy()
        carried = {instruction.dst for instruction in part} if groups > 1 else set()
        results: list[Bits | None] = []
        for instruction, given in zip(part, inputs, strict=True):
            reads = (instruction.a, instruction.b, instruction.c)[: OPS[Op(instruction.op)][0]]
            # A swizzle can see what an earlier group left in the columns past the end.
            if not carried.isdisjoint(reads) or (instruction.swizzle and cols != VECTOR_WIDTH):
                carried.add(instruction.dst)
                results.append(None)
            else:
                carried.discard(instruction.dst)
                registers[instruction.dst] = _execute(instruction, registers, given)
                results.append(registers[instruction.dst])

        # Only the last two groups can leave anything in a register that is not carried.
        first = 0 if any(result is None for result in results) else max(0, groups - 2)
        pieces: list[list[Bits]] = [[] for _ in part]
        for group in range(first, groups):
            live = cols - group * VECTOR_WIDTH
            for instruction, given, result, done in zip(part, inputs, results, pieces, strict=True):
                if result is None:
                    here = {code: _group(values, group) for code, values in given.items()}
                    value = _execute(instruction, self.registers, here)
                    done.append(value)
                else:
                    value = _group(result, group)
                if live < VECTOR_WIDTH:
                    value = np.where(live > _LANES, value, self.registers[instruction.dst])
                self.registers[instruction.dst] = value

        for instruction, result, done in zip(part, results, pieces, strict=True):
            if instruction.store < STREAMS:
                values = np.concatenate(np.broadcast_arrays(*done)) if result is None else result
                self.stores.append((self.command.streams[instruction.store], cols, values))

    def store(self) -> None:
        """Write the results. The hardware reads ahead, so no load may count on seeing one of them."""
        for stream, cols, values in self.stores:
            values = np.broadcast_to(values, (-(-cols // VECTOR_WIDTH), len(self.numbers), VECTOR_WIDTH))
            if stream.single:
                rows = values[0, :, :1]
            else:
                rows = values.swapaxes(0, 1).reshape(len(self.numbers), -1)[:, :cols]
            raw = codec.encode(rows.view(np.float32), BF16 if stream.format == BF16.code else F32)
            self.sram.write(stream.address + stream.stride * self.numbers, raw)

    def _inputs(self, instruction: Instruction, cols: int) -> dict[int, Bits]:
        """The operands that are not registers, by their codes."""
        inputs: dict[int, Bits] = {}
        loaded = None
        constants: dict[int, int] = {
            Source.IMMEDIATE: instruction.immediate,
            Source.SCALAR: self.command.scalar,
            Source.ONE: int(ONE),
        }
        for code in (instruction.a, instruction.b, instruction.c):
            if 0 <= code - Source.STREAM < STREAMS:
                loaded = self._load(code - Source.STREAM, cols) if loaded is None else loaded
                inputs[code] = loaded
            elif code == Source.COLUMN:
                columns = np.arange(cols + -cols % VECTOR_WIDTH, dtype=np.uint32)
                inputs[code] = columns.reshape(-1, 1, VECTOR_WIDTH)
            elif code == Source.ROW:
                inputs[code] = self.numbers.astype(np.uint32).reshape(1, -1, 1)
            elif code >= REGISTERS:
                inputs[code] = _constant(constants.get(code, 0))
        return inputs

    def _load(self, index: int, cols: int) -> Bits:
        stream = self.command.streams[index]
        count = 1 if stream.single else cols
        if (index, count) not in self.loads:
            format = BY_CODE[stream.format]
            numbers = self.numbers if stream.stride else self.numbers[:1]
            raw = self.sram.read(stream.address + stream.stride * numbers, format.row_bytes(count))
            width = 1 if stream.single else VECTOR_WIDTH
            values = np.zeros((len(numbers), count + -count % width), np.uint32)
            values[:, :count] = codec.decode(raw, format, count).view(np.uint32)
            self.loads[index, count] = values.reshape(len(numbers), -1, width).swapaxes(0, 1).copy()
        return self.loads[index, count]


def _execute(instruction: Instruction, registers: list[Bits], inputs: dict[int, Bits]) -> Bits:
    codes = (instruction.a, instruction.b, instruction.c)
    a, b, c = (registers[code] if code < REGISTERS else inputs[code] for code in codes)
    if instruction.abs_a:
        a = a & MAGNITUDE
    if instruction.neg_a:
        a = a ^ SIGN
    if instruction.neg_c:
        c = c ^ SIGN
    if instruction.swizzle and instruction.b < REGISTERS and b.shape[-1] > 1:
        b = b.take(_LANES ^ 1 << instruction.immediate % 4, axis=-1)
    return operate(Op(instruction.op), a, b, c)
