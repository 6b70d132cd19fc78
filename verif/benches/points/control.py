"""What must be seen at the ports of a `CommandQueue`."""

from minimaia_hw.spec.commands import Opcode, WaitMode
from minimaia_hw.spec.registers import COUNT_BITS, Fault
from minimaia_hw.sync.semaphores import Action
from verif.benches.kit.coverage import Point
from verif.benches.kit.streams import fires

RING = Point("The ring is empty and full, and a fetch wraps round it", ["empty", "full", "wraps"])
OPCODES = Point("The engine takes each of its opcodes", [Opcode.VECTOR, Opcode.LOAD_PROGRAM])
WAITS = Point(
    "Every pair of waits is taken",
    [f"{first.name} and {second.name}" for first in WaitMode for second in WaitMode if first or second],
)
SIGNALS = Point("A plain and a wrapping signal are sent", [Action.ADD, Action.ADD_WRAPPING])
IN_FLIGHT = Point("One to nine commands are under way at once", range(1, 10))
STATES = Point("The queue shows each of its states", ["idle", "fetching", "waiting", "blocked", "busy"])
HALTED = Point("A halt holds back a command")
FAULTS = Point(
    "A bad command, an overflow, a lack of progress and an engine's fault are latched",
    [Fault.BAD_COMMAND, Fault.OVERFLOW, Fault.NO_PROGRESS, Fault.SRAM_RANGE],
)


def watch(bench):
    bench.spawn(_watch(bench.ports))
    return bench


def _watch(ports):
    in_flight = fetched = 0
    while True:
        yield
        status, ring = ports.status.get(), ports.ring.get()
        pending = (ring.doorbell - status.completed) % (1 << COUNT_BITS)
        RING.hit_if(empty=pending == 0, full=pending == 1 << ring.log2 > 1)
        if fires(ports.fetch.request):
            before, fetched = fetched, ports.fetch.request.payload.get().word
            RING.hit("wraps", when=fetched < before)
        if fires(ports.engine.command):
            OPCODES.hit(ports.engine.command.payload.get().opcode)
        if ports.waits.done.bits():
            WAITS.hit(" and ".join(Action(step.action).name for step in ports.waits.steps.get()))
        if ports.signals.done.bits():
            SIGNALS.hit(ports.signals.steps.get()[0].action)
        in_flight += status.starts - status.retires
        IN_FLIGHT.hit(in_flight)
        STATES.hit_if(**{name: status[name] for name in ("idle", "fetching", "waiting", "blocked", "busy")})
        HALTED.hit(when=pending and not (status.fetching or status.busy) and ports.halt.bits())
        FAULTS.hit(status.fault_cause)
