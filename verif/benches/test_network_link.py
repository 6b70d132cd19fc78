"""`LinkLayer`, against frames that `cryptography` and scapy build and check."""

import zlib
from dataclasses import replace
from itertools import pairwise

import cocotb
import pytest
from amaranth import Fragment, Module
from amaranth.lib import wiring

from minimaia_hw.network.link_layer import LinkLayer
from minimaia_hw.parts.guard import Guard
from minimaia_hw.parts.logic import any_of
from minimaia_hw.spec.network import MOST_PAYLOAD, WIRE_OVERHEAD
from minimaia_hw.spec.registers import Site
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point
from verif.benches.kit.link_world import ERROR, World, illegal_frames
from verif.frames import (
    build_frame,
    key_words,
    open_frame,
    packet_bytes,
    with_fcs,
)

SEQUENCE_BITS = 7
FULL_FRAME = MOST_PAYLOAD + WIRE_OVERHEAD
LENGTHS = (0, 4, 8, 12, MOST_PAYLOAD)


def ports_of(bench):
    return range(bench.options["ports"])


PACKETS = Point("Packets of no payload, each remainder and the most, each way", ["sent", "received"], LENGTHS)
REFUSED = Point(
    "A frame is rejected for each reason",
    ["no key", "other key", "forged", "header", "size", "trailer", "length", "destination"],
)
PASSED_ON = Point("A frame is forwarded from each port to each", ports_of, ports_of)
DROPPED = Point("A frame is dropped for each reason", ["no route", "input full", "output full"])
SPENT = Point("The last nonce is used")


class Guarded(wiring.Component):
    """A link layer with its parity, any error of which raises `alarm`."""

    def __init__(self, config):
        self._link = LinkLayer(config, sequence_bits=SEQUENCE_BITS)
        super().__init__({**self._link.signature.members, "alarm": wiring.Out(1)})

    def elaborate(self, platform):
        m, link, reports = Module(), self._link, []
        m.submodules.link = Fragment.get(link, Guard(Site.NETWORK, None, reports))
        for outer, inner in zip([self.transport, *self.gmii], [link.transport, *link.gmii], strict=True):
            wiring.connect(m, wiring.flipped(outer), inner)
        m.d.comb += self.alarm.eq(any_of(report.uncorrectable for report in reports))
        return m


def design(config, ports, chips):
    return Guarded(replace(config, network_ports=ports, network_chips=chips))


@pytest.mark.parametrize(
    ("ports", "chips"),
    [(4, 64), *(pytest.param(*size, marks=pytest.mark.full) for size in [(1, 256), (6, 2048)])],
)
def test_link_layer(simulate, ports, chips):
    simulate(ports=ports, chips=chips)


async def begin(dut, **options):
    bench = await start(dut)
    world = World(bench, **options)
    await world.load_key()
    return bench, world, world.cables


@cocotb.test()
@cocotb.parametrize((("idle", "backpressure"), [(0.0, 0.0), (0.5, 0.5)]))
async def packets_cross_both_ways_on_all_ports(dut, idle, backpressure):
    bench, world, cables = await begin(dut, idle=idle, backpressure=backpressure, chip=0xFEDC)
    lengths = [*LENGTHS, *LENGTHS, *(4 * bench.random.randrange(100) for _ in range(20))]
    bench.random.shuffle(lengths)
    sent, arriving = [[] for _ in cables], [[] for _ in cables]
    for sequence, length in enumerate(lengths, 1):
        port = bench.random.choice(ports_of(bench))
        sent[port].append(build_frame(world.key, *world.send(port, length), sequence, world.generation))
        frame, packet = world.frame(length)
        cables[sequence % len(cables)].send(frame, gap=bench.random.choice([1, 12, 300]))
        arriving[sequence % len(cables)].append(packet)
    await world.settle()
    assert [cable.frames for cable in cables] == sent
    for packets in arriving:
        assert [packet for packet in world.packets if packet in packets] == packets
    assert world.counts == {"frames": 30, "received": 30} and len(world.packets) == 30
    assert world.port_bytes == [sum(map(len, frames)) for frames in sent]
    PACKETS.hit_each("sent", [open_frame(world.key, each).packet.length for c in cables for each in c.frames])
    PACKETS.hit_each("received", [len(packet) - 24 for packet in world.packets])


