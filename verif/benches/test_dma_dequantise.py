"""The inward `DmaChannel` converting formats."""

import cocotb
import numpy as np
import pytest

from minimaia_hw.dma.channel import DmaChannel
from minimaia_hw.spec.commands import Engine
from minimaia_hw.spec.formats import BF16, F16, F32, FORMATS
from verif.benches.kit import floats, mx
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point
from verif.benches.kit.engines import Lockstep
from verif.rig import dma

DECODED = Point(
    "Each MX format gives zeros, subnormals, normal values and NaNs, as `f32` and as `bf16`",
    mx.MX,
    ["f32", "bf16"],
    ["zero", "subnormal", "normal", "NaN"],
)
FLOATS = Point("Narrowing and widening give every class of value", ["f32", "bf16"], floats.CLASSES)
HALVES = Point(
    "`f16` gives every class of value that it can", ["f32", "bf16"], ["zero", "normal", "infinite", "NaN"]
)
ROUNDED = Point("Narrowing rounds in every way", floats.ROUNDINGS)


def design(config):
    return DmaChannel(config, inward=True)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
def test_dequantisation(simulate, preset):
    simulate(preset)


async def load(unit, raw, length, source, target):
    unit.memory[: raw.size] = raw.ravel()
    await unit.run([dma(0, 0, length, memory_format=source.code, sram_format=target.code)])
    bits = unit.sram.view(f"<u{target.block_bytes}")[:length].astype(np.uint32) << 32 - target.element_bits
    DECODED.hit_each(source.name, target.name, floats.classes(bits))
    if source == F16:
        HALVES.hit_each(target.name, floats.classes(bits))
    elif not source.is_mx:
        FLOATS.hit_each(target.name, floats.classes(bits))
    if source == F32:
        ROUNDED.hit_each(floats.roundings(floats.values(raw.view("<u4")), bits, 7))


@cocotb.test()
@cocotb.parametrize(name=mx.MX)
async def every_element_code_is_decoded_under_extreme_scales(dut, name):
    """Exactly to `f32`, and to `bf16` with its subnormals rounded."""
    bench, format = await start(dut), FORMATS[name]
    unit = Lockstep(bench, Engine.DMA_IN, 0.02)
    for target, scales in ((F32, mx.SCALES), (BF16, [0, 127, 254, 255])):
        raw = mx.every_code(bench.rng, format, scales)
        await load(unit, raw, len(raw) * format.block, format, target)


@cocotb.test()
@cocotb.parametrize(target=["f32", "bf16"])
async def every_f16_value_is_converted(dut, target):
    bench = await start(dut)
    unit, halves = Lockstep(bench, Engine.DMA_IN), bench.rng.permutation(1 << 16).astype(np.uint16)
    for some in np.array_split(halves, 9):
        await load(unit, some.view(np.uint8), len(some), F16, FORMATS[target])


@cocotb.test()
@cocotb.parametrize(narrows=[True, False])
async def floats_are_rounded_and_widened(dut, narrows):
    bench = await start(dut)
    bits = floats.narrowing_cases(bench.rng, 2001)
    raw = (bits if narrows else (bits >> 16).astype(np.uint16)).view(np.uint8)
    await load(Lockstep(bench, Engine.DMA_IN), raw, 2001, *((F32, BF16) if narrows else (BF16, F32)))
