"""`VectorUnit`, in lockstep with the golden tile."""

import cocotb
import numpy as np
import pytest

from minimaia_hw.spec.commands import Engine, LoadProgram, Stream, Vector
from minimaia_hw.spec.formats import BF16, F32
from minimaia_hw.spec.isa import PROGRAM_WORDS, Instruction, Op, Source
from minimaia_hw.spec.registers import Fault
from minimaia_hw.vector.unit import VectorUnit
from verif import commands
from verif.benches.kit.bench import start
from verif.benches.kit.engines import Lockstep

CODE, OPERANDS, RESULTS = range(1 << 14), range(1 << 14, 1 << 17), range(1 << 17, 1 << 18)


def design(config):
    return VectorUnit(config)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
def test_vector_unit(simulate, preset):
    simulate(preset)


def streams(cols, source=F32, target=F32):
    return Stream(OPERANDS.start, 4 * cols, source.code), Stream(RESULTS.start + 1, 4 * cols + 3, target.code)


@cocotb.test()
@cocotb.parametrize(stall=[0.0, 0.4])
async def random_programs_match(dut, stall):
    """Each is loaded from an odd address while the last one still runs, often into the same place."""
    bench = await start(dut)
    unit, rng, bodies = Lockstep(bench, Engine.VECTOR, stall), bench.rng, []
    for address in range(1, 25 * 131, 131):
        code, lengths = commands.vector_program(rng)
        unit.sram[address : address + len(code)] = np.frombuffer(code, np.uint8)
        place = commands.pick(rng, 0, 100, PROGRAM_WORDS - sum(lengths))
        bodies += [
            LoadProgram(address, place, sum(lengths)),
            commands.vector(rng, place, lengths, OPERANDS, RESULTS),
        ]
    await unit.run(bodies)


@cocotb.test()
async def a_row_of_any_length_is_summed_across_its_columns(dut):
    """Columns past the end write nothing, and each swizzle waits for the result just before it."""
    bench = await start(dut)
    unit = Lockstep(bench, Engine.VECTOR)
    tree = [
        Instruction(Op.IADD, dst=n + 1, a=n, b=n, swizzle=1, immediate=n, store=1 if n == 3 else 7)
        for n in range(4)
    ]
    await unit.load(Instruction(Op.MOV), Instruction(Op.IADD, a=0, b=Source.STREAM), *tree)
    await unit.run([Vector(1 + cols % 5, cols, 0, 1, 1, 4, streams=streams(64)) for cols in range(1, 35)])


@cocotb.test()
async def any_one_bit_below_a_bf16_tie_breaks_it(dut):
    bench = await start(dut)
    unit = Lockstep(bench, Engine.VECTOR)
    ties = np.uint32([0x3F80_8000, 0x3F81_8000, 0xFF7F_8000, 0x0000_8000])
    bits = (ties[:, None] + np.uint32([0, *(1 << n for n in range(15))])).ravel()
    unit.sram[OPERANDS.start :][: bits.nbytes] = bits.view(np.uint8)
    await unit.load(Instruction(Op.MOV, a=Source.STREAM, store=1))
    await unit.run([Vector(1, len(bits), body=1, streams=streams(len(bits), target=BF16))])


@cocotb.test()
async def a_program_may_fill_instruction_memory(dut):
    bench = await start(dut)
    unit = Lockstep(bench, Engine.VECTOR)
    adds = [Instruction(Op.IADD, a=0, b=Source.IMMEDIATE, immediate=n * n) for n in range(PROGRAM_WORDS - 2)]
    await unit.load(Instruction(Op.MOV, a=Source.COLUMN), *adds, Instruction(Op.MOV, a=0, store=1))
    await unit.run([Vector(1, 16, 0, 1, PROGRAM_WORDS - 2, 1, streams=streams(16))])


@cocotb.test()
async def dependent_instructions_issue_in_every_cycle(dut):
    bench = await start(dut)
    unit = Lockstep(bench, Engine.VECTOR)
    await unit.load(Instruction(Op.EXP2, a=Source.STREAM), Instruction(Op.FMA, a=0, b=0, c=0, store=1))
    issues = 2 * 16 * 128 // bench.config.vector_lanes
    await unit.run([Vector(16, 128, body=2, streams=streams(128, BF16, BF16))], limit=issues + 60)


@cocotb.test()
@cocotb.parametrize(
    bad=[Instruction(0), Instruction(max(Op) + 1), Instruction(Op.MAX, dst=3, b=3, swizzle=1)]
)
async def a_bad_instruction_faults_with_its_address(dut, bad):
    bench = await start(dut)
    unit = Lockstep(bench, Engine.VECTOR, 0.3)
    await unit.load(Instruction(Op.MOV), Instruction(Op.MOV), bad, Instruction(Op.MOV, store=1))
    assert await unit.refuse(Vector(2, 20, body=4, streams=streams(20))) == (Fault.BAD_INSTRUCTION, 2)
    assert not unit.writes.words
