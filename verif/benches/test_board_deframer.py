"""`Deframer` at a byte a cycle, which makes frames of the longest kind affordable."""

import cocotb
from amaranth import Module
from amaranth.lib import wiring

from minimaia_hw.boards.frames import Deframer
from minimaia_hw.boards.protocol import MAX_DATA
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point
from verif.benches.kit.serial_world import READ_MEMORY, WRITE_MEMORY, frame, request
from verif.benches.kit.streams import Sink, Source

OFFERED = Point("A write of no bytes, one and the most is offered with its data", [0, 1, MAX_DATA])
DROPPED = Point(
    "A frame with the right CRC is dropped for each wrong length, and for ending in an escape",
    ["too long", "wraps the length", "shorter", "longer", "read with data", "escape"],
)
FLIPPED = Point("A frame is dropped for one wrong bit in each of its bytes", range(20))


class Renamed(wiring.Component):
    """A top module's ports keep their names, and `byte` is a keyword of SystemVerilog."""

    def __init__(self):
        self._deframer = Deframer()
        members = dict(self._deframer.signature.members)
        members["data"] = members.pop("byte")
        super().__init__(members)

    def elaborate(self, platform):
        m = Module()
        m.submodules.deframer = deframer = self._deframer
        wiring.connect(m, wiring.flipped(self.i), deframer.i)
        wiring.connect(m, deframer.o, wiring.flipped(self.o))
        m.d.comb += [
            deframer.expired.eq(self.expired),
            deframer.index.eq(self.index),
            self.data.eq(deframer.byte),
        ]
        return m


def design(config):
    return Renamed()


def test_deframer(simulate):
    simulate()


async def set_up(dut):
    bench = await start(dut)
    line, requests = Source(bench, bench.ports.i), Sink(bench, bench.ports.o)

    async def send(data):
        line.send(data)
        await line.drain()
        await bench.cycles(3)

    return bench, send, requests


@cocotb.test()
async def a_write_is_offered_with_its_data(dut):
    bench, send, requests = await set_up(dut)
    for count in (MAX_DATA, 1, 0):
        data, requests.paused = bench.rng.bytes(count), True
        await send(frame(WRITE_MEMORY, 7, 9, count, data))
        await send(frame(WRITE_MEMORY, 8, 0, 2, b"no"))
        for index in [*range(count)[:5], *range(count)[5:-5:97], *range(count)[-5:]]:
            bench.ports.index.set(index)
            await bench.cycles(2)
            assert bench.ports.data.bits() == data[index], index
        requests.paused = False
        assert await requests.receive(1) == [
            {"operation": WRITE_MEMORY, "sequence": 7, "address": 9, "count": count}
        ]
        OFFERED.hit(count)


@cocotb.test()
async def only_an_intact_frame_of_the_right_length_is_offered(dut):
    _, send, requests = await set_up(dut)
    good = frame(WRITE_MEMORY, 1, 8, 3, b"abc")
    for name, bad in {
        "too long": frame(WRITE_MEMORY, 1, 0, MAX_DATA + 1, bytes(MAX_DATA + 1)),
        "wraps the length": frame(
            WRITE_MEMORY, 1, 0, 3, bytes(2 * MAX_DATA - 11) + request(WRITE_MEMORY, 1)[:-4]
        ),
        "shorter": frame(WRITE_MEMORY, 1, 8, 4, b"abc"),
        "longer": frame(WRITE_MEMORY, 1, 8, 2, b"abc"),
        "read with data": frame(READ_MEMORY, 1, 8, 3, b"abc"),
        "escape": good[:-1] + b"}~",
    }.items():
        await send(bad)
        assert not requests.beats, name
        DROPPED.hit(name)
    for at in range(len(good)):
        await send(good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :])
        assert not requests.beats, at
        FLIPPED.hit(at)
    await send(good)
    assert len(requests.beats) == 1
