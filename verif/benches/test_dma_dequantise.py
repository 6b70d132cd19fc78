"""The inward `DmaChannel` converting formats."""

import cocotb
import numpy as np
import pytest

from minimaia_hw.dma.channel import DmaChannel
from minimaia_hw.spec.commands import Engine
from minimaia_hw.spec.formats import BF16, F32, FORMATS
from verif import corners
from verif.benches.kit import mx
from verif.benches.kit.bench import start
from verif.benches.kit.engines import Lockstep
from verif.rig import dma


def design(config):
    return DmaChannel(config, inward=True)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
def test_dequantisation(simulate, preset):
    simulate(preset)


async def load(unit, raw, length, source, target):
    unit.memory[: raw.size] = raw.ravel()
    await unit.run([dma(0, 0, length, memory_format=source.code, sram_format=target.code)])


@cocotb.test()
@cocotb.parametrize(name=mx.MX)
async def every_element_code_is_decoded_under_extreme_scales(dut, name):
    """Exactly to `f32`, and to `bf16` with its subnormals rounded."""
    bench, format = await start(dut), FORMATS[name]
    unit = Lockstep(bench, Engine.DMA_IN, 0.02)
    for target, scales in ((F32, mx.SCALES), (BF16, [0, 127, 254])):
        raw = mx.every_code(bench.rng, format, scales)
        await load(unit, raw, len(raw) * format.block, format, target)


@cocotb.test()
@cocotb.parametrize(narrows=[True, False])
async def floats_are_rounded_and_widened(dut, narrows):
    bench = await start(dut)
    raw = corners.float_bits(bench.rng, 2001).view(np.uint8)
    await load(Lockstep(bench, Engine.DMA_IN), raw, 2001, *((F32, BF16) if narrows else (BF16, F32)))
