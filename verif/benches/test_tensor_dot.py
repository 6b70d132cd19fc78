"""`DotProduct`, bit for bit."""

import cocotb
import numpy as np
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from minimaia_hw.spec.config import RUN
from minimaia_hw.tensor.arithmetic import DOT_LATENCY, DotProduct, take_apart
from minimaia_sim.golden import tensor
from verif import corners
from verif.benches.kit import floats
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point
from verif.benches.kit.memories import to_int
from verif.benches.kit.streams import check_pipeline

RESULTS = Point("Finite operands give zero, a normal value and infinity", ["zero", "normal", "infinite"])
SPECIALS = Point(
    "Each product in turn is NaN, infinite, infinity times zero, and an infinity against another",
    ["NaN", "infinite", "times zero", "opposed"],
    range(RUN),
)
LEADERS = Point("Each product in turn is the largest", range(RUN))
DISTANCES = Point("A product lies 0 to 32 binades below the largest", range(33))
CANCELLED = Point("1 to 20 leading bits cancel", range(1, 21))


class Bf16DotProduct(wiring.Component):
    """With the operands taken apart, as the array's edge does."""

    def __init__(self):
        super().__init__({"valid": In(1), "a": In(16 * RUN), "b": In(16 * RUN), "result": Out(32)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.dot = dot = DotProduct()
        a, b = take_apart(m, self.a), take_apart(m, self.b)
        m.d.comb += [dot.valid.eq(self.valid), dot.a.eq(a), dot.b.eq(b), self.result.eq(dot.result)]
        return m


def design(config):
    return Bf16DotProduct()


def test_dot_product(simulate):
    simulate()


async def check(bench, a, b, idle=0.0):
    """Every row of `a` by every row of `b`."""
    expected = tensor.matmul(a, b).view(np.uint32).ravel()
    a, b = a.repeat(len(b), axis=0).view("<u4"), np.tile(b, (len(a), 1)).view("<u4")
    x, y = (np.array([to_int(row) for row in (each >> 16).astype("<u2")], object) for each in (a, b))
    results = await check_pipeline(bench, DOT_LATENCY, expected, idle, a=x, b=y)
    cover(floats.values(a), floats.values(b), results)


@np.errstate(all="ignore")
def cover(a, b, results):
    products, classes = a * b, floats.classes(results)
    finite, exponents = np.isfinite(products).all(axis=1), floats.exponents(products)
    RESULTS.hit_each(classes[finite])
    LEADERS.hit_each(abs(products[finite]).argmax(axis=1))
    DISTANCES.hit_each(exponents.max(axis=1, keepdims=True) - exponents)
    CANCELLED.hit_each(exponents.max(axis=1) - floats.exponents(floats.values(results)))
    is_nan, alone = (classes == "NaN")[:, None], np.isnan(products).sum(axis=1, keepdims=True)
    for name, where in {
        "NaN": is_nan & (alone == 1) & np.isnan(a + b),
        "infinite": (classes == "infinite")[:, None] & np.isinf(products),
        "times zero": is_nan & (alone == 1) & np.isnan(products) & np.isinf(a + b),
        "opposed": is_nan & (alone == 0) & np.isinf(products),
    }.items():
        SPECIALS.hit_each(name, np.nonzero(where)[1])


@cocotb.test()
@cocotb.parametrize(style=corners.TENSOR_STYLES)
async def corner_cases_match_the_golden_model(dut, style):
    bench = await start(dut)
    await check(bench, *corners.tensor_operand(bench.rng, (2, 50, RUN), style), idle=0.1)


@cocotb.test()
@cocotb.parametrize(style=["spread", "tiny", "huge"])
async def products_that_cancel_leave_what_truncation_kept(dut, style):
    """All but two products cancel in pairs, so every distance of normalisation comes up."""
    bench = await start(dut)
    a, b = corners.tensor_operand(bench.rng, (2, 40, RUN), style)
    a[:, 7:14], b[:, 7:14] = a[:, :7], -b[:, :7]
    a[:, 14:] *= np.exp2(-bench.rng.integers(30, size=(len(a), 1)))
    order = bench.rng.permutation(RUN)
    await check(bench, a.take(order, axis=1), b.take(order, axis=1))


@cocotb.test()
async def the_largest_sums_fit_and_sums_just_below_the_normal_range_round_into_it(dut):
    bench = await start(dut)
    full = np.float32([[255 / 128] * RUN, [-255 / 128] * RUN])
    await check(bench, full, full)
    # 2**-126 less a quarter, a half, three quarters and the whole of the last subnormal step, and so on.
    a, b = np.zeros((24, RUN), np.float32), np.zeros((2, RUN), np.float32)
    a[:, :2], b[:, :3] = [0.5, 0.5], [[2.0**-126], [-(2.0**-126)]]
    a[:, 2] = -np.arange(len(a)) * 2.0**-25
    await check(bench, a, b)


@cocotb.test()
async def one_special_value_in_any_place_decides_the_sum(dut):
    bench, places = await start(dut), np.eye(RUN, dtype=bool)
    rows = np.float32([np.where(places, value, 1) for value in (0, np.inf, -np.inf, np.nan)]).reshape(-1, RUN)
    await check(bench, rows, rows)
