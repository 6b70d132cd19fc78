"""What the runtime needs to start an explicit program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ..driver.memory import Storage
from ..driver.queue import Entry


@runtime_checkable
class RaceChecker(Protocol):
    """A backend that can look for races, as the model can."""

    check_races: bool

    def forget_sram(self) -> None: ...


@dataclass
class Launch:
    """An explicit program, ready for the rings."""

    commands: Mapping[int, Sequence[Entry]]
    """By queue."""
    semaphores: Mapping[tuple[int, int], tuple[str, int]]
    """The name and initial value of each, by tile and number."""
    reads: set[Storage]
    writes: set[Storage]
    finished: bool = False
