"""`Pending`, around a model of a pipeline that cannot stall."""

import cocotb

from minimaia_hw.parts.buffers import Pending
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.streams import Delay, Sink, Source

ORDER = Point("Notes with and without a result leave one after the other", BOTH, BOTH)
STALLS = Point("A note waits to go in, and to come out", ["input", "output"])


def design(config):
    return Pending(12, 16, 8)


def test_pending(simulate):
    simulate()


@cocotb.test()
@cocotb.parametrize(backpressure=[0.0, 0.7], latency=[0, 30])
async def each_note_leaves_with_its_own_result(dut, backpressure, latency):
    """No result is lost however long the output stalls, and notes that expect none take none."""
    bench = await start(dut)
    expects = (bench.rng.random(600) < 0.8).tolist()
    values = bench.rng.integers(1 << 16, size=len(expects)).tolist()

    def enter(beat):
        if beat["expects"]:
            pipeline.put(values[beat["note"]])

    def defined(beat):
        return beat.note, beat.data if expects[beat.note] else None

    source = Source(bench, bench.ports.i, 0.1, on_beat=enter)
    pipeline = Delay(bench, latency, lambda value: results.send([value]))
    results = Source(bench, bench.ports.result)
    sink = Sink(bench, bench.ports.o, backpressure, defined=defined)
    source.send({"note": note, "expects": flag} for note, flag in enumerate(expects))
    for note, beat in enumerate(await sink.receive(len(expects))):
        assert beat == (note, values[note] if expects[note] else None)
        ORDER.hit(expects[beat[0] - 1], expects[beat[0]], when=note > 0)
    STALLS.hit_if(input=source.waits, output=sink.waits)
