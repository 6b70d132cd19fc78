"""`Writer`: bytes at any address through a port of whole words."""

import cocotb
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from minimaia_hw.sram.writer import Writer
from verif.benches.kit import pieces
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.memories import WriteMemory, to_int
from verif.benches.kit.streams import Source

SPACE = 1 << 14

SHAPES = Point("A piece of every size is written at every offset in a word", pieces.sizes, pieces.offsets)
SPILLS = Point("A piece does and does not end its run, and spill into another word", BOTH, BOTH)
STALLS = Point("Each of the writer's streams stalls", ["pieces", "words"])


def design(config):
    return Writer(address_bits=14, word_bytes=config.word_bytes)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
def test_sram_writer(simulate, preset):
    simulate(preset)


async def write(bench, runs, idle=0.0, backpressure=0.0, limit=100_000):
    """Each run is a command. As it ends, memory must hold its bytes and no others."""
    word = bench.config.word_bytes
    actual = bench.rng.integers(256, size=SPACE, dtype=np.uint8)
    expected, ended = actual.copy(), []
    contents = [bench.rng.integers(256, size=(len(run), word), dtype=np.uint8) for run in runs]

    def compare(request):
        run = runs[len(ended)]
        for (address, size), raw in zip(run, contents[len(ended)], strict=True):
            expected[address : address + size] = raw[:size]
        if not np.array_equal(actual, expected):
            assert_array_equal(actual, expected, f"after the pieces {run}")
        assert request.owner == len(ended) % 16
        ended.append(run)

    def taken(beat):
        size, offset = beat["note"]["size"], beat["note"]["address"] % word
        SHAPES.hit(size, offset)
        SPILLS.hit(beat["note"]["tail"], offset + size > word)

    memory = WriteMemory(bench, bench.ports.port, actual, backpressure, on_end=compare)
    source = Source(bench, bench.ports.i, idle, on_beat=taken)
    for number, (run, rows) in enumerate(zip(runs, contents, strict=True)):
        for (address, size), raw in zip(run, rows, strict=True):
            last = address == run[-1][0]
            note = {"address": address, "size": size, "owner": number % 16, "tail": last, "end": last}
            source.send([{"note": note, "data": to_int(raw)}])
    await bench.until(
        lambda: len(ended) == len(runs),
        lambda: f"the pieces {runs[len(ended)]}",
        limit,
        lambda: len(memory.words),
    )
    STALLS.hit_if(pieces=source.waits, words=memory.requests.waits)
    assert memory.words == [index for run in runs for index in pieces.words_of(run, word)]


@cocotb.test()
@cocotb.parametrize((("idle", "backpressure"), [(0.0, 0.0), (0.0, 0.6), (0.5, 0.2)]))
async def every_size_at_every_alignment_writes_its_words_once(dut, idle, backpressure):
    bench = await start(dut)
    await write(bench, list(pieces.runs(bench, SPACE)), idle, backpressure)


@cocotb.test()
async def an_unaligned_run_goes_at_a_word_a_cycle(dut):
    bench = await start(dut)
    word = bench.config.word_bytes
    await write(bench, [[(3 + word * index, word) for index in range(500)]], limit=520)
