"""`Skid` and `Fifo`."""

import cocotb
import pytest

from minimaia_hw.parts.buffers import Fifo, Skid
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.streams import Sink, Source, fires, stalled

LEVEL = Point("Every number of beats held, from none to full", lambda b: range(b.options["depth"] + 2))
MOVES = Point("A cycle with and without a beat going in, and one coming out", BOTH, BOTH)
STALLS = Point("A beat waits at the input, and at the output", ["input", "output"])


def design(config, depth):
    return Fifo(16, depth) if depth > 1 else Skid(16)


@pytest.mark.parametrize("depth", [1, 2, 64], ids=["skid", "fifo2", "fifo64"])
def test_buffer(simulate, depth):
    simulate(depth=depth)


async def begin(dut):
    bench = await start(dut)

    def watch(i, o):
        level = 0
        while True:
            yield
            level += fires(i) - fires(o)
            LEVEL.hit(level)
            MOVES.hit(fires(i), fires(o))
            STALLS.hit_if(input=stalled(i), output=stalled(o))

    bench.spawn(watch(bench.ports.i, bench.ports.o))
    return bench


@cocotb.test()
@cocotb.parametrize(idle=[0.0, 0.5], backpressure=[0.0, 0.7])
async def every_beat_comes_out_once_and_in_order(dut, idle, backpressure):
    bench = await begin(dut)
    source, sink = Source(bench, bench.ports.i, idle), Sink(bench, bench.ports.o, backpressure)
    beats = bench.rng.integers(1 << 16, size=600).tolist()
    source.send(beats)
    assert await sink.receive(len(beats)) == beats
    await bench.cycles(200)
    assert not sink.beats


@cocotb.test()
async def it_holds_one_beat_more_than_its_depth_and_offers_the_first_unasked(dut):
    bench = await begin(dut)
    source = Source(bench, bench.ports.i)
    source.send(range(1, 101))
    await bench.cycles(110)
    assert 100 - len(source.queue) == bench.options["depth"] + 1
    assert (bench.ports.o.valid.get(), bench.ports.o.payload.get()) == (1, 1)


@cocotb.test()
async def it_passes_a_beat_a_cycle(dut):
    bench = await begin(dut)
    Source(bench, bench.ports.i).send(range(300))
    await Sink(bench, bench.ports.o).receive(300, limit=304)
