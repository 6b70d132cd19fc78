"""How many packets each port may have in flight, and which of them ask for an ACK."""

from amaranth import Array, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import flow
from ..parts.logic import Expression, assign, bundle, register
from ..spec.network import RECEIVE_WINDOW
from .ports import PORT_BITS

MOST_IN_FLIGHT = 32
EPOCH_BITS = 2
"""An epoch ends as a port's window is halved. Packets that were sent before then cannot halve it again."""

VISIT = data.StructLayout(
    {
        "port": PORT_BITS,
        "unacknowledged": 1,
        "in_flight": 1,
        "urgent": 1,
        "newly_acknowledged": 1,
        "newly_lost": 1,
        "epoch": EPOCH_BITS,
    }
)
"""What the sweep found in a slot. `urgent` and `epoch` are those of its last transmission."""

_WINDOW = data.StructLayout(
    {"size": range(MOST_IN_FLIGHT + 1), "acknowledged": range(MOST_IN_FLIGHT), "epoch": EPOCH_BITS}
)
_TALLY = data.StructLayout({"in_flight": 8, "span": 8, "unasked": 8})
"""Of a port's slots so far: those in flight, those from the first unacknowledged one on, and those in
flight after the last urgent one."""


class Congestion(wiring.Component):
    """A window for each port, which a loss halves and each window of acknowledged packets widens by one.

    The sweep `visit`s the slots from the oldest, after a pulse of `restart`. What is in flight is counted
    afresh in each sweep, so a change of routes leaves no stale count.

    The outputs depend combinationally on `visit.p.port`. They say whether the slot at hand `may_send`,
    whether it `must_ask` for an ACK, and the port's `epoch`. It asks twice a window, so one half's ACK
    returns while the other half is sent.
    """

    restart: Signal
    visit: stream.Interface
    may_send: Signal
    must_ask: Signal
    epoch: Signal

    def __init__(self, ports: int) -> None:
        self._ports = ports
        super().__init__(
            {
                "restart": In(1),
                "visit": In(flow(VISIT)),
                "may_send": Out(1),
                "must_ask": Out(1),
                "epoch": Out(EPOCH_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        slot = self.visit.p
        windows = [Signal(_WINDOW, init={"size": MOST_IN_FLIGHT}) for _ in range(self._ports)]
        tallies = [register(_TALLY) for _ in range(self._ports)]
        window, tally = bundle(_WINDOW), bundle(_TALLY)
        m.d.comb += [
            window.eq(Array(map(Value.cast, windows))[slot.port]),
            tally.eq(Array(map(Value.cast, tallies))[slot.port]),
            # A full window lets one more through if no ACK has been asked for, or none would come.
            self.may_send.eq(
                (tally.span < RECEIVE_WINDOW) & ((tally.in_flight < window.size) | tally.unasked.any())
            ),
            self.must_ask.eq(
                (tally.unasked + 1 >= window.size[1:])
                | (tally.in_flight + 1 >= window.size)
                | (tally.span == RECEIVE_WINDOW - 1)
            ),
            self.epoch.eq(window.epoch),
        ]
        for port, (own_window, own_tally) in enumerate(zip(windows, tallies, strict=True)):
            with m.If(self.restart):
                m.d.sync += own_tally.eq(0)
            with m.Elif(self.visit.valid & (slot.port == port)):
                self._count(m, own_tally)
                self._resize(m, own_window)
        return m

    def _count(self, m: Module, tally: Expression) -> None:
        slot = self.visit.p
        with m.If(slot.unacknowledged | tally.span.any()):
            m.d.sync += tally.span.eq(tally.span + 1)
        with m.If(slot.in_flight):
            m.d.sync += assign(
                tally, in_flight=tally.in_flight + 1, unasked=Mux(slot.urgent, 0, tally.unasked + 1)
            )

    def _resize(self, m: Module, window: Expression) -> None:
        slot = self.visit.p
        with m.If(slot.newly_lost & (slot.epoch == window.epoch)):
            m.d.sync += assign(window, size=(window.size + 1)[1:], acknowledged=0, epoch=window.epoch + 1)
        with m.Elif(slot.newly_acknowledged & (window.size != MOST_IN_FLIGHT)):
            m.d.sync += window.acknowledged.eq(window.acknowledged + 1)
            with m.If(window.acknowledged + 1 == window.size):
                m.d.sync += assign(window, size=window.size + 1, acknowledged=0)
