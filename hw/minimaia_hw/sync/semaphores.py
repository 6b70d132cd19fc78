"""A node's counting semaphores."""

from enum import IntEnum

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..guard.parity import add_parity
from ..parts.arbiter import RoundRobin
from ..parts.buffers import ram
from ..parts.guard import Guard
from ..parts.logic import Expression, one_hot_select, register, wire
from ..spec.commands import WaitMode
from ..spec.config import SEMAPHORES
from ..spec.registers import COUNT_BITS, Site


class Action(IntEnum):
    NONE = WaitMode.NONE
    CONSUME = WaitMode.CONSUME
    REACH = WaitMode.REACH
    SET = 3
    ADD = 4
    ADD_WRAPPING = 5


STEP = data.StructLayout({"action": 3, "semaphore": range(SEMAPHORES), "amount": COUNT_BITS})


class SemaphorePort(wiring.Signature):
    """Two steps on different semaphores, held while `valid` until `done` pulses.

    Both happen or neither. `refused` is high from a failed attempt until a semaphore changes, when the
    steps are tried again: a wait is then blocked, and an `ADD` would overflow.
    """

    def __init__(self) -> None:
        super().__init__(
            {"valid": Out(1), "steps": Out(data.ArrayLayout(STEP, 2)), "done": In(1), "refused": In(1)}
        )


class Semaphores(wiring.Component):
    """Serve the ports in turn: 3 cycles for one step, 5 for two. A reset takes 64 cycles to clear them.

    While `done` is high, `value` is what the first step left in its semaphore.
    """

    ports: list[Expression]
    value: Signal

    def __init__(self, ports: int) -> None:
        super().__init__({"ports": In(SemaphorePort()).array(ports), "value": Out(COUNT_BITS)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.counts = counts = ram(COUNT_BITS, SEMAPHORES, style="distributed")
        read, write = counts.read_port(domain="comb"), counts.write_port()
        m.submodules.arbiter = arbiter = RoundRobin(len(self.ports))

        # The step at hand is always `steps[0]`: the two swap places as the attempt goes on.
        steps, results = register(data.ArrayLayout(STEP, 2)), register(data.ArrayLayout(COUNT_BITS, 2))
        served, refused, possible = register(len(self.ports)), Signal(len(self.ports)), register(1)
        step, cleared = steps[0], Signal(range(SEMAPHORES))
        swap = [steps[0].eq(steps[1]), steps[1].eq(steps[0])]
        m.d.comb += [
            arbiter.requests.eq(Cat(port.valid for port in self.ports) & ~refused),
            Cat(port.refused for port in self.ports).eq(refused),
            read.addr.eq(step.semaphore),
            write.addr.eq(step.semaphore),
            write.data.eq(results[0]),
            self.value.eq(results[0]),
        ]

        adds = step.action[2]
        total = wire(m, read.data + Mux(adds, step.amount, ~step.amount) + ~adds)
        carry, low = total[COUNT_BITS], total[:COUNT_BITS]
        holds, result = Signal(), Signal(COUNT_BITS)
        m.d.comb += [holds.eq(1), result.eq(read.data)]
        with m.Switch(step.action):
            with m.Case(Action.CONSUME):
                m.d.comb += [holds.eq(carry), result.eq(low)]
            with m.Case(Action.REACH):
                m.d.comb += holds.eq(~low[-1])
            with m.Case(Action.SET):
                m.d.comb += result.eq(step.amount)
            with m.Case(Action.ADD):
                m.d.comb += [holds.eq(~carry), result.eq(low)]
            with m.Case(Action.ADD_WRAPPING):
                m.d.comb += result.eq(low)

        paired = register(1)
        with m.FSM() as fsm:
            with m.State("CLEAR"):
                m.d.comb += [write.addr.eq(cleared), write.data.eq(0), write.en.eq(1)]
                m.d.sync += cleared.eq(cleared + 1)
                with m.If(cleared.all()):
                    m.next = "CHOOSE"
            with m.State("CHOOSE"):
                m.d.comb += arbiter.taken.eq(1)
                with m.If(arbiter.requests.any()):
                    m.d.sync += [
                        steps.eq(one_hot_select(arbiter.grant, [port.steps for port in self.ports])),
                        served.eq(arbiter.grant),
                    ]
                    m.next = "TRY_FIRST"
            with m.State("TRY_FIRST"):
                m.d.sync += [results[0].eq(result), possible.eq(holds), paired.eq(steps[1].action.any())]
                m.next = "COMMIT_FIRST"
                with m.If(steps[1].action.any()):
                    m.d.sync += swap
                    m.next = "TRY_SECOND"
            with m.State("TRY_SECOND"):
                m.d.sync += [results[1].eq(result), possible.eq(possible & holds), *swap]
                m.next = "COMMIT_FIRST"
            with m.State("COMMIT_FIRST"):
                m.next = "CHOOSE"
                with m.If(possible):
                    m.d.comb += [write.en.eq(1), Cat(port.done for port in self.ports).eq(served)]
                    m.d.sync += [refused.eq(0), results[0].eq(results[1]), *swap]
                    with m.If(paired):
                        m.next = "COMMIT_SECOND"
                with m.Else():
                    m.d.sync += refused.eq(refused | served)
            with m.State("COMMIT_SECOND"):
                m.d.comb += write.en.eq(1)
                m.next = "CHOOSE"
        if isinstance(platform, Guard):
            trying = fsm.ongoing("TRY_FIRST") | fsm.ongoing("TRY_SECOND")
            add_parity(m, platform, "counts", [counts], Site.SEMAPHORES, used=trying)
        return m
