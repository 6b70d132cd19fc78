"""`FusedMultiplyAdd`, bit for bit."""

import cocotb
import numpy as np

from minimaia_hw.spec.isa import Op
from minimaia_hw.vector.fma import LATENCY, FusedMultiplyAdd
from minimaia_sim.golden.vector import operate
from verif import corners
from verif.benches.kit import floats
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.streams import check_pipeline

RESULTS = Point(
    "Finite operands give zero, subnormal, normal and infinite results, of both signs",
    floats.CLASSES[:4],
    BOTH,
)
INVALID = Point("Infinity times zero, and opposed infinities, give NaN", ["product", "sum"])
DISTANCES = Point(
    "The addend is 50 binades below the product to 27 above, with either sign", range(-50, 28), BOTH
)
CANCELLED = Point("1 to 24 leading bits cancel", range(1, 25))
ROUNDED = Point("Sums and conversions round in every way", ["sum", "conversion"], floats.ROUNDINGS)
LOW = Point("A product of the least subnormal, less an addend, rounds in every way", floats.ROUNDINGS)


def design(config):
    return FusedMultiplyAdd()


def test_fused_multiply_add(simulate):
    simulate()


async def check(bench, a, b, c, from_integer, idle=0.0):
    expected = np.where(from_integer, operate(Op.I2F, a), operate(Op.FMA, a, b, c))
    results = await check_pipeline(bench, LATENCY, expected, idle, from_integer=from_integer, a=a, b=b, c=c)
    ROUNDED.hit_each("conversion", floats.roundings(a.view(np.int32).astype(float), results)[from_integer])
    cover(*(floats.values(each[~from_integer]) for each in (a, b, c)), results[~from_integer])


@np.errstate(all="ignore")
def cover(a, b, c, results):
    product, classes = a * b, floats.classes(results)
    finite, invalid = np.isfinite(product + c), (classes == "NaN") & ~np.isnan([a, b, c]).any(axis=0)
    RESULTS.hit_each(classes[finite], results[finite] >> 31)
    INVALID.hit_each(np.where(np.isnan(product), "product", "sum")[invalid])
    DISTANCES.hit_each(floats.exponents(c) - floats.exponents(product), product * c < 0)
    CANCELLED.hit_each(floats.exponents(product) - floats.exponents(floats.values(results)))
    roundings = floats.roundings(floats.exact_sum(product, c), results)
    ROUNDED.hit_each("sum", roundings)
    LOW.hit_each(roundings[(abs(a) == 2.0**-149) & (classes == "normal") & (abs(product + c) < abs(product))])


@cocotb.test()
async def sums_that_cancel_overlap_or_tie_are_rounded_once(dut):
    bench = await start(dut)
    a, b, c = corners.fma_operands(bench.rng, 30_000)
    with np.errstate(all="ignore"):
        product = (a.view(np.float32) * b.view(np.float32)).view(np.uint32)[:2000]
    c[:2000] = product ^ np.uint32(0x8000_0000) ^ (1 << bench.rng.integers(24, size=2000)).astype(np.uint32)
    await check(bench, a, b, c, np.zeros(30_000, bool))


@cocotb.test()
async def a_product_of_few_bits_leaves_the_rounding_to_the_addends_last_bits(dut):
    """The smallest subnormals put the product so low that those bits are the first to be shifted out."""
    bench, count = await start(dut), 4000
    a = bench.rng.choice(np.uint32([1, 1, 2, 3]), count)
    exponents = bench.rng.integers(200, 255, count)
    b, c = (
        (fields << 23 | bench.rng.integers(1 << 23, size=count)).astype(np.uint32)
        for fields in (exponents, exponents - 149 - bench.rng.integers(-1, 6, count))
    )
    c |= bench.rng.choice(np.uint32([0, 1 << 31, 1 << 31]), count)
    await check(bench, a, b, c, np.zeros(count, bool))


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
