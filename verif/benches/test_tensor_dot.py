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
from verif.benches.kit.bench import start
from verif.benches.kit.memories import to_int
from verif.benches.kit.streams import check_pipeline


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
    a, b = (np.array([to_int(row) for row in (x.view("<u4") >> 16).astype("<u2")], object) for x in (a, b))
    await check_pipeline(bench, DOT_LATENCY, expected, idle, a=a.repeat(len(b)), b=np.tile(b, len(a)))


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
