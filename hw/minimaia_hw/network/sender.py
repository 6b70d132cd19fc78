"""The packets that are not yet acknowledged, and when each is sent."""

from enum import IntEnum

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..guard.parity import add_parity
from ..parts.buffers import Fifo, ram
from ..parts.guard import Guard
from ..parts.logic import Expression, Stage, assign, bundle, fires, register, wire
from ..parts.ports import FAULT, OWNER_BITS
from ..spec.config import Config
from ..spec.network import RECEIVE_WINDOW
from ..spec.registers import Fault
from .congestion import EPOCH_BITS, Congestion
from .ports import PORT_BITS, Lookup
from .records import SETTINGS, STAMP_BITS, ack_layout, transmission_layout, write_layout

SLOTS = 128
_PATIENCE_SHIFT = 3
"""A write that asks for no ACK waits for the answer to a later one, so its timer is 8 times as long."""


class State(IntEnum):
    NEW = 0
    IN_FLIGHT = 1
    LOST = 2
    ACKNOWLEDGED = 3


_STATUS = data.StructLayout(
    {"state": 2, "urgent": 1, "epoch": EPOCH_BITS, "timeouts": 8, "stamp": STAMP_BITS}
)
_EVIDENCE = data.StructLayout({"landed": 1, "overtaken": 1, "refused": 1, "expired": 1})
"""What the ACK at hand and the clock say of a packet. It is `overtaken` if a later one has arrived."""