@cocotb.test()
async def scapy_opens_our_frames_and_we_open_its(dut):
    from scapy.layers.inet import IP, UDP, checksum
    from scapy.layers.ipsec import ESP, SecurityAssociation
    from scapy.layers.l2 import Ether

    _, world, cables = await begin(dut)
    spi = world.generation << 16 | world.chip
    peer = SecurityAssociation(ESP, spi, crypt_algo="AES-GCM", crypt_key=world.key)
    ours = packet_bytes(*world.send(0, 100))
    theirs = packet_bytes(*world.packet(40))
    esp = bytes(peer.encrypt(IP(proto=253) / theirs)[ESP])
    ethernet = Ether(dst="02:00:00:00:00:05", src="02:00:00:00:00:09")
    frame = ethernet / IP(src="10.1.0.9", dst="10.1.0.5") / UDP(sport=4500, dport=4500) / esp
    cables[0].send(with_fcs(bytes(frame)))
    await world.settle()
    assert world.packets == [theirs]

    sent = Ether(cables[0].frames[0][:-4])
    assert (sent.src, sent[IP].src, sent[UDP].dport) == ("02:00:00:00:00:05", "10.1.0.5", 4500)
    assert checksum(bytes(sent[IP])[:20]) == 0
    opened = peer.decrypt(IP(bytes(IP(proto=50) / bytes(sent[UDP].payload))))
    assert (opened.proto, bytes(opened.payload)) == (253, ours)


@cocotb.test()
async def an_illegal_frame_is_counted_and_nothing_of_it_leaves(dut):
    bench, world, cables = await begin(dut, backpressure=0.3)
    for count, (reason, bad) in enumerate(illegal_frames(world), 1):
        cable, (good, packet) = bench.random.choice(cables), world.frame(4 * bench.random.randrange(4))
        cable.send(bad, gap=1)
        cable.send(good, gap=1)
        await bench.until(lambda: world.packets, f"the packet after one that is wrong in {reason}")
        assert world.packets == [packet], (reason, bad.hex())
        assert world.counts == {"rejected": count, "received": count}, (reason, bad.hex())
        world.packets.clear()
        REFUSED.hit(reason)


@cocotb.test()
async def damaged_frames_on_all_ports_at_once_are_counted(dut):
    bench, world, cables = await begin(dut)
    await world.route({9: 0})
    good, packet = world.frame(8)
    passing, _ = world.frame(8, destination=9)
    bursts = [b"", good[:30], good[:-1], passing[:-1] + b"?", [*good[:9], good[9] | ERROR, *good[10:]]]
    for cable in cables:
        for burst in [*bursts, good + bench.rng.bytes(4500), good]:
            cable.send(burst, gap=1)
    await world.settle()
    assert world.packets == [packet] * len(cables)
    assert world.counts == {"damaged": 6 * len(cables), "received": len(cables)}


@cocotb.test()
async def nothing_is_sent_or_taken_without_a_key_and_a_reset_erases_it(dut):
    bench, world, cables = await begin(dut)
    world.send(0, MOST_PAYLOAD)
    cables[0].send(world.frame(MOST_PAYLOAD)[0])
    await bench.cycles(600)
    await bench.reset()
    await world.settle()
    assert len(cables[0].frames.pop()) < 300
    world.counts.clear()

    packet = world.send(0, 8)
    cables[0].send(world.frame(8)[0])
    await bench.cycles(500)
    assert not world.link.keyed.bits() and not world.link.room.bits()
    assert world.counts == {"rejected": 1} and not cables[0].frames and not world.packets
    REFUSED.hit("no key")

    world.key = bench.rng.bytes(36)
    await world.load_key()
    world.keys.send(key_words(bench.rng.bytes(36)))
    await world.settle()
    again = world.send(0, 8)
    await world.settle()
    opened = [open_frame(world.key, frame) for frame in cables[0].frames]
    assert opened == [(*packet, world.generation, 1), (*again, world.generation, 2)]


