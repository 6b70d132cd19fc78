"""`Alu`, bit for bit."""

import cocotb
import numpy as np

from minimaia_hw.spec.isa import EXTREMA, Op
from minimaia_hw.vector.alu import Alu
from minimaia_hw.vector.fma import LATENCY
from minimaia_sim.golden.vector import operate
from verif import corners
from verif.benches.kit import floats
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.streams import check_pipeline

OPS = [op for op in Op if op not in (Op.FMA, Op.I2F)]
TABLE_OPS = [Op.EXP2, Op.RECIP, Op.RSQRT]
SHIFTS = [Op.SHL, Op.SHR, Op.SAR]

SEQUENCES = Point("Every operation follows every other", OPS, OPS)
VERDICTS = Point("Each comparison is true and false", [Op.LT, Op.LE, Op.EQ, Op.ILT, Op.IEQ], BOTH)
CHOICES = Point("Each minimum and maximum, and `SELECT`, choose each operand", [*EXTREMA, Op.SELECT], BOTH)
DISTANCES = Point("Each shift, by every distance", SHIFTS, range(32))
INTEGERS = Point(
    "Both conversions give 0, 1 and -1, and saturate both ways",
    [Op.F2I, Op.TRUNC],
    [0, 1, -1, 2**31 - 1, -(2**31)],
)
TABLES = Point(
    "Each table gives zero, a normal value, infinity and NaN",
    TABLE_OPS,
    ["zero", "normal", "infinite", "NaN"],
)


def design(config):
    return Alu()


def test_alu(simulate):
    simulate()


async def check(bench, cases, idle=0.0):
    """`cases` are (op, a, b, c), and are shuffled so that each operation follows every other."""
    rows = np.hstack([[np.full(len(a), op), a, b, c, operate(op, a, b, c)] for op, a, b, c in cases])
    op, a, b, c, expected = bench.rng.permutation(rows, axis=1)
    results = await check_pipeline(bench, LATENCY, expected, idle, op=op, a=a, b=b, c=c)
    SEQUENCES.hit_each(op[:-1], op[1:])
    VERDICTS.hit_each(op, results != 0)
    CHOICES.hit_each(op[a != b], (results == b)[a != b])
    DISTANCES.hit_each(op[a != 0], b[a != 0] % 32)
    INTEGERS.hit_each(op, results.astype(np.uint32).view(np.int32))
    TABLES.hit_each(op, floats.classes(results))


@cocotb.test()
async def every_operation_matches_on_corner_cases(dut):
    bench = await start(dut)
    await check(bench, [(op, *corners.vector_operands(bench.rng, op, 800)) for op in OPS], idle=0.05)


@cocotb.test()
async def special_values_are_compared_and_converted_as_specified(dut):
    specials = corners.SPECIAL_BITS
    a, b = np.reshape(np.meshgrid(specials, specials), (2, -1))
    cases = [(op, a, b, ~a) for op in (*EXTREMA, Op.LT, Op.LE, Op.EQ)]
    patterns, distances = np.uint32([0x9E37_79B9, 0x61C8_8647]).repeat(32), np.arange(64, dtype=np.uint32)
    cases += [(op, patterns, distances, patterns) for op in SHIFTS]
    await check(await start(dut), cases + [(op, specials, ~specials, specials[::-1]) for op in OPS])


@cocotb.test()
@cocotb.parametrize(op=TABLE_OPS)
async def table_operations_match_on_every_bf16_value(dut, op):
    bench = await start(dut)
    a = np.arange(1 << 16, dtype=np.uint32) << 16
    bench.ports.op.set(op)
    await check_pipeline(bench, LATENCY, operate(op, a), a=a)


@cocotb.test()
async def every_segment_of_every_table_interpolates(dut):
    """A BF16 value lands only on the start of every second segment."""
    bench = await start(dut)
    inside = (np.arange(256).repeat(4) + bench.rng.random(1024)) / 256 + 1
    a = np.r_[inside, 2 * inside].astype(np.float32).view(np.uint32)
    await check(bench, [(op, a, a, a) for op in TABLE_OPS])