class Sender(wiring.Component):
    """Keep `writes` in one ring for all peers until they are acknowledged, and say when to transmit each.

    A sweep visits a slot a cycle, from the oldest. It applies one of the `acks`, checks the timers, and
    issues at most one packet for each port. Slots retire in order, and `done` pulses with a command's last.
    A fault ends the sweeps.

    `pause` holds back a visit, which leaves `lookup` unused a cycle later. `progress` is high now and then
    while a timer runs.
    """

    settings: data.View
    writes: stream.Interface
    acks: stream.Interface
    room: Signal
    pause: Signal
    lookup: Expression
    o: stream.Interface
    done: Signal
    progress: Signal
    fault: data.View
    resent: Signal
    duplicate: Signal

    def __init__(self, config: Config) -> None:
        chips = config.network_chips
        super().__init__(
            {
                "settings": In(SETTINGS),
                "writes": In(stream.Signature(write_layout(chips))),
                "acks": In(stream.Signature(ack_layout(chips))),
                "room": In(config.network_ports),
                "pause": In(1),
                "lookup": Out(Lookup()),
                "o": Out(stream.Signature(transmission_layout(chips))),
                "done": Out(1),
                "progress": Out(1),
                "fault": Out(FAULT),
                "resent": Out(1),
                "duplicate": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ports = len(self.room)
        m.submodules.slots = slots = ram(self.writes.payload.shape(), SLOTS)
        m.submodules.statuses = statuses = ram(_STATUS, SLOTS)
        m.submodules.congestion = self._congestion = Congestion(ports)
        # It has a place for each port, and so never holds up the sweep.
        m.submodules.issued = self._issued = Fifo(self.o.payload.shape(), 1 << PORT_BITS)
        wiring.connect(m, self._issued.o, wiring.flipped(self.o))
        add, slot = slots.write_port(), slots.read_port()
        self._update, status = statuses.write_port(), statuses.read_port()

        # Slots from `unseen` to `tail` have no status yet.
        head, unseen, tail = Signal(range(2 * SLOTS)), Signal(range(2 * SLOTS)), Signal(range(2 * SLOTS))
        m.d.comb += [
            self.writes.ready.eq(head ^ tail != SLOTS),
            add.en.eq(fires(self.writes)),
            add.addr.eq(tail),
            add.data.eq(self.writes.payload),
        ]
        with m.If(add.en):
            m.d.sync += tail.eq(tail + 1)

        sweeping, cursor = Signal(), register(len(head))
        self._now, self._has_ack, self._has_news = Signal(STAMP_BITS), register(1), register(1)
        # A port's room is read once a sweep, so that no packet passes an older one. `claimed` ports have
        # a packet on its way to the link layer, which their `room` does not yet show.
        self._open, self._claimed = register(ports), Signal(ports)
        fetches = wire(m, sweeping & (cursor != tail) & ~self.pause)
        for read in (slot, status):
            m.d.comb += [read.en.eq(fetches), read.addr.eq(cursor)]
        with m.If(fetches):
            m.d.sync += [cursor.eq(cursor + 1), unseen.eq(unseen + (cursor == unseen))]

        fetched = Stage(m, fetches)
        place, is_new = fetched(cursor), fetched(cursor == unseen)
        write, known = self.writes.payload.shape()(slot.data), _STATUS(status.data)
        m.d.comb += [self.lookup.chip.valid.eq(fetched.valid), self.lookup.chip.payload.eq(write.chip)]

        judged, evidence = Stage(m, fetched.valid), register(_EVIDENCE)
        with m.If(fetched.valid):
            m.d.sync += self._weigh(write, known, evidence)
        place, write = judged(place), judged(write)
        before = _STATUS(judged(Mux(is_new, 0, status.data)))
        m.d.sync += [self.done.eq(0), self.progress.eq(0), self.resent.eq(0), self.duplicate.eq(0)]
        with m.If(fires(self.o)):
            m.d.sync += self._claimed.bit_select(self.o.p.port, 1).eq(0)
        m.d.comb += self._update.addr.eq(place)
        settled = self._visit(m, judged.valid, write, before, evidence)
        with m.If(judged.valid & settled & (place == head) & ~self.fault.cause.any()):
            m.d.sync += [head.eq(head + 1), self.done.eq(write.last)]

        with m.If(sweeping):
            with m.If((cursor == tail) & ~fetched.valid & ~judged.valid):
                m.d.comb += self.acks.ready.eq(self._has_ack)
                m.d.sync += [sweeping.eq(0), self.duplicate.eq(self._has_ack & ~self._has_news)]
        with m.Elif(((head != tail) | self.acks.valid) & ~self.fault.cause.any()):
            m.d.comb += self._congestion.restart.eq(1)
            m.d.sync += [
                sweeping.eq(1),
                cursor.eq(head),
                self._open.eq(self.room & ~self._claimed),
                self._has_ack.eq(self.acks.valid),
                self._has_news.eq(0),
            ]
        with m.If(head != tail):
            m.d.sync += self._now.eq(self._now + 1)

        if isinstance(platform, Guard):
            add_parity(m, platform, "slots", [slots])
            add_parity(m, platform, "statuses", [statuses])
        return m

    def _weigh(self, write: Expression, status: Expression, evidence: Expression) -> list[Expression]:
        ack, offset_bits = self.acks.p, exact_log2(RECEIVE_WINDOW)
        applies = self._has_ack & (ack.chip == write.chip)
        offset = write.number - ack.number
        marked = ~offset[offset_bits:].any() & ack.bitmap.bit_select(offset[:offset_bits], 1)
        after_echo = (status.stamp - ack.echo)[:STAMP_BITS]
        age = (self._now - status.stamp)[:STAMP_BITS]
        return assign(
            evidence,
            landed=applies & (offset[-1] | marked),
            overtaken=applies & after_echo[-1],
            refused=applies & ack.refused & (status.stamp == ack.echo[:STAMP_BITS]),
            expired=Mux(status.urgent, age, age[_PATIENCE_SHIFT:]) >= self.settings.timeout,
        )

    def _visit(
        self, m: Module, valid: Expression, write: Expression, before: Expression, evidence: Expression
    ) -> Expression:
        """Bring a slot's status up to date, and issue its packet if due. Returns whether it may retire."""
        congestion, issued = self._congestion, self._issued.i
        routed = wire(m, self.lookup.port.any() & (self.lookup.port <= len(self.room)))
        port = wire(m, (self.lookup.port - 1)[:PORT_BITS])
        in_flight, is_lost = before.state == State.IN_FLIGHT, before.state == State.LOST
        acknowledged = wire(m, (in_flight | is_lost) & evidence.landed)
        refused = (in_flight | is_lost) & evidence.refused
        lost = wire(m, in_flight & ~evidence.landed & (evidence.overtaken | evidence.expired))
        timed_out = lost & ~evidence.overtaken
        waits = wire(m, (before.state == State.NEW) | is_lost & ~evidence.landed)
        settled = wire(m, acknowledged | (before.state == State.ACKNOWLEDGED))
        urgent = wire(m, write.last | is_lost | congestion.must_ask)

        after = bundle(_STATUS)
        m.d.comb += [
            self._update.en.eq(valid),
            self._update.data.eq(after),
            after.eq(before),
            issued.valid.eq(valid & waits & routed & self._open.bit_select(port, 1) & congestion.may_send),
            *assign(issued.p, write=write, port=port, urgent=urgent, stamp=self._now),
            congestion.visit.valid.eq(valid & routed),
            *assign(
                congestion.visit.p,
                port=port,
                unacknowledged=~settled,
                in_flight=in_flight & ~acknowledged & ~lost,
                urgent=before.urgent,
                newly_acknowledged=acknowledged,
                newly_lost=lost,
                epoch=before.epoch,
            ),
        ]
        with m.If(issued.valid):
            m.d.comb += assign(
                after, state=State.IN_FLIGHT, urgent=urgent, epoch=congestion.epoch, stamp=self._now
            )
            m.d.sync += [self._claimed.bit_select(port, 1).eq(1), self.resent.eq(is_lost)]
        with m.Elif(acknowledged):
            m.d.comb += after.state.eq(State.ACKNOWLEDGED)
        with m.Elif(lost):
            m.d.comb += assign(after, state=State.LOST, timeouts=before.timeouts + timed_out)

        cause, owner, chip = Signal(len(self.fault.cause)), register(OWNER_BITS), register(len(write.chip))
        m.d.comb += assign(self.fault, cause=cause, owner=owner, detail=chip)
        with m.If(valid):
            m.d.sync += self.progress.eq(in_flight)
            with m.If(waits | lost):
                m.d.sync += self._open.bit_select(port, 1).eq(0)
            with m.If(acknowledged | in_flight & evidence.overtaken | refused):
                m.d.sync += self._has_news.eq(1)
            with m.If(~cause.any()):
                m.d.sync += [owner.eq(write.owner), chip.eq(write.chip)]
                with m.If(refused):
                    m.d.sync += cause.eq(Fault.OUTSIDE_WINDOW)
                with m.Elif(waits & ~routed | timed_out & (before.timeouts >= self.settings.retries)):
                    m.d.sync += cause.eq(Fault.LINK_LOST)
        return settled
