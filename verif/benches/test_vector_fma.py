"""`FusedMultiplyAdd`, bit for bit."""

import cocotb
import numpy as np

from minimaia_hw.spec.isa import Op
from minimaia_hw.vector.fma import LATENCY, FusedMultiplyAdd
from minimaia_sim.golden.vector import operate
from verif import corners
from verif.benches.kit.bench import start
from verif.benches.kit.streams import check_pipeline


def design(config):
    return FusedMultiplyAdd()


def test_fused_multiply_add(simulate):
    simulate()


async def check(bench, a, b, c, from_integer, idle=0.0):
    expected = np.where(from_integer, operate(Op.I2F, a), operate(Op.FMA, a, b, c))
    await check_pipeline(bench, LATENCY, expected, idle, from_integer=from_integer, a=a, b=b, c=c)


@cocotb.test()
async def sums_that_cancel_overlap_or_tie_are_rounded_once(dut):
    bench = await start(dut)
    await check(bench, *corners.fma_operands(bench.rng, 30_000), np.zeros(30_000, bool))


@cocotb.test()
async def triples_of_special_values_give_what_ieee_754_says(dut):
    bench = await start(dut)
    magnitudes = np.uint32(
        [0, 1, 0x007F_FFFF, 0x0080_0000, 0x3F80_0000, 0x7F7F_FFFF, 0x7F80_0000, 0x7F80_0001]
    )
    a, b, c = np.reshape(np.meshgrid(*[np.r_[magnitudes, magnitudes | 0x8000_0000]] * 3), (3, -1))
    await check(bench, a, b, c, np.zeros(len(a), bool))


@cocotb.test()
async def conversions_among_sums_ignore_the_other_operands(dut):
    bench = await start(dut)
    a, (b, c) = corners.int_bits(bench.rng, 5000), corners.float_bits(bench.rng, (2, 5000))
    await check(bench, a, b, c, bench.rng.random(5000) < 0.7, idle=0.2)
