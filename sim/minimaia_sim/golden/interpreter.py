"""What a `Vector` command does: its program, run on many rows and columns at once."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from minimaia_hw.spec.bitfields import unpack
from minimaia_hw.spec.commands import STREAMS, Stream, Vector
from minimaia_hw.spec.config import VECTOR_WIDTH
from minimaia_hw.spec.formats import BF16, BY_CODE, F32, I32
from minimaia_hw.spec.isa import OPS, PROGRAM_WORDS, REGISTERS, Instruction, Op, Source
from minimaia_hw.spec.registers import Fault

from . import codec
from .spaces import CommandFault, Sram, Starts, require, spaced
from .vector import MAGNITUDE, ONE, OPERATIONS, SIGN, Bits

_CHUNK_ELEMENTS = 1 << 15
_LANES = np.arange(VECTOR_WIDTH, dtype=np.uint32)
_SWIZZLES = [_LANES.astype(np.intp) ^ 1 << log_distance for log_distance in range(4)]
_UNDEFINED = 0x7FC0_DEAD  # A NaN, so that a program that reads a register too early shows it.


def check(command: Vector) -> None:
    require(command.rows and command.cols and command.body)
    require(command.start + command.setup + command.body + command.finish <= PROGRAM_WORDS)
    require(all(stream.format in (F32.code, BF16.code, I32.code) for stream in command.streams))


def run(command: Vector, memory: Sequence[int], sram: Sram) -> Iterator[int]:
    """Carry out a valid command from instruction `memory`, yielding about the cycles of each piece."""
    loop = command.setup + command.body
    words = memory[command.start : command.start + loop + command.finish]
    program = [_decode(word, address) for address, word in enumerate(words, command.start)]

    chunk = max(1, _CHUNK_ELEMENTS // max(command.cols, VECTOR_WIDTH))
    for first in range(0, command.rows, chunk):
        rows = _Rows(command, sram, range(first, min(first + chunk, command.rows)))
        with np.errstate(all="ignore"):
            rows.run(program[: command.setup], VECTOR_WIDTH)
            rows.run(program[command.setup : loop], command.cols)
            rows.run(program[loop:], VECTOR_WIDTH)
        rows.store()
        yield len(rows.numbers) * (command.body * command.cols // 8 + len(program))


class _Step:
    """An instruction, with what follows from it alone."""

    def __init__(self, instruction: Instruction) -> None:
        self.instruction, self.dst = instruction, instruction.dst
        self.codes = (instruction.a, instruction.b, instruction.c)
        self.reads = self.codes[: OPS[Op(instruction.op)][0]]
        self._operation = OPERATIONS[Op(instruction.op)]

    def execute(self, registers: list[Bits], inputs: Mapping[int, Bits]) -> Bits:
        instruction = self.instruction
        a, b, c = [registers[code] if code < REGISTERS else inputs[code] for code in self.codes]
        if instruction.abs_a:
            a = a & MAGNITUDE
        if instruction.neg_a:
            a = a ^ SIGN
        if instruction.neg_c:
            c = c ^ SIGN
        if instruction.swizzle and instruction.b < REGISTERS and b.shape[-1] > 1:
            b = b.take(_SWIZZLES[instruction.immediate % 4], axis=-1)
        return self._operation(*(a, b, c)[: len(self.reads)])


@lru_cache(maxsize=4096)
def _decode(word: int, address: int) -> _Step:
    instruction = unpack(Instruction, word)
    if instruction.op not in OPS or (instruction.swizzle and instruction.b == instruction.dst):
        raise CommandFault(Fault.BAD_INSTRUCTION, address)
    return _Step(instruction)


@lru_cache(maxsize=4096)
def _constant(bits: int) -> Bits:
    return np.full((1, 1, 1), bits, np.uint32)


def _group(values: Bits, index: int) -> Bits:
    return values[index : index + 1] if len(values) > 1 else values


class _Rows:
    """Some rows of a command. Values broadcast to [group of 16 columns, row, column in the group]."""

    def __init__(self, command: Vector, sram: Sram, numbers: range) -> None:
        self.command = command
        self.sram = sram
        self.numbers = numbers
        self.registers = [_constant(_UNDEFINED)] * REGISTERS
        self.loads: dict[tuple[int, int], Bits] = {}
        self.stores: list[tuple[Stream, int, Bits]] = []

    def run(self, part: list[_Step], cols: int) -> None:
        """Run a part over `cols` columns."""
        inputs = [self._inputs(step, cols) for step in part]
        results = (self._one_group if cols == VECTOR_WIDTH else self._any_groups)(part, inputs, cols)
        for step, values in zip(part, results, strict=True):
            if step.instruction.store < STREAMS:
                whole = values[0] if len(values) == 1 else np.concatenate(np.broadcast_arrays(*values))
                self.stores.append((self.command.streams[step.instruction.store], cols, whole))

    def _one_group(self, part: list[_Step], inputs: list[dict[int, Bits]], cols: int) -> list[list[Bits]]:
        results = []
        for step, given in zip(part, inputs, strict=True):
            self.registers[step.dst] = step.execute(self.registers, given)
            results.append([self.registers[step.dst]])
        return results

    def _any_groups(self, part: list[_Step], inputs: list[dict[int, Bits]], cols: int) -> list[list[Bits]]:
        """At once as far as it can be, and the rest group by group. Each result is whole, or its groups."""
        groups = -(-cols // VECTOR_WIDTH)
        registers = self.registers.copy()
        carried = {step.dst for step in part} if groups > 1 else set()
        results: list[Bits | None] = []
        for step, given in zip(part, inputs, strict=True):
            # A swizzle can see what an earlier group left in the columns past the end.
            if not carried.isdisjoint(step.reads) or step.instruction.swizzle:
                carried.add(step.dst)
                results.append(None)
            else:
                carried.discard(step.dst)
                registers[step.dst] = step.execute(registers, given)
                results.append(registers[step.dst])

        # Only the last two groups can leave anything in a register that is not carried.
        first = 0 if any(result is None for result in results) else max(0, groups - 2)
        pieces = [[] if result is None else [result] for result in results]
        work = list(zip(part, inputs, results, pieces, strict=True))
        for group in range(first, groups):
            live = cols - group * VECTOR_WIDTH
            for step, given, result, done in work:
                if result is None:
                    here = {code: _group(values, group) for code, values in given.items()}
                    value = step.execute(self.registers, here)
                    done.append(value)
                else:
                    value = _group(result, group)
                if live < VECTOR_WIDTH:
                    value = np.where(live > _LANES, value, self.registers[step.dst])
                self.registers[step.dst] = value
        return pieces

    def store(self) -> None:
        """Write the results. The hardware reads ahead, so no load may count on seeing one of them."""
        for stream, cols, values in self.stores:
            shape = (-(-cols // VECTOR_WIDTH), len(self.numbers), VECTOR_WIDTH)
            values = values if values.shape == shape else np.broadcast_to(values, shape)
            if stream.single:
                rows = values[0, :, :1]
            else:
                rows = values.swapaxes(0, 1).reshape(len(self.numbers), -1)[:, :cols]
            raw = codec.encode(rows.view(np.float32), BF16 if stream.format == BF16.code else F32)
            self.sram.write(_starts(stream, self.numbers), raw)

    def _inputs(self, step: _Step, cols: int) -> dict[int, Bits]:
        """The operands that are not registers, by their codes."""
        inputs: dict[int, Bits] = {}
        loaded = None
        for code in step.codes:
            if code < REGISTERS:
                continue
            if 0 <= code - Source.STREAM < STREAMS:
                loaded = self._load(code - Source.STREAM, cols) if loaded is None else loaded
                inputs[code] = loaded
            elif code == Source.COLUMN:
                columns = np.arange(cols + -cols % VECTOR_WIDTH, dtype=np.uint32)
                inputs[code] = columns.reshape(-1, 1, VECTOR_WIDTH)
            elif code == Source.ROW:
                inputs[code] = np.array(self.numbers, np.uint32).reshape(1, -1, 1)
            elif code == Source.SCALAR:
                inputs[code] = _constant(self.command.scalar)
            elif code == Source.IMMEDIATE:
                inputs[code] = _constant(step.instruction.immediate)
            else:
                inputs[code] = _constant(int(ONE) if code == Source.ONE else 0)
        return inputs

    def _load(self, index: int, cols: int) -> Bits:
        stream = self.command.streams[index]
        count = 1 if stream.single else cols
        if (index, count) not in self.loads:
            format = BY_CODE[stream.format]
            numbers = self.numbers if stream.stride else self.numbers[:1]
            raw = self.sram.read(_starts(stream, numbers), format.row_bytes(count))
            width = 1 if stream.single else VECTOR_WIDTH
            values = np.zeros((len(numbers), count + -count % width), np.uint32)
            values[:, :count] = codec.decode(raw, format, count).view(np.uint32)
            self.loads[index, count] = values.reshape(len(numbers), -1, width).swapaxes(0, 1).copy()
        return self.loads[index, count]


def _starts(stream: Stream, rows: range) -> Starts:
    return spaced(stream.address + stream.stride * rows.start, stream.stride, len(rows))
