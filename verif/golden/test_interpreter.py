import numpy as np
import pytest
from numpy.testing import assert_array_equal

from minimaia_hw.spec.bitfields import pack
from minimaia_hw.spec.commands import Stream, Vector
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.formats import BF16, BY_CODE, F32
from minimaia_hw.spec.isa import Instruction, Op, Source
from minimaia_sim.golden import codec, interpreter
from minimaia_sim.golden.spaces import Sram
from minimaia_sim.golden.vector import operate

LANES = np.arange(16, dtype=np.uint32)
USED_REGISTERS = 4


def step(instruction, command, sram, registers, row, first, live):
    """One instruction on 16 columns, of which `live` exist."""

    def place(stream):
        format, count = BY_CODE[stream.format], 1 if stream.single else live
        start = stream.address + row * stream.stride + format.row_bytes(0 if stream.single else first)
        return sram[start : start + format.row_bytes(count)], BF16 if format == BF16 else F32, count

    codes = (instruction.a, instruction.b, instruction.c)
    values = {Source.IMMEDIATE: instruction.immediate, Source.SCALAR: command.scalar, Source.ONE: 0x3F80_0000}
    values |= {Source.COLUMN: first + LANES, Source.ROW: row, **dict(enumerate(registers))}
    if streams := [code for code in codes if 16 <= code < 22]:
        loaded = codec.decode(*place(command.streams[streams[0] - 16])).view(np.uint32)
        values |= dict.fromkeys(streams, np.resize(loaded, 16))
    a, b, c = (np.full(16, values.get(code, 0), np.uint32) for code in codes)
    a = (a & 0xFFFF_FFFF >> instruction.abs_a) ^ instruction.neg_a << 31
    if instruction.swizzle and instruction.b < 16:
        b = b[LANES ^ 2 ** (instruction.immediate % 4)]
    result = operate(Op(instruction.op), a, b, c ^ instruction.neg_c << 31)
    registers[instruction.dst, :live] = result[:live]
    if instruction.store < 6 and not (first and command.streams[instruction.store].single):
        raw, format, count = place(command.streams[instruction.store])
        raw[:] = codec.encode(result[:count].view(np.float32), format)


def random_instruction(rng):
    codes = [*range(USED_REGISTERS)] * 4 + [16, 17, 18] * 2 + [*range(22, 32)]
    op = rng.choice([*Op, *[Op.FMA, Op.IADD, Op.XOR] * 8])
    flags = rng.random(4) < 0.15
    fields = (op, rng.integers(USED_REGISTERS), *rng.choice(codes, 3), *flags, rng.choice([3, 4, 5, 6, 7, 7]))
    instruction = Instruction(*map(int, fields), immediate=int(rng.integers(2**32)))
    return (
        random_instruction(rng) if instruction.swizzle and instruction.b == instruction.dst else instruction
    )


@pytest.mark.parametrize("cols", [1, 15, 16, 17, 48, 75])
def test_random_programs_run_as_they_would_one_instruction_at_a_time(cols, rng):
    for _ in range(40):
        setup = [Instruction(Op.IADD, r, Source.COLUMN, Source.STREAM + r % 3) for r in range(USED_REGISTERS)]
        setup.append(random_instruction(rng))
        body, finish = ([random_instruction(rng) for _ in range(rng.integers(n, 6))] for n in (1, 0))
        streams = tuple(
            Stream(
                2001 * n, int(rng.choice([0, 333])) or 333 * (n > 2), int(rng.integers(3)), rng.random() < 0.2
            )
            for n in range(6)
        )
        command = Vector(3, cols, 0, len(setup), len(body), len(finish), 0x4049_0FDB, streams)
        sram = Sram(Config(sram_kib=32))
        sram.data[:] = rng.integers(0x30, 0x50, len(sram.data))

        expected = sram.data.copy()
        loop = [(body, first, min(16, cols - first)) for first in range(0, cols, 16)]
        for row in range(command.rows):
            registers = np.zeros((16, 16), np.uint32)
            for part, first, live in [(setup, 0, 16), *loop, (finish, 0, 16)]:
                for instruction in part:
                    step(instruction, command, expected, registers, row, first, live)

        list(interpreter.run(command, [pack(x) for x in setup + body + finish], sram))
        assert_array_equal(sram.data, expected, f"{command}\n{setup + body + finish}")
