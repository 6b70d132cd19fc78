"""`Accumulate`, against numpy's FP32 addition with small results flushed."""

import cocotb
import numpy as np

from minimaia_hw.tensor.arithmetic import ADD_LATENCY, Accumulate
from verif import corners
from verif.benches.kit import floats
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.streams import check_pipeline
from verif.golden.exact import bits_of

RESULTS = Point("A sum of finite values is zero, normal and infinite", ["zero", "normal", "infinite"])
SPECIALS = Point("A sum is flushed, and infinities give NaN", ["flushed", "invalid"])
DISTANCES = Point("Magnitudes are added and subtracted with exponents 0 to 27 apart", BOTH, range(28))
CANCELLED = Point("1 to 23 leading bits cancel", range(1, 24))
ROUNDED = Point("A sum rounds in every way", floats.ROUNDINGS)


def design(config):
    return Accumulate()


def test_accumulate(simulate):
    simulate()


def flush(bits):
    return np.where(bits & 0x7F80_0000, bits, np.uint32(0))


async def check(bench, a, b):
    a, b = flush(a), flush(b)
    with np.errstate(all="ignore"):
        expected = flush(bits_of(a.view(np.float32) + b.view(np.float32)))
    results = await check_pipeline(bench, ADD_LATENCY, expected, 0.05, a=a, b=b)
    cover(floats.values(a), floats.values(b), results)


@np.errstate(all="ignore")
def cover(a, b, results):
    classes, first, second = floats.classes(results), floats.exponents(a), floats.exponents(b)
    RESULTS.hit_each(classes[np.isfinite(a + b)])
    SPECIALS.hit_if(
        flushed=any((results == 0) & (a != -b)), invalid=any((classes == "NaN") & np.isinf(a) & np.isinf(b))
    )
    DISTANCES.hit_each(a * b < 0, abs(first - second))
    CANCELLED.hit_each(np.maximum(first, second) - floats.exponents(floats.values(results)))
    ROUNDED.hit_each(floats.roundings(floats.exact_sum(a, b), results))


@cocotb.test()
async def every_pair_of_special_values_adds_as_ieee_754_says(dut):
    await check(await start(dut), *np.reshape(np.meshgrid(*[corners.SPECIAL_BITS] * 2), (2, -1)))


@cocotb.test()
async def sums_that_cancel_overlap_or_tie_round_to_even(dut):
    bench = await start(dut)
    rng, count = bench.rng, 8000
    a, other = corners.float_bits(rng, (2, count))
    cancelling = (
        (a ^ 0x8000_0000)
        + (rng.integers(-3, 4, count) << rng.integers(23, size=count) * rng.integers(2, size=count))
    ).astype(np.uint32)
    fields = np.clip((a >> 23 & 0xFF) + rng.integers(-28, 29, count), 1, 254).astype(np.uint32)
    nearby = other & 0x807F_FFFF | fields << 23
    await check(bench, np.r_[a, a, a[:2000]], np.r_[nearby, other, cancelling[:2000]])
