"""The ACKs that wait for room at their ports."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import Fifo, flow
from ..parts.logic import Expression, assign, fires, register
from ..spec.config import Config
from .ports import PORT_BITS, Lookup
from .records import ack_layout, routed_ack_layout

_DEPTH = 16


class AckQueue(wiring.Component):
    """Find each ACK's port, and offer the ACK once that has `room`. Until then the others may pass it.

    An ACK that finds the queue full or has no route is `dropped`. The route table is shared: `lookup` is
    used only while it is `wanted` and not `busy`.
    """

    i: stream.Interface
    room: Signal
    wanted: Signal
    busy: Signal
    lookup: Expression
    o: stream.Interface
    dropped: Signal

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "i": In(flow(ack_layout(config.network_chips))),
                "room": In(config.network_ports),
                "wanted": Out(1),
                "busy": In(1),
                "lookup": Out(Lookup()),
                "o": Out(stream.Signature(routed_ack_layout(config.network_chips))),
                "dropped": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.acks = acks = Fifo(self.i.payload.shape(), _DEPTH)
        port, count, requeues = register(PORT_BITS), Signal(range(_DEPTH + 2)), Signal()
        m.d.comb += [
            acks.i.valid.eq(self.i.valid | requeues),
            acks.i.payload.eq(Mux(requeues, acks.o.payload, self.i.payload)),
            self.lookup.chip.payload.eq(acks.o.p.chip),
            *assign(self.o.p, ack=acks.o.payload, port=port),
        ]
        m.d.sync += self.dropped.eq(acks.i.valid & ~acks.i.ready)
        with m.If(acks.i.valid | acks.o.valid):
            m.d.sync += count.eq(count + fires(acks.i) - fires(acks.o))

        with m.FSM():
            with m.State("ASK"):
                m.d.comb += self.wanted.eq(acks.o.valid)
                with m.If(acks.o.valid & ~self.busy):
                    m.d.comb += self.lookup.chip.valid.eq(1)
                    m.next = "ROUTE"
            with m.State("ROUTE"):
                m.d.sync += port.eq(self.lookup.port - 1)
                m.next = "WAIT"
            with m.State("WAIT"):
                # An ACK that arrives in this cycle may need the queue's input, or `dropped`.
                with m.If(self.room.bit_select(port, 1)):
                    m.next = "OFFER"
                with m.Elif((port >= len(self.room)) & ~self.i.valid):
                    m.d.comb += acks.o.ready.eq(1)
                    m.d.sync += self.dropped.eq(1)
                    m.next = "ASK"
                with m.Elif((count > 1) & ~self.i.valid):
                    m.d.comb += [acks.o.ready.eq(1), requeues.eq(1)]
                    m.next = "ASK"
            with m.State("OFFER"):
                m.d.comb += [self.o.valid.eq(1), acks.o.ready.eq(self.o.ready)]
                with m.If(self.o.ready):
                    m.next = "ASK"
        return m
