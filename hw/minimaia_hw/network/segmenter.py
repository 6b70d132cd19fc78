"""From `Send` commands to numbered packets."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.logic import assign, at_least, copy, layout_of, register, wire
from ..parts.ports import COMMAND, FAULT
from ..spec.commands import Send
from ..spec.config import Config
from ..spec.network import MOST_PAYLOAD, UNIT_BYTES
from ..spec.registers import Fault
from .peers import PeerTable
from .records import NUMBER_BITS, UNIT_ADDRESS_BITS, UNIT_SHIFT, write_layout

_MOST_UNITS = MOST_PAYLOAD // UNIT_BYTES


class Segmenter(wiring.Component):
    """Check each command and cut it as `packet_sizes` does, a packet a cycle.

    Each peer's packets are numbered from 0. A bad command raises `fault` and sends nothing. `chip` is our
    own number.
    """

    chip: Signal
    commands: stream.Interface
    o: stream.Interface
    fault: data.View

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "chip": In(16),
                "commands": In(stream.Signature(COMMAND)),
                "o": Out(stream.Signature(write_layout(config.network_chips))),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        chips, l2_bytes = self._config.network_chips, self._config.l2_bytes
        m.submodules.numbers = numbers = PeerTable(NUMBER_BITS, chips)
        send = layout_of(Send)(self.commands.p.body[: layout_of(Send).size])
        write, left, signals = register(self.o.payload.shape()), register(UNIT_ADDRESS_BITS), register(1)
        cause, detail = Signal(len(self.fault.cause)), register(len(send.address) + 1)
        last = wire(m, left <= _MOST_UNITS)
        m.d.comb += [
            numbers.read.payload.eq(send.chip),
            *assign(numbers.write.p, chip=write.chip, row=write.number),
            *copy(self.o.p, write, "chip number address far_address semaphore owner"),
            *assign(self.o.p, length=Mux(last, left, _MOST_UNITS), last=last, signals=signals & last),
            *assign(self.fault, cause=cause, owner=write.owner, detail=detail),
        ]
        with m.FSM():
            with m.State("TAKE"):
                m.d.comb += self.commands.ready.eq(numbers.cleared)
                with m.If(self.commands.valid & numbers.cleared):
                    m.d.comb += numbers.read.valid.eq(1)
                    m.d.sync += [
                        *copy(write, send, "chip semaphore"),
                        write.address.eq(send.address[UNIT_SHIFT:]),
                        write.far_address.eq(send.far_address[UNIT_SHIFT:]),
                        write.owner.eq(self.commands.p.owner),
                        left.eq(send.length[UNIT_SHIFT:]),
                        signals.eq(send.signals),
                    ]
                    sizes = send.address, send.far_address, send.length
                    misaligned = Cat(size[:UNIT_SHIFT] for size in sizes).any()
                    with m.If((send.chip == self.chip) | at_least(send.chip, chips) | misaligned):
                        m.d.sync += [cause.eq(Fault.BAD_COMMAND), detail.eq(0)]
                    with m.Elif(send.length.any() & (send.address + send.length > l2_bytes)):
                        first_outside = Mux(at_least(send.address, l2_bytes), send.address, l2_bytes)
                        m.d.sync += [cause.eq(Fault.SRAM_RANGE), detail.eq(first_outside)]
                    m.next = "NUMBER"
            with m.State("NUMBER"), m.If(~cause.any()):
                m.d.sync += write.number.eq(numbers.row)
                m.next = "CUT"
            with m.State("CUT"):
                m.d.comb += self.o.valid.eq(1)
                with m.If(self.o.ready):
                    m.d.sync += [
                        write.number.eq(write.number + 1),
                        write.address.eq(write.address + _MOST_UNITS),
                        write.far_address.eq(write.far_address + _MOST_UNITS),
                        left.eq(left - _MOST_UNITS),
                    ]
                    with m.If(last):
                        m.next = "STORE"
            with m.State("STORE"):
                m.d.comb += numbers.write.valid.eq(1)
                m.next = "TAKE"
        return m