@cocotb.test()
async def it_stops_after_its_last_nonce(dut):
    bench, world, cables = await begin(dut)
    last = 2**SEQUENCE_BITS - 1
    for count in range(last - 1):
        world.send(count % len(cables), 0)
    await world.settle()
    assert not world.link.spent.bits()
    world.send(0, 0)
    world.send(len(cables) - 1, 0)
    world.keys.send(key_words(world.key))
    await bench.cycles(500)
    assert world.link.spent.bits() and not world.link.room.bits() and len(world.source.queue) == 6
    sequences = [open_frame(world.key, frame).sequence for cable in cables for frame in cable.frames]
    assert sorted(sequences) == list(range(1, last + 1))
    SPENT.hit()


@cocotb.test()
async def routes_read_back_and_a_reset_clears_them_at_once(dut):
    bench = await start(dut)
    world, chips, lookup = World(bench), bench.options["chips"], bench.ports.transport.lookup
    for count in (30, 30, 3):
        await bench.reset()
        named = [0, chips - 1, chips, 0x8001, *bench.random.choices(range(chips), k=count)]
        routes = {chip: bench.random.choice([None, *ports_of(bench), 6]) for chip in named}
        await world.route(routes)
        for chip in {*range(64), *named, *(chip ^ 1 for chip in named)}:
            lookup.chip.valid.set(1)
            lookup.chip.payload.set(chip)
            await bench.cycles(1)
            lookup.chip.valid.set(0)
            lookup.chip.payload.scramble(bench.random)
            exists = chip < chips and routes.get(chip) in ports_of(bench)
            for _ in range(2):
                await bench.cycles(1)
                assert lookup.port.bits() == (routes[chip] + 1 if exists else 0), chip


@cocotb.test()
async def frames_for_other_chips_pass_unchanged_among_our_own(dut):
    bench, world, cables = await begin(dut)
    await world.route({10 + port: port for port in ports_of(bench)} | {world.chip: 0})
    passing, ours = {}, []
    for source, cable in enumerate(cables):
        for target in ports_of(bench):
            packet = world.packet(4 * bench.random.randrange(60), destination=10 + target)
            passing[source, target] = build_frame(bench.rng.bytes(36), *packet)
            frame, packet = world.frame(20)
            ours.append(packet)
            for each in (passing[source, target], frame, world.frame(0, destination=9 + 0x101 * target)[0]):
                cable.send(each)
            world.send(target, 200)
    await world.settle()
    for (source, target), frame in passing.items():
        cables[target].frames.remove(frame)
        PASSED_ON.hit(source, target)
    assert all(open_frame(world.key, frame) for cable in cables for frame in cable.frames)
    assert sorted(world.packets) == sorted(ours)
    assert world.counts == dict.fromkeys(("frames", "received", "forwarded", "dropped"), len(passing))
    DROPPED.hit("no route")


@cocotb.test()
async def a_frame_for_no_chip_is_not_passed_on(dut):
    _, world, cables = await begin(dut)
    await world.route({10: 0})
    for place in range(4):
        frame = bytearray(world.frame(0, destination=10)[0][:-4])
        frame[place] ^= 0x10
        cables[0].send(frame + zlib.crc32(frame).to_bytes(4, "little"))
    await world.settle()
    assert (cables[0].frames, world.counts) == ([], {"rejected": 4})


@cocotb.test()
async def a_stalled_receiver_loses_only_whole_frames(dut):
    _, world, cables = await begin(dut)
    world.sink.paused, packets = True, []
    for _ in range(8):
        frame, packet = world.frame(MOST_PAYLOAD)
        cables[0].send(frame)
        packets.append(packet)
    await world.settle()
    world.sink.paused = False
    frame, packet = world.frame(MOST_PAYLOAD)
    cables[0].send(frame)
    await world.settle()
    assert world.packets == [*packets[:5], packet]
    assert world.counts == {"received": 6, "dropped": 3}
    DROPPED.hit("input full")


