"""The outward `DmaChannel` converting formats."""

import cocotb
import gfloat
import numpy as np
import pytest

from minimaia_hw.dma.channel import DmaChannel
from minimaia_hw.spec.commands import Engine
from minimaia_hw.spec.formats import BF16, F16, F32, FORMATS
from minimaia_sim.golden import codec
from verif import corners
from verif.benches.kit import floats, mx
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point
from verif.benches.kit.engines import Lockstep
from verif.golden.test_codec import OCP, oracle
from verif.rig import dma

SOURCES = ["f32", "bf16"]

SCALES = Point(
    "Each MX format, from `f32` and from `bf16`, gets the least scale, a middling one and NaN",
    mx.MX,
    SOURCES,
    ["least", "middling", "NaN"],
)
ELEMENTS = Point(
    "In each MX format an element is exact, shrinks, grows and vanishes",
    mx.MX,
    ["exact", "shrinks", "grows", "vanishes"],
)
SHORT = Point("A row of each MX format ends within a block", mx.MX, SOURCES)
FLOATS = Point("Narrowing and widening give every class of value", SOURCES, floats.CLASSES)
ROUNDED = Point("Narrowing rounds in every way", floats.ROUNDINGS)
HALVES = Point("`f32` and `bf16` become every class of `f16` value", SOURCES, floats.CLASSES)
HALVES_ROUNDED = Point(
    "Subnormal and normal `f16` values are rounded in every way", ["subnormal", "normal"], floats.ROUNDINGS
)


def design(config):
    return DmaChannel(config, inward=False)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
def test_quantisation(simulate, preset):
    simulate(preset)


async def store(unit, values, source, target):
    """The bytes that the rows of `values` become."""
    rows, length = values.shape
    raw, size = (
        (values.view(np.uint8) if source == F32 else codec.encode(values, source)),
        target.row_bytes(length),
    )
    unit.sram[: raw.size] = raw.ravel()
    dimension = (rows, size, raw.shape[1])
    await unit.run([dma(0, 0, length, dimension, memory_format=target.code, sram_format=source.code)])
    stored = unit.memory[: rows * size].reshape(rows, size)
    cover(codec.decode(raw, source, length), source, stored, target)
    return stored


def cover(values, source, stored, target):
    bits = codec.decode(stored, target, values.shape[1]).view(np.uint32)
    before, after = floats.values(values.view(np.uint32)), floats.values(bits)
    if target.is_mx:
        scales = stored[:, :: target.block_bytes]
        SCALES.hit_each(
            target.name, source.name, np.select([scales == 0, scales == 255], ["least", "NaN"], "middling")
        )
        tests = [before == 0, after == before, after == 0, abs(after) < abs(before), abs(after) > abs(before)]
        ELEMENTS.hit_each(target.name, np.select(tests, ["", "exact", "vanishes", "shrinks", "grows"], ""))
        SHORT.hit(target.name, source.name, when=values.shape[1] % target.block)
    elif target == F16:
        HALVES.hit_each(source.name, floats.classes(bits, -14))
        HALVES_ROUNDED.hit_each(floats.classes(bits, -14), floats.roundings(before, bits, 10, -14))
    else:
        FLOATS.hit_each(target.name, floats.classes(bits))
        if target == BF16:
            ROUNDED.hit_each(floats.roundings(before, bits, 7))


@cocotb.test()
@cocotb.parametrize(name=OCP)
async def ocp_blocks_are_what_gfloat_makes(dut, name):
    """With ties, saturation, values just below a power of two, and tiny blocks."""
    bench, format, info = await start(dut), FORMATS[name], oracle(name)
    blocks = corners.mx_blocks(bench.rng, format, 10 * bench.config.word_bytes, finite=True)
    stored = await store(Lockstep(bench, Engine.DMA_OUT), blocks, F32, format)
    for block, raw in zip(blocks.astype(np.float64), stored, strict=True):
        scale = gfloat.compute_scale_amax(info.etype.emax, block)
        scale_code, *codes = gfloat.encode_block(info, scale, block / scale)
        assert raw.tolist() == [scale_code, *mx.pack_codes(codes, format)], block


@cocotb.test()
@cocotb.parametrize(name=mx.MX)
async def special_and_short_blocks_match_the_golden_model_under_stalls(dut, name):
    bench, format = await start(dut), FORMATS[name]
    unit = Lockstep(bench, Engine.DMA_OUT, 0.2)
    for source in (F32, BF16):
        blocks = corners.mx_blocks(bench.rng, format, 12 if name in OCP else 60)
        blocks[-5:] = [[0], [2.0**-130], [1], [1], [1]] * np.exp2(-np.arange(format.block) * 1.4)
        blocks[-2:, bench.rng.integers(format.block)] = np.nan, -np.inf
        await store(unit, blocks.reshape(2, -1), source, format)
        await store(unit, blocks[:4, : bench.random.randrange(1, format.block)].copy(), source, format)


@cocotb.test()
@cocotb.parametrize(source=SOURCES)
async def f16_is_rounded_at_the_edges_of_every_binade(dut, source):
    """Also where one bit, of any weight, breaks a tie, and from every exponent of FP32."""
    bench = await start(dut)
    unit, powers = Lockstep(bench, Engine.DMA_OUT, 0.02), np.uint32(1) << np.arange(23, dtype=np.uint32)
    codes = np.r_[np.arange(32) << 10, 1 << np.arange(10)][:, None] + np.arange(-2, 2)
    edges = corners.f16_edges(codes[(codes >= 0) & (codes < 0x7C00)])
    two_bits = np.arange(101, 114, dtype=np.uint32)[:, None, None] << 23 | powers[12:, None] | powers
    binades = np.arange(256, dtype=np.uint32)[:, None] << 23 | np.uint32([0, 1, 0x7F_FFFF])
    bits = np.r_[edges, two_bits.ravel(), binades.ravel(), corners.SPECIAL_BITS]
    bits |= bench.rng.integers(2, size=len(bits), dtype=np.uint32) << 31
    await store(unit, bits[None].view(np.float32), FORMATS[source], F16)


@cocotb.test()
@cocotb.parametrize(narrows=[True, False])
async def floats_are_rounded_and_widened(dut, narrows):
    bench = await start(dut)
    values = floats.narrowing_cases(bench.rng, 2001).reshape(3, -1).view(np.float32)
    await store(Lockstep(bench, Engine.DMA_OUT), values, *((F32, BF16) if narrows else (BF16, F32)))
