"""`Counters`: long counts that share one adder."""

import cocotb

from minimaia_hw.control.counters import Counters
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point

WIDTHS = [9, 3, 39, *[1] * 4]

GATHERED = Point(
    "Each counter gains nothing in a turn, and the most that it can", range(len(WIDTHS)), ["none", "most"]
)


def design(config):
    return Counters(WIDTHS)


def test_counters(simulate):
    simulate()


@cocotb.test()
@cocotb.parametrize(saturated=[False, True])
async def no_event_is_lost_between_turns_and_a_reset_clears_the_totals(dut, saturated):
    bench = await start(dut)
    ports, expected, seen = bench.ports, [0] * len(WIDTHS), {}

    def watch():
        index, total = ports.index.get(), ports.total.get()
        gains = {0: "none", len(WIDTHS) * ((1 << WIDTHS[index]) - 1): "most"}
        GATHERED.hit(index, gains.get(total - seen.get(index, 0)))
        seen[index] = total

    bench.each_cycle(watch)
    for _ in range(500):
        events = [(1 << width) - 1 if saturated else bench.random.getrandbits(width) for width in WIDTHS]
        expected = [total + event for total, event in zip(expected, events, strict=True)]
        ports.events.set(events)
        await bench.cycles(1)
    ports.events.set(0)
    await bench.cycles(3 * len(WIDTHS))
    assert seen == dict(enumerate(expected))
