"""`VectorUnit` on Berkeley TestFloat's cases, with no golden model in between."""

import cocotb
import numpy as np

from minimaia_hw.spec.commands import Engine, Stream, Vector
from minimaia_hw.spec.formats import BF16, F32
from minimaia_hw.spec.isa import Instruction, Op, Source
from minimaia_hw.vector.unit import VectorUnit
from verif import corners
from verif.benches.kit.bench import start
from verif.benches.kit.engines import Lockstep
from verif.golden.exact import bits_of

A, B, C = (Source.STREAM + index for index in range(3))
PROGRAMS = {
    "f32_add": [Instruction(Op.MOV, a=B), Instruction(Op.FMA, a=A, b=Source.ONE, c=0, store=3)],
    "f32_mul": [Instruction(Op.MOV, a=B), Instruction(Op.FMA, a=A, b=0, neg_c=1, store=3)],
    "f32_mulAdd": [
        Instruction(Op.MOV, a=B),
        Instruction(Op.MOV, dst=1, a=C),
        Instruction(Op.FMA, a=A, b=0, c=1, store=3),
    ],
    "f32_to_bf16": [Instruction(Op.MOV, a=A, store=3)],
    "i32_to_f32": [Instruction(Op.I2F, a=A, store=3)],
}


def design(config):
    return VectorUnit(config)


def test_testfloat_cases(simulate):
    for name in PROGRAMS:
        corners.berkeley_cases(name)
    simulate("tile")


@cocotb.test()
@cocotb.parametrize(name=list(PROGRAMS))
async def every_case_gives_testfloats_result(dut, name):
    bench = await start(dut)
    unit, format = Lockstep(bench, Engine.VECTOR), BF16 if name == "f32_to_bf16" else F32
    *operands, expected = corners.berkeley_cases(name)
    # Eight rows keep every slot busy.
    cols, places = -(-len(expected) // 8), [index << 16 for index in range(1, 5)]
    for place, column in zip(places, operands, strict=False):
        unit.sram[place:][: column.nbytes] = column.view(np.uint8)
    streams = [Stream(place, 4 * cols) for place in places[:3]]
    streams.append(Stream(places[3], format.row_bytes(cols), format.code))
    await unit.load(*PROGRAMS[name])
    await unit.run([Vector(8, cols, body=len(PROGRAMS[name]), streams=tuple(streams))])

    shift = 32 - format.element_bits
    actual = unit.sram[places[3] :].view(f"<u{format.block_bytes}")[: len(expected)]
    wrong = np.flatnonzero(actual != bits_of((expected << shift).view(np.float32)) >> shift)
    assert not len(wrong), f"{[hex(column[wrong[0]]) for column in operands]} gave {actual[wrong[0]]:#x}"
