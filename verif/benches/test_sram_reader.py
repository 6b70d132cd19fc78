"""`Reader`: bytes at any address from a port of whole words."""

import cocotb
import numpy as np
import pytest

from minimaia_hw.sram.reader import Reader
from verif.benches.kit import pieces
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.memories import ReadMemory, to_int
from verif.benches.kit.streams import Sink, Source

SPACE = 1 << 16

SHAPES = Point("A piece of every size is read at every offset in a word", pieces.sizes, pieces.offsets)
JOINS = Point("A piece does and does not follow the last one, and cross into another word", BOTH, BOTH)
STALLS = Point("Each of the reader's streams stalls", ["pieces", "requests", "data"])


def design(config, looks_ahead):
    return Reader(address_bits=16, word_bytes=config.word_bytes, tag=16, looks_ahead=looks_ahead)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
@pytest.mark.parametrize("looks_ahead", [False, True], ids=["plain", "ahead"])
def test_sram_reader(simulate, preset, looks_ahead):
    simulate(preset, looks_ahead=looks_ahead)


async def read(bench, runs, idle=0.0, backpressure=0.0, latency=0, limit=100_000):
    data = bench.rng.integers(256, size=SPACE, dtype=np.uint8)
    memory = ReadMemory(bench, bench.ports.port, data, idle, latency)
    asked = [
        {"address": address, "size": size, "follows": index > 0}
        for run in runs
        for index, (address, size) in enumerate(run)
    ]

    def taken(piece):
        offset = piece["address"] % bench.config.word_bytes
        SHAPES.hit(piece["size"], offset)
        JOINS.hit(piece["follows"], offset + piece["size"] > bench.config.word_bytes)

    source, sink = Source(bench, bench.ports.i, idle, on_beat=taken), Sink(bench, bench.ports.o, backpressure)
    source.send(piece | {"tag": tag} for tag, piece in enumerate(asked))
    beats = await sink.receive(len(asked), limit)
    STALLS.hit_if(pieces=source.waits, requests=memory.requests.waits, data=sink.waits)
    for tag, (piece, beat) in enumerate(zip(asked, beats, strict=True)):
        expected = to_int(data[piece["address"] :][: piece["size"]])
        assert (beat.tag, beat.data % 256 ** piece["size"]) == (tag, expected), piece
    assert memory.words == [word for run in runs for word in pieces.words_of(run, bench.config.word_bytes)]


@cocotb.test()
@cocotb.parametrize((("idle", "backpressure", "latency"), [(0.0, 0.0, 0), (0.0, 0.7, 3), (0.4, 0.2, 50)]))
async def every_size_at_every_alignment_reads_its_words_once(dut, idle, backpressure, latency):
    bench = await start(dut)
    await read(bench, list(pieces.runs(bench, SPACE)), idle, backpressure, latency)


@cocotb.test()
async def an_unaligned_run_goes_at_a_word_a_cycle(dut):
    bench = await start(dut)
    word = bench.config.word_bytes
    await read(bench, [[(3 + word * index, word) for index in range(500)]], limit=520)
