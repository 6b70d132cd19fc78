"""Errors that say which command went wrong, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from minimaia_hw.spec import registers
from minimaia_hw.spec.commands import AnyEngine, Signal, WaitMode, decode, members
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import RaceError
from minimaia_hw.spec.registers import FAULTS, Fault
from minimaia_sim.golden import Race

from .health import failures
from .queue import Queue, queue_index


@dataclass
class Names:
    """What the user calls things while an explicit program runs."""

    config: Config
    chip: str = ""
    """What its nodes' names start with, in a pod."""
    semaphores: dict[tuple[int, int], str] = field(default_factory=dict)
    """By node and number."""
    first_commands: dict[Queue, int] = field(default_factory=dict)
    """Commands are counted from the start of the program."""

    def command(self, queue: Queue, number: int) -> str:
        entry = queue.entries.get(number)
        source = f" ({entry.source})" if entry else ""
        number -= self.first_commands.get(queue, 0)
        return f"{self.queue(queue.tile, queue.engine)}, command {number}{source}"

    def queue(self, node: int, engine: AnyEngine) -> str:
        return f"{self.chip}{self.config.node_name(node)} {engine.name.lower()}"

    def signalled(self, node: int, signal: Signal) -> str:
        """The semaphores that a command of `node` adds to."""
        if not signal.nodes:
            return self.semaphore(node, signal.semaphore)
        places: dict[str, list[int]] = {}
        for other in members(signal.nodes):
            places.setdefault(self.semaphore(other, signal.semaphore), []).append(other)
        return " and ".join(f"{name} on {self.nodes(nodes)}" for name, nodes in places.items())

    def nodes(self, nodes: Sequence[int]) -> str:
        tiles = [str(node) for node in nodes if node != self.config.tiles]
        parts = [f"tile{'s' * (len(tiles) > 1)} {', '.join(tiles)}"] * bool(tiles)
        return " and ".join(parts + ["the hub"] * (len(tiles) < len(nodes)))

    def semaphore(self, tile: int, number: int) -> str:
        name = self.semaphores.get((tile, number))
        return f"semaphore {number}" if name is None else f'"{name}"'


def waiters(queues: list[Queue], names: Names) -> Iterator[str]:
    """A line for each queue of a stalled chip that has work left."""
    for queue in queues:
        if queue.completed == queue.issued:
            continue
        unmet = []
        for wait in decode(queue.entries[queue.completed].command)[0].waits:
            held = queue.backend.read_register(registers.semaphore_address(queue.tile, wait.semaphore))
            name = names.semaphore(queue.tile, wait.semaphore)
            if wait.mode == WaitMode.CONSUME and held < wait.amount:
                unmet.append(f"{wait.amount} of {name}, which holds {held}")
            elif wait.mode == WaitMode.REACH and (held - wait.amount) & 0x8000:
                unmet.append(f"{name} to reach {wait.amount}, which holds {held}")
        yield f"{names.command(queue, queue.completed)} waits for {', and '.join(unmet)}"


def faults(queues: list[Queue], names: Names) -> Iterator[str]:
    yield from (names.chip + line for line in failures(queues[0].backend, names.config))
    for queue in queues:
        if cause := queue.read(registers.Queue.FAULT_CAUSE):
            number = queue.unwrap(queue.read(registers.Queue.FAULT_COMMAND))
            yield f"{names.command(queue, number)}: {_explain(queue, number, cause, names)}"


def _explain(queue: Queue, number: int, cause: int, names: Names) -> str:
    if cause not in FAULTS:
        return f"unknown fault {cause}"
    meaning, subject = FAULTS[Fault(cause)]
    detail = queue.read(registers.Queue.FAULT_DETAIL)
    if subject is None:
        return meaning
    if cause == Fault.OVERFLOW:
        sent = decode(queue.entries[number].command)[0].signals if number in queue.entries else ()
        signal = next((each for each in sent if each.amount and each.semaphore == detail), Signal(detail))
        return f"{meaning} ({names.signalled(queue.tile, signal)})"
    if cause == Fault.BAD_INDEX:
        detail -= detail >> 31 << 32
    return f"{meaning} ({subject} {hex(detail) if subject.endswith('address') else detail})"


def race(queues: list[Queue], names: Names, found: Race) -> RaceError:
    commands = [command for command in (found.first, found.second) if command is not None]
    lines = [f"  {names.command(queues[queue_index(t, engine)], number)}" for t, engine, number in commands]
    return RaceError("\n".join([f"{found.what} ({found.space} address {found.address:#x})", *lines]))
