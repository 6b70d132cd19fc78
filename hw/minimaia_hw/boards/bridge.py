"""Carries out the host's requests."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..hub.axi import AxiLite
from ..parts.buffers import Skid
from ..parts.logic import Expression, assign, fires, register, wire
from ..spec.bitfields import pack
from ..spec.registers import ADDRESS_BITS
from . import protocol
from .frames import REPLY_BYTE, Deframer, Framer
from .memory import BytePort
from .protocol import GREETING_BYTES, MAX_DATA, REGISTER_BYTES, REPLY_BYTES, Greeting, Operation, Result
from .uart import PERIOD_BITS, Receiver, Transmitter


class Bridge(wiring.Component):
    """Answer one request at a time from a UART, with an AXI4-Lite access or bytes of device memory.

    Nothing happens until a whole frame has been checked. `patience` is in bit times.
    """

    rx: Signal
    tx: Signal
    period: Signal
    irq: Signal
    busy: Signal
    registers: Expression
    memory: Expression

    def __init__(self, memory_bytes: int, patience: int = protocol.PATIENCE) -> None:
        self._memory_bytes, self._patience = memory_bytes, patience
        super().__init__(
            {
                "rx": In(1, init=1),
                "tx": Out(1, init=1),
                "period": In(PERIOD_BITS),
                "irq": In(1),
                "busy": Out(1),
                "registers": Out(AxiLite()),
                "memory": Out(BytePort()),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.receiver = receiver = Receiver()
        m.submodules.deframer = deframer = Deframer()
        m.submodules.replies = replies = Skid(REPLY_BYTE)
        m.submodules.framer = framer = Framer()
        m.submodules.transmitter = transmitter = Transmitter()
        wiring.connect(m, receiver.o, deframer.i)
        wiring.connect(m, replies.o, framer.i)
        wiring.connect(m, framer.o, transmitter.i)
        # A host that keeps repeating itself must not put off a register's time-out.
        expired = self._timer(m, restart=receiver.o.valid & ~deframer.o.valid | fires(framer.o))
        m.d.comb += [
            receiver.line.eq(self.rx),
            receiver.period.eq(self.period),
            transmitter.period.eq(self.period),
            self.tx.eq(transmitter.line),
            deframer.expired.eq(expired),
        ]
        m.d.sync += self.busy.eq(deframer.o.valid)
        self._serve(m, deframer, replies.i, expired)
        return m

    def _timer(self, m: Module, restart: Expression) -> Signal:
        cycles, bit_times, expired = Signal(PERIOD_BITS), Signal(range(self._patience + 1)), Signal()
        m.d.comb += expired.eq(bit_times == self._patience)
        with m.If(restart):
            m.d.sync += [cycles.eq(1), bit_times.eq(0)]
        with m.Elif(cycles < self.period):
            m.d.sync += cycles.eq(cycles + 1)
        with m.Elif(~expired):
            m.d.sync += [cycles.eq(1), bit_times.eq(bit_times + 1)]
        return expired

    def _allowed(self, m: Module, request: Expression) -> Signal:
        """Whether the request of a cycle ago is in range."""
        allowed, address, count = Signal(), request.address, request.count
        with m.Switch(request.operation):
            with m.Case(Operation.HELLO, Operation.WAIT):
                m.d.sync += allowed.eq(1)
            with m.Case(Operation.READ_MEMORY, Operation.WRITE_MEMORY):
                m.d.sync += allowed.eq((count <= MAX_DATA) & (address + count <= self._memory_bytes))
            with m.Case(Operation.READ_REGISTER, Operation.WRITE_REGISTER):
                m.d.sync += allowed.eq(
                    (count == REGISTER_BYTES) & (Cat(address[:2], address[ADDRESS_BITS:]) == 0)
                )
            with m.Default():
                m.d.sync += allowed.eq(0)
        return allowed

    def _serve(self, m: Module, deframer: Deframer, out: Expression, expired: Signal) -> None:
        request, axi, memory = deframer.o.p, self.registers, self.memory.request
        operation, allowed = request.operation, self._allowed(m, request)
        greeted, last, repeated, follows = Signal(), Signal.like(request.sequence), Signal(), Signal()
        m.d.sync += [
            repeated.eq(request.sequence == last),
            follows.eq(request.sequence == (last + 1)[: len(last)]),
        ]
        # `outcome` is that of the last request in sequence, which a repeated write gets again.
        result, outcome = Signal(8), Signal(8)
        index, header_index, length = (
            Signal.like(request.count),
            Signal(range(REPLY_BYTES)),
            Signal.like(request.count),
        )
        value = register(8 * GREETING_BYTES)
        writes = wire(m, (operation == Operation.WRITE_MEMORY) | (operation == Operation.WRITE_REGISTER))
        m.d.comb += [
            deframer.index.eq(index),
            axi.wstrb.eq(0xF),
            axi.bready.eq(1),
            axi.rready.eq(1),
        ]
        m.d.sync += [
            memory.valid.eq(0),
            *assign(memory.p, address=request.address + index, write=writes, byte=deframer.byte),
        ]

        # An access that has timed out stays on the bus, as AXI demands, and holds up later ones.
        on_bus, answered = Signal(), wire(m, axi.bvalid | axi.rvalid)
        for valid, ready in (
            (axi.awvalid, axi.awready),
            (axi.wvalid, axi.wready),
            (axi.arvalid, axi.arready),
        ):
            with m.If(ready):
                m.d.sync += valid.eq(0)
        with m.If(answered):
            m.d.sync += on_bus.eq(0)

        def reply(code: Expression, data_bytes: Expression = 0, *, in_sequence: bool = True) -> None:
            m.d.sync += [result.eq(code), length.eq(data_bytes), index.eq(0), header_index.eq(0)]
            if in_sequence:
                m.d.sync += outcome.eq(code)
            m.next = "HEADER"

        with m.FSM():
            with m.State("IDLE"), m.If(deframer.o.valid):
                m.d.sync += index.eq(0)
                m.next = "DECIDE"
            with m.State("DECIDE"):
                with m.If(operation == Operation.HELLO):
                    greeting = Const(pack(Greeting(protocol.VERSION, self._memory_bytes)), len(value))
                    m.d.sync += [greeted.eq(1), last.eq(request.sequence), value.eq(greeting)]
                    reply(Result.DONE, GREETING_BYTES)
                with m.Elif(~greeted | ~(follows | repeated)):
                    reply(Result.OUT_OF_SEQUENCE, in_sequence=False)
                with m.Else():
                    m.d.sync += last.eq(request.sequence)
                    with m.If(~allowed):
                        reply(Result.REFUSED)
                    with m.Elif(writes & repeated):
                        reply(outcome)
                    with m.Elif(writes):
                        m.next = "FETCH"
                    with m.Elif(operation == Operation.READ_MEMORY):
                        reply(Result.DONE, request.count)
                    with m.Elif(operation == Operation.READ_REGISTER):
                        m.next = "ADDRESS"
                    with m.Else():
                        m.next = "WAIT"
            with m.State("WAIT"):
                m.d.sync += index.eq(index + 1)
                with m.If(self.irq | (index == request.count)):
                    reply(Result.DONE)
            # A byte takes two cycles, which leaves the chip every other one.
            with m.State("FETCH"):
                with m.If(index != request.count):
                    m.next = "STORE"
                with m.Elif(operation == Operation.WRITE_REGISTER):
                    m.next = "ADDRESS"
                with m.Else():
                    reply(Result.DONE)
            with m.State("STORE"):
                m.d.sync += memory.valid.eq(operation == Operation.WRITE_MEMORY)
                m.d.sync += [value[:32].eq(Cat(value[8:32], deframer.byte)), index.eq(index + 1)]
                m.next = "FETCH"
            with m.State("ADDRESS"):
                with m.If(~on_bus):
                    m.d.sync += [
                        on_bus.eq(1),
                        Cat(axi.awvalid, axi.wvalid, axi.arvalid).eq(Cat(writes, writes, ~writes)),
                        axi.awaddr.eq(request.address),
                        axi.araddr.eq(request.address),
                        axi.wdata.eq(value),
                    ]
                    m.next = "ANSWER"
                with m.Elif(expired):
                    reply(Result.BUS_TIMEOUT)
            with m.State("ANSWER"):
                with m.If(answered & Mux(writes, axi.bresp, axi.rresp)[1]):
                    reply(Result.BUS_ERROR)
                with m.Elif(answered):
                    m.d.sync += value[:32].eq(axi.rdata)
                    reply(Result.DONE, Mux(writes, 0, REGISTER_BYTES))
                with m.Elif(expired):
                    reply(Result.BUS_TIMEOUT)
            with m.State("HEADER"):
                ends = header_index == REPLY_BYTES - 1
                byte = Cat(result, request.sequence).word_select(header_index, 8)
                m.d.comb += [out.valid.eq(1), *assign(out.p, byte=byte, last=ends & (length == 0))]
                with m.If(out.ready):
                    m.d.sync += header_index.eq(header_index + 1)
                    with m.If(ends):
                        m.next = "NEXT"
            with m.State("NEXT"):
                m.d.sync += index.eq(index + 1)
                with m.If(index == length):
                    m.d.comb += deframer.o.ready.eq(1)
                    m.next = "IDLE"
                with m.Elif(operation == Operation.READ_MEMORY):
                    m.d.sync += memory.valid.eq(1)
                    m.next = "LOAD"
                with m.Else():
                    m.next = "DATA"
            with m.State("LOAD"), m.If(self.memory.response.valid):
                m.d.sync += value[:8].eq(self.memory.response.payload)
                m.next = "DATA"
            with m.State("DATA"):
                m.d.comb += [out.valid.eq(1), *assign(out.p, byte=value[:8], last=index == length)]
                with m.If(out.ready):
                    m.d.sync += value.eq(value[8:])
                    m.next = "NEXT"
