"""`VectorUnit`, in lockstep with the golden tile."""

from dataclasses import replace
from itertools import product

import cocotb
import numpy as np
import pytest

from minimaia_hw.spec.commands import STREAMS, Engine, LoadProgram, Stream, Vector
from minimaia_hw.spec.formats import BF16, F32
from minimaia_hw.spec.isa import PROGRAM_WORDS, REGISTERS, Instruction, Op, Source
from minimaia_hw.spec.registers import Fault
from minimaia_hw.vector.unit import VectorUnit
from verif import commands
from verif.benches.kit.bench import start
from verif.benches.kit.engines import Lockstep
from verif.benches.points import vector as points

CODE, OPERANDS, RESULTS = range(1 << 14), range(1 << 14, 1 << 17), range(1 << 17, 1 << 18)


def design(config):
    return VectorUnit(config)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
def test_vector_unit(simulate, preset):
    simulate(preset)


def lockstep(bench, stall=0.0):
    return Lockstep(bench, Engine.VECTOR, stall, on_end=points.Programs().ended)


def streams(cols, source=F32, target=F32):
    return Stream(OPERANDS.start, 4 * cols, source.code), Stream(RESULTS.start + 1, 4 * cols + 3, target.code)


@cocotb.test()
@cocotb.parametrize(stall=[0.0, 0.4])
async def random_programs_match(dut, stall):
    """Each is loaded from an odd address while the last one still runs, often into the same place."""
    bench = await start(dut)
    unit, rng, bodies = lockstep(bench, stall), bench.rng, []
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
async def every_operation_and_every_operand_gives_its_result(dut):
    """The setup loads each register with a value of its own, and the last instruction is the one on trial."""
    bench = await start(dut)
    unit = lockstep(bench)
    values = bench.rng.standard_normal((2, 16), np.float32)
    unit.sram[OPERANDS.start :][: values.nbytes] = values.view(np.uint8).ravel()
    setup = [
        Instruction(Op.IADD, dst=n, a=Source.STREAM, b=Source.IMMEDIATE, immediate=n << 19)
        for n in range(REGISTERS)
    ]
    trials = [Instruction(op, a=1, b=2, c=3, neg_a=op % 2, abs_a=op % 3 == 0, neg_c=1) for op in Op]
    for source in (*range(REGISTERS), *Source):
        trials += [replace(Instruction(Op.FMA, a=4, b=5, c=6), **{name: source}) for name in "abc"]
    for trial in trials:
        trial = replace(trial, store=1, immediate=0x4049_0FDB)
        needed = sorted({trial.a, trial.b, trial.c} & {*range(REGISTERS)})
        await unit.load(*(setup[n] for n in needed), trial)
        await unit.run([Vector(2, 16, 0, len(needed), 1, scalar=0x402D_F854, streams=streams(16))])


@cocotb.test()
async def every_stream_is_read_and_written_in_every_format(dut):
    bench = await start(dut)
    unit = lockstep(bench, 0.1)
    for index in range(STREAMS):
        target, bodies = (index + 1) % STREAMS, []
        await unit.load(Instruction(Op.MOV, a=Source.STREAM + index, store=target))
        for format, single in product(commands.PLAIN, (0, 1)):
            chosen = [Stream()] * STREAMS
            chosen[index] = Stream(OPERANDS.start + 77 * len(bodies), 81, format.code, single)
            chosen[target] = Stream(RESULTS.start + 3, 83, format.code, single)
            bodies.append(Vector(2, 19, body=1, streams=tuple(chosen)))
        await unit.run(bodies)


@cocotb.test()
async def a_setup_and_a_finish_may_each_be_left_out(dut):
    bench = await start(dut)
    unit = lockstep(bench)
    await unit.load(*(Instruction(Op.MOV, a=Source.COLUMN, store=n) for n in range(3)))
    results = tuple(Stream(RESULTS.start + 200 * n, 100) for n in range(3))
    for setup, finish in product((0, 1), repeat=2):
        unit.sram[RESULTS.start :][:600] = 0xFF
        await unit.run([Vector(2, 20, 1 - setup, setup, 1, finish, streams=results)])


@cocotb.test()
async def a_row_of_any_length_is_summed_across_its_columns(dut):
    """Columns past the end write nothing, and each swizzle waits for the result just before it."""
    bench = await start(dut)
    unit = lockstep(bench)
    tree = [
        Instruction(Op.IADD, dst=n + 1, a=n, b=n, swizzle=1, immediate=n, store=1 if n == 3 else 7)
        for n in range(4)
    ]
    await unit.load(Instruction(Op.MOV), Instruction(Op.IADD, a=0, b=Source.STREAM), *tree)
    await unit.run([Vector(1 + cols % 5, cols, 0, 1, 1, 4, streams=streams(64)) for cols in range(1, 35)])


@cocotb.test()
async def any_one_bit_below_a_bf16_tie_breaks_it(dut):
    bench = await start(dut)
    unit = lockstep(bench)
    ties = np.uint32([0x3F80_8000, 0x3F81_8000, 0xFF7F_8000, 0x0000_8000])
    bits = (ties[:, None] + np.uint32([0, *(1 << n for n in range(15))])).ravel()
    unit.sram[OPERANDS.start :][: bits.nbytes] = bits.view(np.uint8)
    await unit.load(Instruction(Op.MOV, a=Source.STREAM, store=1))
    await unit.run([Vector(1, len(bits), body=1, streams=streams(len(bits), target=BF16))])


@cocotb.test()
async def a_program_may_fill_instruction_memory(dut):
    bench = await start(dut)
    unit = lockstep(bench)
    adds = [Instruction(Op.IADD, a=0, b=Source.IMMEDIATE, immediate=n * n) for n in range(PROGRAM_WORDS - 2)]
    await unit.load(Instruction(Op.MOV, a=Source.COLUMN), *adds, Instruction(Op.MOV, a=0, store=1))
    await unit.run([Vector(1, 16, 0, 1, PROGRAM_WORDS - 2, 1, streams=streams(16))])


@cocotb.test()
async def dependent_instructions_issue_in_every_cycle(dut):
    bench = await start(dut)
    unit = lockstep(bench)
    await unit.load(Instruction(Op.EXP2, a=Source.STREAM), Instruction(Op.FMA, a=0, b=0, c=0, store=1))
    issues = 2 * 16 * 128 // bench.config.vector_lanes
    await unit.run([Vector(16, 128, body=2, streams=streams(128, BF16, BF16))], limit=issues + 60)


@cocotb.test()
@cocotb.parametrize(
    bad=[Instruction(0), Instruction(max(Op) + 1), Instruction(Op.MAX, dst=3, b=3, swizzle=1)]
)
async def a_bad_instruction_faults_with_its_address(dut, bad):
    bench = await start(dut)
    unit = lockstep(bench, 0.3)
    await unit.load(Instruction(Op.MOV), Instruction(Op.MOV), bad, Instruction(Op.MOV, store=1))
    cause, detail = await unit.refuse(Vector(2, 20, body=4, streams=streams(20)))
    points.FAULTS.hit(cause)
    assert (cause, detail) == (Fault.BAD_INSTRUCTION, 2)
    assert not unit.writes.words
