"""The receiver's record of which packets have landed."""

from enum import IntEnum

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..guard.parity import add_parity
from ..parts.buffers import ram
from ..parts.guard import Guard
from ..parts.logic import Expression, assign, copy, register, wire
from ..spec.config import SEMAPHORES
from ..spec.network import RECEIVE_WINDOW
from .peers import PeerTable
from .records import NUMBER_BITS

SIGNAL = data.StructLayout({"signals": 1, "semaphore": range(SEMAPHORES)})


class Verdict(IntEnum):
    DELIVERED = 0
    DUPLICATE = 1
    REFUSED = 2
    TOO_EARLY = 3


class Window(wiring.Component):
    """Deliver each peer's packets once, in any order, and fire their signals in the order of their numbers.

    `deliver` is high from when an `arrival` is found fresh and `allowed`, until its payload has `landed`.
    The signals that are then due leave by `signal`. Last the arrival is taken, and in that cycle `verdict`,
    `has_hole` and `record` are valid. All of the peer's packets below `record.number` have landed, and bit i
    of `record.bitmap` says that packet `record.number` + i has. `has_hole` says that a packet was missing
    below another, before this one came or after.
    """

    arrival: stream.Interface
    deliver: Signal
    landed: Signal
    signal: stream.Interface
    verdict: Signal
    has_hole: Signal
    record: Expression

    def __init__(self, chips: int) -> None:
        self._chips = chips
        arrival = {"chip": range(chips), "number": NUMBER_BITS, "allowed": 1, **SIGNAL.members}
        super().__init__(
            {
                "arrival": In(stream.Signature(data.StructLayout(arrival))),
                "deliver": Out(1),
                "landed": In(1),
                "signal": Out(stream.Signature(range(SEMAPHORES))),
                "verdict": Out(2),
                "has_hole": Out(1),
                "record": Out(data.StructLayout({"bitmap": RECEIVE_WINDOW, "number": NUMBER_BITS})),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        packet, offset_bits = self.arrival.p, exact_log2(RECEIVE_WINDOW)
        m.submodules.records = records = PeerTable(self.record.shape(), self._chips)
        # A row is written as its packet lands and read only after that, so these need no clearing.
        m.submodules.signals = signals = ram(SIGNAL, self._chips * RECEIVE_WINDOW)
        hold, release = signals.write_port(), signals.read_port()
        held = SIGNAL(release.data)
        number, bitmap = register(len(packet.number)), register(RECEIVE_WINDOW)
        offset, verdict, has_hole = register(len(packet.number) + 1), register(2), register(1)
        m.d.comb += [
            *assign(self.record, number=number, bitmap=bitmap),
            self.verdict.eq(verdict),
            self.has_hole.eq(has_hole),
            records.read.payload.eq(packet.chip),
            *assign(records.write.p, chip=packet.chip, row=self.record),
            hold.addr.eq(Cat(packet.number[:offset_bits], packet.chip)),
            *copy(SIGNAL(hold.data), packet, "signals semaphore"),
            release.en.eq(0),
            release.addr.eq(Cat(number[:offset_bits], packet.chip)),
            self.signal.payload.eq(held.semaphore),
        ]
        is_old, is_inside = offset[-1], wire(m, ~offset[offset_bits:].any())
        with m.FSM():
            with m.State("READ"), m.If(self.arrival.valid & records.cleared):
                m.d.comb += records.read.valid.eq(1)
                m.next = "LOAD"
            with m.State("LOAD"):
                row = records.row
                m.d.sync += [
                    number.eq(row.number),
                    bitmap.eq(row.bitmap),
                    offset.eq(packet.number - row.number),
                ]
                m.next = "JUDGE"
            with m.State("JUDGE"):
                m.d.sync += has_hole.eq(bitmap.any() | offset.any())
                m.next = "STORE"
                with m.If(is_old | is_inside & bitmap.bit_select(offset[:offset_bits], 1)):
                    m.d.sync += verdict.eq(Verdict.DUPLICATE)
                with m.Elif(~packet.allowed):
                    m.d.sync += verdict.eq(Verdict.REFUSED)
                with m.Elif(~is_inside):
                    m.d.sync += verdict.eq(Verdict.TOO_EARLY)
                with m.Else():
                    m.d.sync += verdict.eq(Verdict.DELIVERED)
                    m.next = "DELIVER"
            with m.State("DELIVER"):
                m.d.comb += self.deliver.eq(1)
                with m.If(self.landed):
                    m.d.comb += hold.en.eq(1)
                    m.d.sync += bitmap.eq(bitmap | 1 << offset[:offset_bits])
                    m.next = "ADVANCE"
            with m.State("ADVANCE"):
                m.next = "STORE"
                with m.If(bitmap[0]):
                    m.d.comb += release.en.eq(1)
                    m.next = "SIGNAL"
            with m.State("SIGNAL"):
                m.d.comb += self.signal.valid.eq(held.signals)
                with m.If(self.signal.ready | ~held.signals):
                    m.d.sync += [number.eq(number + 1), bitmap.eq(bitmap[1:])]
                    m.next = "ADVANCE"
            with m.State("STORE"):
                m.d.comb += [records.write.valid.eq(1), self.arrival.ready.eq(1)]
                m.next = "READ"
        if isinstance(platform, Guard):
            add_parity(m, platform, "signals", [signals])
        return m
