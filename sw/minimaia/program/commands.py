"""One node's command lists, and the semaphores that the user puts between them."""

import operator
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from minimaia_hw.spec.bitfields import pack
from minimaia_hw.spec.commands import AnyEngine, Engine, Signal, WaitMode
from minimaia_hw.spec.config import SEMAPHORES
from minimaia_hw.spec.errors import OutOfMemoryError, ShapeError

from ..base.source import caller
from ..driver.queue import Entry
from ..encoding.commands import SYNC, Work, seal, wait_bits
from ..scheduler.hazards import Hazards

MAX_AMOUNT = 0xFFFF


@dataclass(frozen=True, eq=False)
class Semaphore:
    name: str
    number: int
    initial: int
    owner: "Commands" = field(repr=False)


Amount = Semaphore | tuple[Semaphore, int]
Amounts = Amount | Sequence[Amount] | None


@dataclass(frozen=True)
class Links:
    """A command's waits and signals, packed."""

    waits: Sequence[int] = ()
    signals: Sequence[int] = ()


class Commands:
    def __init__(self, program: object, node: int, name: str, engines: Sequence[AnyEngine]) -> None:
        self.program, self.node, self.name = program, node, name
        self.semaphores: list[Semaphore] = []
        self._free = deque(range(SEMAPHORES))
        self._lists: dict[AnyEngine, list[Entry]] = {engine: [] for engine in engines}
        self._prologue: list[Entry] = []
        self._staged: Semaphore | None = None
        self._unfinished = {engine: Hazards() for engine in engines}

    def entries(self) -> dict[AnyEngine, list[Entry]]:
        return self._lists | {Engine.DMA_IN: self._prologue + self._lists[Engine.DMA_IN]}

    def semaphore(self, name: str | None, initial: int) -> Semaphore:
        self._check_free()
        name = f"semaphore {self._free[0]}" if name is None else str(name)
        initial = _whole(initial, 0, f'"{name}" starts at')
        self.semaphores.append(Semaphore(name, self._free.popleft(), initial, self))
        return self.semaphores[-1]

    def reserved(self, name: str) -> Semaphore:
        """One from the top down, so that it has the same number on every node."""
        self._check_free()
        self.semaphores.append(Semaphore(name, self._free.pop(), 0, self))
        return self.semaphores[-1]

    def links(self, wait: Amounts, signal: Amounts) -> Links:
        waits = []
        for semaphore, amount in totals(wait, self.program).items():
            if semaphore.owner is not self:
                raise ShapeError(
                    f'{self.name} cannot wait for "{semaphore.name}", which is {semaphore.owner.name}\'s: '
                    "a node waits only for its own semaphores"
                )
            waits.append(wait_bits(WaitMode.CONSUME, semaphore.number, amount))
        targets: dict[tuple[int, int], int] = {}
        for semaphore, amount in totals(signal, self.program).items():
            alike = semaphore.number, amount
            targets[alike] = targets.get(alike, 0) | 1 << semaphore.owner.node
        own = 1 << self.node
        return Links(
            waits, [pack(Signal(*alike, nodes=nodes * (nodes != own))) for alike, nodes in targets.items()]
        )

    def add(self, works: Sequence[Work], engine: AnyEngine, links: Links) -> None:
        """The first command waits and the last signals. What two of each cannot hold goes on `Sync`s."""
        commands: list[tuple[int, bool]] = []
        for work in works:
            overlap = self._may_overlap(work)
            commands += [(command, overlap or index > 0) for index, command in enumerate(work.commands)]
        waits, signals = _pairs(links.waits), _pairs(links.signals)
        commands = [(SYNC, True)] * (len(waits) - 1) + (commands or [(SYNC, True)])
        last = len(commands) - 1
        commands += [(SYNC, True)] * (len(signals) - 1)
        source = caller()
        for index, (command, overlap) in enumerate(commands):
            sealed = seal(
                command,
                waits[index] if index < len(waits) else (),
                signals[index - last] if index >= last else (),
                overlap,
            )
            self._lists[engine].append(Entry(sealed, source))

    def stage(self, load: Work) -> Links:
        """Put a load ahead of all the user's, where nothing can hold it up. Returns the wait for it."""
        self._staged = self._staged or self.semaphore("vector code", 0)
        signal = pack(Signal(self._staged.number, 1))
        self._prologue += [Entry(seal(command, (), (signal,), True), caller()) for command in load.commands]
        return Links([wait_bits(WaitMode.REACH, self._staged.number, len(self._prologue))])

    def _may_overlap(self, work: Work) -> bool:
        """Whether `work` reads nothing that its queue has written since it last waited for itself."""
        written = self._unfinished[work.engine]
        overlap = not work.commands or not any(any(written.writers(*view.span())) for view in work.reads)
        if not overlap:
            written = self._unfinished[work.engine] = Hazards()
        for view in work.writes:
            written.overwrite(*view.span(), work.engine, 0)
        return overlap

    def _check_free(self) -> None:
        if not self._free:
            raise OutOfMemoryError(
                f"a tile has {SEMAPHORES} semaphores, of which vector programs take one and collectives four"
            )


def totals(amounts: Any, program: object) -> dict[Semaphore, int]:
    """What a `wait` or a `signal` comes to for each semaphore."""
    sums: dict[Semaphore, int] = {}
    single = not isinstance(amounts, list | tuple) or _is_pair(amounts)
    for item in () if amounts is None else [amounts] if single else amounts:
        semaphore, amount = item if _is_pair(item) else (item, 1)
        if not isinstance(semaphore, Semaphore):
            raise ShapeError(f"expected a semaphore, (semaphore, amount) or a list of them, not {item!r}")
        if semaphore.owner.program is not program:
            raise ShapeError(f'semaphore "{semaphore.name}" belongs to another program')
        what = f'an amount of "{semaphore.name}" is'
        sums[semaphore] = _whole(sums.get(semaphore, 0) + _whole(amount, 1, what), 1, what)
    return sums


def _is_pair(item: object) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and not isinstance(item[1], Semaphore | tuple)


def _pairs(items: Sequence[int]) -> list[Sequence[int]]:
    return [items[start : start + 2] for start in range(0, len(items), 2)] or [()]


def _whole(value: Any, least: int, what: str) -> int:
    if not hasattr(value, "__index__") or not least <= value <= MAX_AMOUNT:
        raise ShapeError(f"{what} a whole number from {least} to {MAX_AMOUNT}, not {value!r}")
    return operator.index(value)
