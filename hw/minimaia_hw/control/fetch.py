"""Fetching commands from a ring in device memory."""

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..parts.buffers import Fifo
from ..parts.guard import Guard
from ..parts.logic import Expression, assign, fires, register
from ..parts.ports import ReadPort
from ..spec.commands import COMMAND_BYTES, MEMORY_ADDRESS_BITS
from ..spec.registers import COUNT_BITS, MAX_RING_LOG2

SLOT_SHIFT = exact_log2(COMMAND_BYTES)
RING = data.StructLayout(
    {"base": MEMORY_ADDRESS_BITS - SLOT_SHIFT, "log2": range(MAX_RING_LOG2 + 1), "doorbell": COUNT_BITS}
)


class Fetcher(wiring.Component):
    """Read ahead of the engine, as far as the doorbell and the room here allow.

    Each request on `port` is answered by a whole command. `intact` says that its parity holds.
    """

    ring: data.View
    port: Expression
    o: stream.Interface

    def __init__(self, word_bytes: int) -> None:
        self._word_bytes = word_bytes
        super().__init__(
            {
                "ring": In(RING),
                "port": Out(ReadPort(MEMORY_ADDRESS_BITS, word_bytes)),
                "o": Out(stream.Signature(data.StructLayout({"bits": 8 * COMMAND_BYTES, "intact": 1}))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        words = COMMAND_BYTES // self._word_bytes
        ahead = min(4, 16 // words)
        m.submodules.buffer = buffer = Fifo(8 * self._word_bytes, ahead * words)
        m.d.comb += [
            buffer.i.valid.eq(self.port.response.valid),
            buffer.i.payload.eq(self.port.response.payload),
        ]

        request = self.port.request
        fetched, room = Signal(COUNT_BITS), Signal(range(ahead + 1), init=ahead)
        asks = ~request.valid & (fetched != self.ring.doorbell) & room.any()
        with m.If(asks):
            slot = Cat(fetched[i] & (self.ring.log2 > i) for i in range(MAX_RING_LOG2))
            m.d.sync += [
                request.valid.eq(1),
                *assign(request.p, word=(self.ring.base + slot).shift_left(exact_log2(words)), owner=fetched),
                fetched.eq(fetched + 1),
            ]
        with m.Elif(request.ready):
            m.d.sync += request.valid.eq(0)

        bits, parity, gathered = register(8 * COMMAND_BYTES), Signal(), Signal(range(words))
        completes = fires(buffer.o) & (gathered == words - 1)
        m.d.comb += [buffer.o.ready.eq(~self.o.valid), *assign(self.o.p, bits=bits, intact=parity)]
        m.d.sync += room.eq(room - asks + completes)
        with m.If(fires(buffer.o)):
            m.d.sync += [
                bits.eq(Cat(bits[8 * self._word_bytes :], buffer.o.payload)),
                parity.eq(parity ^ buffer.o.payload.xor()),
                gathered.eq(gathered + 1),
                self.o.valid.eq(completes),
            ]
        with m.If(fires(self.o)):
            m.d.sync += [self.o.valid.eq(0), parity.eq(0)]
        if isinstance(platform, Guard):
            # Again, since it may wait here for long. One that came corrupt is the queue's to refuse.
            platform.check(m, platform.inspects(self.o), parity & ~bits.xor())
        return m
