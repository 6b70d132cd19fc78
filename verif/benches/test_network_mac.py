"""`Transmitter` and `Receiver`, against the GMII source and sink of cocotbext-eth."""

import logging
from itertools import pairwise

import cocotb
from amaranth import Module
from amaranth.lib import wiring
from cocotbext.eth import GmiiFrame, GmiiSink, GmiiSource

from minimaia_hw.network.mac import Receiver, Transmitter
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point
from verif.benches.kit.streams import Source
from verif.frames import PREAMBLE, bytes_of, with_fcs, words_of

SIZES = Point(
    "An intact frame of the least and the greatest size, and of each remainder", [64, 65, 66, 67, 1518]
)
DAMAGE = Point(
    "A frame is not intact for each reason",
    [
        "runt",
        "oversize",
        "endless",
        "FCS",
        "rx_er",
        "rx_er in the preamble",
        "preamble",
        "no delimiter",
        "empty",
    ],
)


class Macs(wiring.Component):
    def __init__(self):
        self._macs = Transmitter(), Receiver()
        super().__init__({name: each for mac in self._macs for name, each in mac.signature.members.items()})

    def elaborate(self, platform):
        m = Module()
        m.submodules += self._macs
        for mac in self._macs:
            for name, member in mac.signature.members.items():
                outer, inner = getattr(self, name), getattr(mac, name)
                if member.is_signature:
                    wiring.connect(m, wiring.flipped(outer), inner)
                else:
                    m.d.comb += inner.eq(outer) if member.flow == wiring.In else outer.eq(inner)
        return m


def design(config):
    return Macs()


def test_macs(simulate):
    simulate()


@cocotb.test()
async def frames_leave_back_to_back_with_preamble_and_fcs(dut):
    bench = await start(dut)
    sink, enables, counted = GmiiSink(dut.txd, None, dut.tx_en, dut.clk), [], []
    sink.log.setLevel(logging.WARNING)
    bench.each_cycle(lambda: enables.append(bench.ports.tx_en.bits()))
    bench.each_cycle(lambda: counted.append(bench.ports.counted.bits()))
    bodies = [bench.rng.bytes(size) for size in (62, 102, 1510, 106, 62)]
    Source(bench, bench.ports.i).send(word for body in bodies for word in words_of(b"??" + body))
    await bench.until(lambda: sink.count() == len(bodies), "the frames")
    for body in bodies:
        frame = sink.recv_nowait()
        assert frame.check_fcs() and frame.get_payload() == body
    edges = [at for at, (before, after) in enumerate(pairwise(enables)) if before != after]
    spans = [end - begin for begin, end in pairwise(edges)]
    assert spans[::2] == [8 + len(body) + 4 for body in bodies]
    assert spans[1::2] == [12] * 4
    assert sum(counted) == sum(len(body) + 4 for body in bodies)


async def receiver(dut, gap):
    """A source, and the list that gets the bytes and size of each intact frame, and None for each other."""
    bench = await start(dut)
    source, frames, words = GmiiSource(dut.rxd, dut.rx_er, dut.rx_dv, dut.clk), [], []
    source.log.setLevel(logging.WARNING)
    source.ifg = gap

    def watch(ports=bench.ports):
        if ports.o.valid.bits():
            words.append(ports.o.payload.get())
            assert len(words) <= 380
            if words[-1].last:
                frames.append((bytes_of(words)[2:], ports.size.bits()) if ports.intact.bits() else None)
                words.clear()

    bench.each_cycle(watch)
    return bench, source, frames


@cocotb.test()
@cocotb.parametrize(gap=[12, 1])
async def legal_frames_arrive_after_any_preamble(dut, gap):
    bench, source, frames = await receiver(dut, gap)
    bodies = [bench.rng.bytes(size - 4) for size in (*range(64, 72), 1518, 106)]
    for index, body in enumerate(bodies):
        source.send_nowait(GmiiFrame(PREAMBLE[index % 8 :] + GmiiFrame.from_payload(body).get_payload(False)))
    await bench.until(lambda: len(frames) == len(bodies), "the frames")
    for body, (data, size) in zip(bodies, frames, strict=True):
        assert (data[: len(body)], size) == (body, len(body) + 4)
        assert len(data) - len(body) == (2 - len(body)) % 4
        SIZES.hit(size)


@cocotb.test()
@cocotb.parametrize(gap=[12, 1])
async def a_damaged_frame_is_marked_and_the_next_arrives(dut, gap):
    bench, source, frames = await receiver(dut, gap)
    body = bench.rng.bytes(70)
    good = PREAMBLE + with_fcs(body)

    def with_error(at):
        return GmiiFrame(good, [int(index == at) for index in range(len(good))])

    cases = [
        ("runt", GmiiFrame(PREAMBLE + with_fcs(body[:59]))),
        ("oversize", GmiiFrame(PREAMBLE + with_fcs(bench.rng.bytes(1515)))),
        ("oversize", GmiiFrame(PREAMBLE + with_fcs(bench.rng.bytes(1514)) + b"!")),
        ("endless", GmiiFrame(PREAMBLE + with_fcs(bench.rng.bytes(2048 + 70)))),
        *(
            ("FCS", GmiiFrame(good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :]))
            for at in range(8, 82, 3)
        ),
        ("rx_er", with_error(40)),
        ("rx_er", GmiiFrame(good + b"!", [0] * len(good) + [1])),
        ("rx_er in the preamble", with_error(2)),
        ("preamble", GmiiFrame(b"\x54" + good)),
        ("no delimiter", GmiiFrame(PREAMBLE[:7])),
        ("empty", GmiiFrame(PREAMBLE)),
        *(("runt", GmiiFrame(good[:end])) for end in range(9, 20)),
    ]
    for name, bad in cases:
        source.send_nowait(bad)
        source.send_nowait(GmiiFrame(good))
        await bench.until(lambda: len(frames) == 2, name)
        assert frames == [None, (body, 74)], name
        frames.clear()
        DAMAGE.hit(name)
