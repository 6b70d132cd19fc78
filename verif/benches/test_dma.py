"""`DmaChannel`, in both directions, in lockstep with the golden tile."""

import cocotb
import numpy as np
import pytest

from minimaia_hw.dma.channel import DmaChannel
from minimaia_hw.noc.flits import BURST_BITS
from minimaia_hw.spec.commands import DmaMode, Engine
from minimaia_hw.spec.formats import BF16, F16, F32, FORMATS
from minimaia_hw.spec.registers import Fault
from verif import commands
from verif.benches.kit.bench import start
from verif.benches.kit.engines import MEMORY_BYTES, SRAM_BYTES, Lockstep
from verif.benches.points import dma as points
from verif.rig import dma

INDICES = (0, 64, 20)
SRAM, MEMORY = range(1024, SRAM_BYTES), range(MEMORY_BYTES)
HALVES = {"memory_format": BF16.code, "sram_format": BF16.code}


def design(config, inward):
    return DmaChannel(config, inward=inward)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
@pytest.mark.parametrize("inward", [True, False], ids=["in", "out"])
def test_dma(simulate, preset, inward):
    simulate(preset, inward=inward)


def channel(bench, stall=0.0, latency=None):
    engine = Engine.DMA_IN if bench.options["inward"] else Engine.DMA_OUT
    return Lockstep(bench, engine, stall, latency, points.ended)


@cocotb.test()
@cocotb.parametrize(stall=[0.0, 0.3])
async def random_commands_of_every_mode_match(dut, stall):
    bench = await start(dut)
    unit, bodies = channel(bench, stall), []
    unit.sram[: 4 * INDICES[1]] = bench.rng.integers(INDICES[2], size=INDICES[1], dtype="<i4").view(np.uint8)
    for mode in bench.rng.permutation([*DmaMode] * 15):
        # Many short commands try more than a few long ones would.
        while True:
            body = commands.dma(bench.rng, bench.options["inward"], MEMORY, SRAM, INDICES, mode)
            if np.prod([body.length + 8] + [dim.count for dim in body.dims]) < 60 * bench.config.word_bytes:
                break
        bodies.append(body)
    await unit.run(bodies)


@cocotb.test()
async def every_mode_takes_empty_transfers_and_strides_that_go_back_stay_or_abut(dut):
    bench = await start(dut)
    unit, bodies = channel(bench, 0.1), []
    unit.sram[:12] = np.int32([2, 0, 1]).view(np.uint8)
    for mode in DmaMode:
        shapes = [(0, 1, 1, 1), (3, 0, 1, 1), (3, 1, 0, 1), (3, 1, 1, 0), (3, 3, 2, 2)]
        for (length, *counts), stride in zip([*shapes, *shapes[-1:] * 2], [12] * 5 + [0, -20], strict=True):
            dims = [(count, step, step) for count, step in zip(counts, (stride, 100, 300), strict=True)]
            if stride or mode != DmaMode.TRANSPOSE:
                bodies.append(dma(4001, 2050, length, *dims, mode=mode, value=3))
    await unit.run(bodies)


@cocotb.test()
async def short_rows_and_rows_about_a_burst_long_move_at_every_alignment(dut):
    """Each command's rows start at every offset in a word on one side, and keep one offset on the other."""
    bench = await start(dut)
    word, unit = bench.config.word_bytes, channel(bench, 0.1)
    burst, stride = (word << BURST_BITS) // 2, 16 * word
    bodies = [
        dma(4090, 2048 + offset, offset % 5 + 1, (word, stride + 1, stride), **HALVES)
        for offset in range(word)
    ]
    for length in (0, 1, burst - 1, burst, burst + 1):
        for mode in (DmaMode.COPY, DmaMode.FILL):
            rows = (word, stride + 1, stride + 3)
            bodies.append(dma(4090, 2048, length, rows, mode=mode, value=0x0403_0201 + length, **HALVES))
    await unit.run(bodies)


@cocotb.test()
async def a_fill_waits_only_for_fills_of_another_pattern(dut):
    bench = await start(dut)
    unit, taken = channel(bench), []
    for patterns in ([7] * 8, range(8)):
        began = bench.cycle
        await unit.run([dma(64 * n, 64 * n, 4, mode=DmaMode.FILL, value=x) for n, x in enumerate(patterns)])
        taken.append(bench.cycle - began)
    assert taken[0] < taken[1]


@cocotb.test()
async def a_fill_that_comes_after_a_pause_spoils_no_fill_under_way(dut):
    bench = await start(dut)
    unit = channel(bench, 0.7)
    for _ in range(6):
        await unit.run([dma(999 * n, 999 * n, 60, mode=DmaMode.FILL, value=n) for n in range(8)])


@cocotb.test()
async def blocks_about_a_square_in_size_are_transposed(dut):
    bench = await start(dut)
    unit, bodies = channel(bench, 0.1), []
    for format in (F32, BF16, F16):
        side = bench.config.word_bytes // format.block_bytes
        fields = {"memory_format": format.code, "sram_format": format.code}
        for rows in (1, side - 1, side, side + 1, 2 * side + 1):
            for cols in (1, side, side + 1, 2 * side + 1):
                bodies.append(dma(3, 1030, cols, (rows, 141, 138), mode=DmaMode.TRANSPOSE, **fields))
    await unit.run(bodies)


@cocotb.test()
@cocotb.parametrize(path=["copy", "transpose", "convert"])
async def a_transfer_longer_than_every_queue_survives_a_blocked_destination(dut, path):
    bench = await start(dut)
    unit, words = channel(bench, 0.2, latency=150), bench.config.word_bytes // 4
    fields = {"transpose": {"mode": DmaMode.TRANSPOSE}, "convert": {"memory_format": FORMATS["mx6"].code}}
    unit.writes.requests.paused = True
    running = cocotb.start_soon(
        unit.run([dma(5, 1027, 20 * words, (20, 1001, 1002), **fields.get(path, {}))])
    )
    await bench.cycles(600)
    unit.writes.requests.paused = False
    await running


@cocotb.test()
async def a_copy_hides_its_sources_latency_and_moves_a_word_a_cycle(dut):
    bench = await start(dut)
    unit = channel(bench, latency=40 if bench.options["inward"] else 4)
    await unit.run([dma(3, 1030, 1000 * bench.config.word_bytes // 4)], limit=1120)


@cocotb.test()
@cocotb.parametrize((("index", "limit"), [(10, 10), (-1, 10), (-2, 2**32 - 1)]))
async def a_bad_index_faults_before_its_row_moves(dut, index, limit):
    bench = await start(dut)
    unit, word = channel(bench, 0.3), bench.config.word_bytes
    await unit.run([dma(0, 1024, 0)] * 3)
    unit.sram[:12] = np.int32([9, index, 0]).view(np.uint8)
    body = dma(4096, 1024, 1, (3, word, word), mode=DmaMode.INDEXED, value=limit)
    cause, detail = await unit.refuse(body)
    points.FAULTS.hit(cause)
    assert (cause, detail) == (Fault.BAD_INDEX, index % 2**32)
    assert unit.writes.words == [1024 // word if bench.options["inward"] else 4096 // word + 9]
