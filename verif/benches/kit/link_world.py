"""What surrounds the link layer: a transport above it, and a cable on each port."""

from collections import Counter, deque
from dataclasses import replace

from minimaia_hw.spec.network import GAP_BYTES, KEY_BYTES, MOST_PAYLOAD, TRAILER, Packet
from verif.frames import (
    IP_AT,
    PREAMBLE,
    SPI_AT,
    TEXT_AT,
    UDP_AT,
    altered,
    build_frame,
    bytes_of,
    key_words,
    packet_bytes,
    seal,
    with_fcs,
    words_of,
)

from .streams import Sink, Source, fires

ERROR = 0x100
"""Added to a byte of a burst, it raises `rx_er`."""


class Cable:
    """Plays bursts into a port, and keeps the `frames` that it sends, with the cycles of their `starts`."""

    def __init__(self, bench, pins):
        self.frames, self.starts, self.waiting, self.ended = [], [], deque(), 0
        bench.spawn(self._play(bench, pins))
        bench.spawn(self._record(bench, pins))

    def send(self, frame, gap=GAP_BYTES, preamble=PREAMBLE):
        self.waiting.append(([*preamble, *frame], gap))

    def _play(self, bench, pins):
        while True:
            while not self.waiting:
                yield
            burst, gap = self.waiting[0]
            pins.rx_dv.set(1)
            for byte in burst:
                pins.rxd.set(byte & 0xFF)
                pins.rx_er.set(byte >> 8)
                yield
            self.ended = bench.cycle
            pins.rx_dv.set(0)
            pins.rx_er.set(0)
            for _ in range(gap):
                yield
            self.waiting.popleft()

    def _record(self, bench, pins):
        while True:
            yield
            burst, start = bytearray(), bench.cycle
            while pins.tx_en.bits():
                burst.append(pins.txd.bits())
                yield
            if burst:
                assert burst.startswith(PREAMBLE)
                self.frames.append(bytes(burst[len(PREAMBLE) :]))
                self.starts.append(start)


class World:
    """`packets` are those received, `arrivals` the cycles of their last words, and `counts` the events."""

    def __init__(self, bench, idle=0.0, backpressure=0.0, chip=5):
        self.bench, self.link, self.chip = bench, bench.ports.transport, chip
        self.key, self.generation = bench.rng.bytes(KEY_BYTES), bench.random.randrange(1, 1 << 16)
        self.link.chip.set(chip)
        self.link.generation.set(self.generation)
        self.cables = [Cable(bench, pins) for pins in bench.ports.gmii]
        self.keys, self.routes = Source(bench, self.link.key, idle), Source(bench, self.link.route, idle)
        self.source = Source(bench, self.link.send, idle)
        self.sink = Sink(bench, self.link.receive, backpressure, on_beat=self._receive)
        self.packets, self.arrivals, self._words = [], [], []
        self.counts, self.port_bytes = Counter(), [0] * len(self.cables)
        self.departures = []
        """The cycle in which each packet's first word was taken."""
        bench.spawn(self._watch())

    async def load_key(self):
        self.keys.send(key_words(self.key))
        await self.bench.until(self.link.keyed.bits, "the key", 3000)

    async def route(self, ports):
        """`ports` has a port or None for each chip."""
        self.routes.send({"chip": chip, "port": 0 if to is None else to + 1} for chip, to in ports.items())
        await self.routes.drain()

    def packet(self, length, **fields):
        """A random packet to this chip and its payload."""
        draw = self.bench.random.getrandbits
        drawn = {"source": draw(16), "number": draw(32), "address": draw(32), "bitmap": draw(64)}
        fields = drawn | {"destination": self.chip, "length": length} | fields
        return Packet(**fields), self.bench.rng.bytes(length)

    def frame(self, length, **fields):
        """A random frame, and the bytes of its packet."""
        packet = self.packet(length, **fields)
        return build_frame(self.key, *packet, self.bench.random.getrandbits(32)), packet_bytes(*packet)

    def send(self, port, length):
        """Offer a random packet, and return it."""
        packet = self.packet(length, source=self.chip, destination=self.bench.random.getrandbits(16))
        self.source.send(word | {"port": port} for word in words_of(packet_bytes(*packet)))
        return packet

    async def settle(self, quiet=450, limit=100_000):
        """Wait until nothing has moved for a time in which the cipher would finish a frame."""
        last = [self.bench.cycle]

        def is_quiet():
            busy = self.source.queue or any(cable.waiting for cable in self.cables)
            busy = busy or (self.link.receive.valid.bits() and not self.sink.paused)
            if busy or self.link.events.bits():
                last[0] = self.bench.cycle
            return self.bench.cycle > last[0] + quiet

        await self.bench.until(is_quiet, "the link layer to be idle", limit)

    def _receive(self, word):
        self._words.append(word)
        if word.last:
            self.packets.append(bytes_of(self._words))
            self.arrivals.append(self.bench.cycle)
            self._words.clear()

    def _watch(self):
        first = True
        while True:
            yield
            assert not self.bench.ports.alarm.bits(), "a parity check failed"
            if self.link.events.bits():
                events = self.link.events.get()
                self.port_bytes = [
                    a + b for a, b in zip(self.port_bytes, events.pop("port_bytes"), strict=True)
                ]
                self.counts += events
            if fires(self.link.send):
                self.departures += [self.bench.cycle] * first
                first = self.link.send.payload.get().last


def illegal_frames(world):
    """Each with the reason, and with the right FCS."""
    packet, payload = world.packet(16)
    good = build_frame(world.key, packet, payload)

    def flipped(at):
        return altered(good, at, bytes([good[at] ^ 1 << at % 8]))

    def around(text):
        return seal(world.key, text, packet.source, world.chip)

    yield "other key", build_frame(bytes(32) + world.key[32:], packet, payload)
    yield "other key", build_frame(world.key[:32] + bytes(4), packet, payload)
    yield from (("forged", flipped(at)) for at in range(SPI_AT, len(good) - 4, 3))
    checked = (0, 1, 2, 3, 12, 13, IP_AT, IP_AT + 9, *range(UDP_AT + 2, UDP_AT + 6))
    yield from (("header", flipped(at)) for at in checked)
    yield "header", altered(good, 0, b"\xff" * 6)
    yield from (("size", flipped(at)) for at in (IP_AT + 2, IP_AT + 3))
    yield from (("size", with_fcs(good[:end])) for end in (60, TEXT_AT + 4, -8, -5))
    yield from (("size", with_fcs(good[:-4] + bytes(more))) for more in (1, 4))
    yield from (("size", around(bytes(count))) for count in (0, 4, 24))
    for length in (1, 2, MOST_PAYLOAD + 4):
        yield "size", build_frame(world.key, *world.packet(length))
    for at in range(4):
        yield "trailer", around(packet_bytes(packet, payload) + TRAILER[:at] + b"\0" + TRAILER[at + 1 :])
    for length in (0, 12, 17, 20, 16 + 2048):
        yield "length", around(packet_bytes(replace(packet, length=length), payload) + TRAILER)
    yield "destination", around(packet_bytes(replace(packet, destination=0x105), payload) + TRAILER)
