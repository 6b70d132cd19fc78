"""An engine's in-order command queue."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import Fifo
from ..parts.logic import Expression, any_of, any_outside, assign, bundle, copy, layout_of, wire
from ..parts.ports import FAULT, OWNER_BITS, EnginePort, ReadPort, first_fault
from ..spec.commands import (
    HEADER_BITS,
    MEMORY_ADDRESS_BITS,
    AnyEngine,
    Header,
    HubEngine,
    Opcode,
    WaitMode,
    opcodes_of,
)
from ..spec.registers import COUNT_BITS, Fault
from ..sync.semaphores import Action, SemaphorePort
from .fetch import RING, Fetcher

_IN_FLIGHT = 8
_SENDS_IN_FLIGHT = (1 << OWNER_BITS) - 1
"""Sends complete in order, a round trip after their last byte. With fewer, some ports would run dry."""

QUEUE_STATUS = data.StructLayout(
    {
        "completed": COUNT_BITS,
        "fault_cause": 4,
        "fault_command": COUNT_BITS,
        "fault_detail": 32,
        "idle": 1,
        "blocked": 1,
        "busy": 1,
        "waiting": 1,
        "fetching": 1,
        "starts": 1,
        "retires": 1,
    }
)
"""`blocked`: only a semaphore can let it go on. `busy`: a command is past its waits, not complete."""


class CommandQueue(wiring.Component):
    """Fetch each command, check it, take its waits, hand it to the engine, and signal once it is done.

    The first fault is latched. No command starts while `halt` is high. `expired` is the watchdog's
    verdict, and is a fault unless the queue has nothing that it could do. A signal may name any of
    the set `nodes`, and `targets` then holds them.
    """

    ring: data.View
    halt: Signal
    expired: Signal
    nodes: Signal
    fetch: Expression
    waits: Expression
    signals: Expression
    targets: Signal
    engine: Expression
    status: data.View

    def __init__(self, engine: AnyEngine, word_bytes: int, target_bits: int = 0) -> None:
        self._engine, self._word_bytes = engine, word_bytes
        self._depth = _SENDS_IN_FLIGHT + 1 if isinstance(engine, HubEngine) else _IN_FLIGHT
        self._signal = data.StructLayout(
            {"semaphore": 6, "amount": COUNT_BITS, "wrap": 1, "nodes": target_bits}
        )
        super().__init__(
            {
                "ring": In(RING),
                "halt": In(1),
                "expired": In(1),
                "nodes": In(target_bits),
                "fetch": Out(ReadPort(MEMORY_ADDRESS_BITS, word_bytes)),
                "waits": Out(SemaphorePort()),
                "signals": Out(SemaphorePort()),
                "targets": Out(target_bits),
                "engine": Out(EnginePort()),
                "status": Out(QUEUE_STATUS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fetcher = fetcher = Fetcher(self._word_bytes)
        retirement = data.StructLayout({"signals": data.ArrayLayout(self._signal, 2), "sync": 1})
        m.submodules.retiring = retiring = Fifo(retirement, self._depth)
        wiring.connect(m, fetcher.port, wiring.flipped(self.fetch))
        m.d.comb += fetcher.ring.eq(self.ring)

        started, completed = Signal(OWNER_BITS), Signal(COUNT_BITS)
        drained = wire(m, started == completed[:OWNER_BITS])
        has_room: Expression = retiring.i.ready
        if self._depth > _SENDS_IN_FLIGHT:  # The owner's bits must tell all that are in flight apart.
            has_room = (started - completed)[:OWNER_BITS] != _SENDS_IN_FLIGHT
        refusal = self._start(m, fetcher.o, retiring.i, started, drained, has_room)
        overflow = self._retire(m, retiring.o, completed)

        idle, blocked = wire(m, completed == self.ring.doorbell), self.waits.refused & drained
        m.d.comb += assign(self.status, completed=completed, idle=idle, blocked=blocked, busy=~drained)
        m.d.comb += assign(
            self.status, waiting=self.waits.valid, fetching=~idle & ~fetcher.o.valid, starts=retiring.i.valid
        )
        stuck = bundle(FAULT)
        m.d.comb += assign(
            stuck, cause=Mux(self.expired & ~idle & ~blocked, Fault.NO_PROGRESS, 0), owner=completed
        )

        # They are zero until a fault, as the registers that show them must be.
        fault, latched, command = bundle(FAULT), Signal(), Signal(COUNT_BITS)
        raised = wire(m, first_fault(self.engine.fault, self.fetch.fault, overflow, refusal, stuck))
        with m.If(~latched & raised.cause.any()):
            m.d.sync += [fault.eq(raised), command.eq(completed), latched.eq(1)]
        wraps = fault.owner < command[:OWNER_BITS]
        m.d.comb += assign(
            self.status,
            fault_cause=Mux(latched, fault.cause, 0),
            fault_command=Cat(fault.owner, command[OWNER_BITS:] + wraps),
            fault_detail=fault.detail,
        )
        return m

    def _start(
        self,
        m: Module,
        fetched: stream.Interface,
        retiring: stream.Interface,
        started: Signal,
        drained: Signal,
        has_room: Expression,
    ) -> Expression:
        header = layout_of(Header)(fetched.p.bits[:HEADER_BITS])
        first, second = header.waits
        valid = (
            fetched.p.intact
            & header.opcode.matches(*opcodes_of(self._engine))
            & Cat(wait.mode.matches(*WaitMode) for wait in header.waits).all()
            & ~(first.mode.any() & second.mode.any() & (first.semaphore == second.semaphore))
            & ~any_of(any_outside(signal.nodes, self.nodes) | signal.chip.any() for signal in header.signals)
        )
        is_sync = header.opcode == Opcode.SYNC
        command = self.engine.command
        m.d.comb += assign(command.p, opcode=header.opcode, owner=started, body=fetched.p.bits[HEADER_BITS:])
        m.d.comb += retiring.p.sync.eq(is_sync)
        for step, wait in zip(self.waits.steps, header.waits, strict=True):
            m.d.comb += [step.action.eq(wait.mode), *copy(step, wait, "semaphore amount")]
        for kept, signal in zip(retiring.p.signals, header.signals, strict=True):
            m.d.comb += copy(kept, signal, "semaphore amount wrap nodes")

        refusal = bundle(FAULT)
        m.d.comb += refusal.owner.eq(started)
        with m.FSM(name="start"):
            with m.State("CHECK"):
                with m.If(fetched.valid & ~self.halt & has_room & (header.overlap | drained)):
                    with m.If(~valid):
                        m.next = "REFUSE"
                    with m.Elif(first.mode.any() | second.mode.any()):
                        m.next = "WAIT"
                    with m.Else():
                        m.next = "DISPATCH"
            with m.State("WAIT"):
                m.d.comb += self.waits.valid.eq(1)
                with m.If(self.waits.done):
                    m.next = "DISPATCH"
            with m.State("DISPATCH"):
                m.d.comb += command.valid.eq(~is_sync & ~self.halt)
                with m.If((is_sync | command.ready) & ~self.halt):
                    m.d.comb += [fetched.ready.eq(1), retiring.valid.eq(1)]
                    m.d.sync += started.eq(started + 1)
                    m.next = "CHECK"
            with m.State("REFUSE"):
                m.d.comb += refusal.cause.eq(Mux(drained, Fault.BAD_COMMAND, 0))
        return refusal

    def _retire(self, m: Module, retiring: stream.Interface, completed: Signal) -> Expression:
        finished, second = Signal(range(self._depth + 2)), Signal()
        signal = wire(m, self._signal(Mux(second, retiring.p.signals[1], retiring.p.signals[0])))
        step = self.signals.steps[0]
        m.d.comb += [*copy(step, signal, "semaphore amount"), self.targets.eq(signal.nodes)]
        m.d.comb += step.action.eq(Mux(signal.wrap, Action.ADD_WRAPPING, Action.ADD))

        overflowed = Signal()
        with m.If(self.signals.refused):
            m.d.sync += overflowed.eq(1)
        with m.If(retiring.valid & (retiring.p.sync | finished.any()) & ~overflowed):
            m.d.comb += self.signals.valid.eq(signal.amount.any())
            with m.If(self.signals.done | ~signal.amount.any()):
                m.d.sync += second.eq(~second)
                with m.If(second):
                    m.d.comb += [retiring.ready.eq(1), self.status.retires.eq(1)]
                    m.d.sync += completed.eq(completed + 1)
        m.d.sync += finished.eq(finished + self.engine.done - (retiring.ready & ~retiring.p.sync))

        overflow = bundle(FAULT)
        m.d.comb += assign(
            overflow, cause=Mux(overflowed, Fault.OVERFLOW, 0), owner=completed, detail=signal.semaphore
        )
        return overflow
