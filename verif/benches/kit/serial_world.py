"""All that surrounds a board's `Bridge`. Frames are made here by hand, so the protocol's bytes are pinned."""

import re
import struct
import zlib
from collections import deque

from .ports import axi_channel
from .streams import Delay, Sink, Source

HELLO, READ_MEMORY, WRITE_MEMORY, READ_REGISTER, WRITE_REGISTER, WAIT = range(1, 7)
DONE, REFUSED, OUT_OF_SEQUENCE, BUS_ERROR, BUS_TIMEOUT = range(0x80, 0x85)


def with_crc(body):
    return body + struct.pack("<I", zlib.crc32(body))


def request(operation, sequence, address=0, count=0, data=b""):
    return with_crc(struct.pack("<BIIH", operation, sequence % 2**32, address, count) + data)


def frame(*fields):
    return b"~" + re.sub(rb"[}~]", lambda match: bytes([0x7D, match[0][0] ^ 0x20]), request(*fields)) + b"~"


def levels(data, stop=1):
    """Each level of the line, with the bit times that it lasts."""
    return [(level, 1) for byte in data for level in (0, *(byte >> i & 1 for i in range(8)), stop)]


class World:
    """A host whose clock is `skew` times as slow as it should be, registers, and `size` bytes of memory.

    `on_reply` sees each request that `ask` got an intact reply to, the reply, and the step in the sequence.
    """

    def __init__(self, bench, size, period, skew, on_reply):
        self.bench, self.period, self.sequence = bench, period, 2**32 - 3
        self.memory, self.writes = bytearray(bench.rng.bytes(size)), []
        self.response, self.silent = 0, False
        self._levels, self._heard, self._on_reply = deque(), bytearray(), on_reply
        ports = bench.ports
        ports.period.set(period)
        bench.spawn(self._talk(period * skew))
        bench.spawn(self._listen())

        ar, r, aw, w, b = (axi_channel(ports.registers, name) for name in ("ar", "r", "aw", "w", "b"))
        reads, responses, addresses = Source(bench, r, 0.5), Source(bench, b, 0.5), deque()

        def write(beat):
            assert beat.strb == 0xF
            self.writes.append((addresses.popleft(), beat.data))
            responses.send([{"resp": self.response}])

        def read(beat):
            reads.send([{"data": beat.addr ^ 0x7E7D_0000, "resp": self.response}])

        Sink(bench, ar, 0.5, on_beat=read, accepts=lambda: not self.silent)
        Sink(
            bench, aw, 0.5, on_beat=lambda beat: addresses.append(beat.addr), accepts=lambda: not self.silent
        )
        Sink(bench, w, 0.5, on_beat=write, accepts=lambda: bool(addresses))
        answers = Source(bench, ports.memory.response)
        self._answers = Delay(bench, 4, lambda byte: answers.send([byte]))
        bench.each_cycle(self._access)

    def _access(self):
        if (port := self.bench.ports.memory.request).valid.bits():
            request = port.payload.get()
            if request.write:
                self.memory[request.address] = request.byte
            else:
                self._answers.put(self.memory[request.address])

    def _talk(self, period):
        owed = 0
        while True:
            level, bits = self._levels.popleft() if self._levels else (1, 1)
            self.bench.ports.rx.set(level)
            owed += bits * period
            while owed >= 1:
                owed -= 1
                yield

    def _listen(self):
        line = self.bench.ports.tx
        while True:
            yield
            if not line.bits():
                seen = [0]
                for _ in range(10 * self.period - 1):
                    yield
                    seen.append(line.bits())
                bits = seen[:: self.period]
                assert seen == [bit for bit in bits for _ in range(self.period)] and bits[9], seen
                self._heard.append(sum(bit << i for i, bit in enumerate(bits[1:9])))

    async def send(self, data):
        await self.drive(levels(data))

    async def drive(self, wanted):
        self._levels.extend(wanted)
        await self.bench.until(lambda: not self._levels, "the line to be free", 100_000)

    async def reply(self):
        await self.bench.until(lambda: self._heard.count(0x7E) == 2, "a reply", 20_000)
        body = re.sub(rb"(?s)}(.)", lambda match: bytes([match[1][0] ^ 0x20]), bytes(self._heard[1:-1]))
        self._heard.clear()
        assert body == with_crc(body[:-4])
        return body

    async def ask(self, operation, *arguments, step=1):
        fields = operation, self.sequence + step, *arguments
        await self.send(frame(*fields))
        asked, reply = request(*fields), await self.reply()
        assert reply[1:5] == asked[1:5], "the sequence numbers differ"
        self._on_reply(asked, reply, step)
        self.sequence += step * (reply[0] != OUT_OF_SEQUENCE)
        return reply[0], reply[5:-4]

    async def expect_silence(self):
        await self.bench.cycles(30 * self.period)
        assert not self._heard
