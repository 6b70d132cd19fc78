"""`Merge`."""

from itertools import pairwise

import cocotb
from amaranth.lib import data

from minimaia_hw.parts.arbiter import Merge
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.streams import Sink, Source

COUNT, PACKETS = 3, 100

ASKING = Point("Every set of inputs offers at once", *[BOTH] * COUNT)
HANDOVER = Point("A packet from each input is followed by one from each of the others", range(COUNT), [1, 2])
GAP = Point("Each input pauses within a packet while another waits", range(COUNT))


def design(config):
    return Merge(data.StructLayout({"port": 2, "data": 16, "tail": 1}), COUNT)


def test_merge(simulate):
    simulate()


def watch(ports):
    unfinished = None
    while True:
        yield
        offers = [port.valid.bits() for port in ports]
        ASKING.hit(*offers)
        GAP.hit(unfinished, when=unfinished is not None and any(offers) and not offers[unfinished])
        for index, port in enumerate(ports):
            if offers[index] and port.ready.bits():
                unfinished = None if port.payload.get().tail else index


def send_packets(bench, idle, silent=None):
    bench.spawn(watch(bench.ports.i))
    sent = []
    for index, port in enumerate(bench.ports.i):
        tails = [left == 0 for n in bench.rng.integers(1, 5, PACKETS) for left in reversed(range(n))]
        sent.append([{"port": index, "data": number, "tail": tail} for number, tail in enumerate(tails)])
        sent[-1] *= index != silent
        Source(bench, port, idle).send(sent[-1])
    return sent


@cocotb.test()
@cocotb.parametrize(idle=[0.0, 0.6], backpressure=[0.0, 0.6])
async def packets_come_out_whole_and_in_order(dut, idle, backpressure):
    bench = await start(dut)
    sent = send_packets(bench, idle)
    beats = await Sink(bench, bench.ports.o, backpressure).receive(sum(map(len, sent)))
    assert [[beat for beat in beats if beat.port == port] for port in range(COUNT)] == sent
    for beat, following in pairwise(beats):
        assert beat.tail or following.port == beat.port


@cocotb.test()
@cocotb.parametrize(backpressure=[0.0, 0.6], silent=[None, *range(COUNT)])
async def busy_ports_take_turns_and_waste_no_cycle(dut, backpressure, silent):
    bench = await start(dut)
    total = sum(map(len, send_packets(bench, 0.0, silent)))
    beats = await Sink(bench, bench.ports.o, backpressure).receive(
        total, 100_000 if backpressure else total + 4
    )
    turns = [beat.port for beat in beats if beat.tail]
    assert turns == [port for port in range(COUNT) if port != silent] * PACKETS
    for port, following in pairwise(turns):
        HANDOVER.hit(port, (following - port) % COUNT)