@cocotb.test()
async def an_overloaded_port_drops_frames_but_starves_neither_the_chip_nor_its_inputs(dut):
    bench, world, cables = await begin(dut)
    await world.route({9: 0})
    offered, arriving = [], []
    for cable in cables:
        # Short preambles and gaps overload a port even from one other.
        for _ in range(16 if len(cables) > 1 else 900):
            offered.append(world.frame(500 if len(cables) > 1 else 0, destination=9)[0])
            cable.send(offered[-1], gap=1, preamble=b"\xd5")
        frame, packet = world.frame(40)
        cable.send(frame)
        arriving.append(packet)
    await bench.cycles(1500)
    before = len(cables[0].frames)
    own = [build_frame(world.key, *world.send(0, 0), sequence, world.generation) for sequence in (1, 2)]
    await world.settle(limit=200_000)
    first, second = map(cables[0].frames.index, own)
    assert 8 <= first - before <= 11 and len(cables[0].frames[first + 1 : second]) == 8
    del cables[0].frames[second], cables[0].frames[first]
    assert set(cables[0].frames) < set(offered) and len(set(cables[0].frames)) == world.counts["forwarded"]
    assert world.counts["forwarded"] + world.counts["dropped"] == len(offered)
    assert sorted(world.packets) == sorted(arriving)
    assert max(world.arrivals) < max(cable.ended for cable in cables) + 100 * len(cables) + 100
    DROPPED.hit("output full")


@cocotb.test()
async def a_packet_takes_its_ports_room_from_its_first_word(dut):
    bench, world, cables = await begin(dut)
    for port in range(len(cables)):
        world.send(port, MOST_PAYLOAD)
        await bench.until(lambda: world.link.send.valid.bits() and world.link.send.ready.bits(), "a word")
        await bench.cycles(1)
        assert world.link.room.bits() == (1 << len(cables)) - 1 - (1 << port)
        await world.settle()


@cocotb.test()
async def at_full_load_ports_send_back_to_back_or_the_cipher_takes_384_cycles_a_frame(dut):
    bench, world, cables = await begin(dut)
    ports, rounds = len(cables), 5
    for cable in cables:
        for _ in range(rounds):
            cable.send(world.frame(MOST_PAYLOAD, source=cables.index(cable))[0])
    for count in range(rounds * ports):
        port = count % ports
        await bench.until(lambda port=port: world.link.room.bits() >> port & 1, "room")
        # The backlog is no more than the frame on the wire and a fifth of another.
        assert count // ports - len(cables[port].frames) <= 2
        world.send(port, MOST_PAYLOAD)
        await bench.until(lambda: len(world.source.queue) < 4, "the packet to be taken")
    await world.settle()
    for cable in cables:
        assert max(b - a for a, b in pairwise(cable.starts)) <= max(FULL_FRAME, 384 * ports)
    assert world.arrivals[ports - 1] - world.arrivals[0] <= 379 * (ports - 1)
    assert world.counts["received"] + world.counts["dropped"] == rounds * ports
    assert ports > 4 or not world.counts["dropped"]
    assert sorted(packet[0] for packet in world.packets[: 2 * ports]) == sorted(2 * [*range(ports)])


@cocotb.test()
@cocotb.parametrize(length=[0, 300, MOST_PAYLOAD])
async def a_lone_packet_is_delayed_by_little_more_than_its_words(dut, length):
    _, world, cables = await begin(dut)
    await world.route({9: 0})
    words = length // 4
    world.send(0, length)
    cables[0].send(world.frame(length)[0])
    await world.settle()
    sending, receiving = cables[0].starts[0] - world.departures[0], world.arrivals[0] - cables[0].ended
    cables[0].send(world.frame(length, destination=9)[0])
    await world.settle()
    forwarding = cables[0].starts[1] - cables[0].ended
    assert sending <= 42 + words and receiving <= 65 + 2 * words and forwarding <= 39 + words
