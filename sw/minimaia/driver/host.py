"""Runs the chips of one host together, and turns what they report into errors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

from minimaia_hw.spec.errors import DeadlockError, DeviceError, Error, RaceError
from minimaia_hw.spec.registers import Status
from minimaia_sim.golden import Race

from . import health, reports
from .interrupts import deferred_interrupt
from .progress import Progress

if TYPE_CHECKING:
    from .driver import Driver

LONGEST_WAIT = 10_000
"""Cycles between looks at the device: a small fraction of a second on the RTL, for Ctrl-C's sake."""
COMMAND_CYCLES = 4
"""No engine gets through its commands faster than one in this many cycles."""

Goals = Mapping["Driver", Sequence[int]]
"""For some chips, how many commands each queue is to complete."""


class Host:
    """A lone device has one of its own. In a pod, any chip may wait for any other, so all rings are fed."""

    def __init__(self, drivers: Sequence["Driver"], on_reset: Callable[[], None] = lambda: None) -> None:
        self.drivers, self._on_reset = drivers, on_reset
        self._queues = [queue for driver in drivers for queue in driver.queues]
        self.progress = Progress()
        self.failure: Error | None = None
        self.interrupted = False
        """Whether Ctrl-C ended the last wait."""
        self.in_transfer = False
        """Whether a transfer is only partly queued, so that a chip may get data that it does not wait for."""
        self._has_run = False
        """Whether the chips have worked since all were last checked for errors."""
        self._rested_at: int | None = None
        """How many commands were complete at the last look, if no chip could then proceed."""
        for driver in drivers:
            driver.host = self

    def drain(self, drivers: Sequence["Driver"]) -> None:
        """Run until every command of these chips is complete."""
        drivers[0].check()
        drivers = self.drivers if self.in_transfer else drivers
        try:
            self.run_until({driver: [queue.issued for queue in driver.queues] for driver in drivers})
        finally:
            self.progress.close()
        # The last command can complete on corrupt data, and scrubbing finds errors at any time.
        suspects = self.drivers if self._has_run else drivers
        if drivers[0].config.sram_ecc and any(driver.status() & Status.FAULT for driver in suspects):
            self._fault()
        self._has_run = False
        for driver in drivers:
            driver.memory.settle(torn=False)

    def run_until(self, goals: Goals) -> None:
        self._rested_at = None
        try:
            while not _reached(goals):
                with deferred_interrupt():
                    self._advance(goals)
        except KeyboardInterrupt:
            self.interrupted = True
            raise
        self.interrupted = False
        for driver in goals:
            for queue in driver.queues:
                queue.forget()

    def push(self) -> bool:
        """Fill the rings. Returns whether anything was new."""
        if len(self.drivers) > 1:
            self.drivers[0].backend.wait(0)  # So that the chips' doorbells ring at the same time.
        # In the order of the engines, so that loads start first.
        return sum(queue.push() for queue in self._queues) > 0

    def reset(self, fences: Mapping["Driver", Iterable[int]]) -> None:
        """Give up all unfinished work, and start afresh with memory as it is."""
        self.failure = DeviceError("a reset did not finish")
        self._distrust_if_corrupt()
        for driver in self.drivers:
            driver.memory.settle(torn=True)
        for driver, tiles in fences.items():
            driver.fence(tiles)
        for driver in self.drivers:
            driver.restart()
        self._on_reset()
        self.failure, self.interrupted = None, False
        for driver in self.drivers:
            if driver.observer:
                driver.observer.was_reset()

    def _advance(self, goals: Goals) -> None:
        self._has_run = True
        # The status is read first: if it says stalled, the counts read after it are final.
        statuses = [driver.status() for driver in self.drivers]
        for queue in self._queues:
            queue.poll()
        if any(status & Status.FAULT for status in statuses):
            self._fault()
        pushed = self.push()
        if _reached(goals):
            return
        completed, issued = sum(q.completed for q in self._queues), sum(q.issued for q in self._queues)
        self._check_progress(statuses, None if pushed else completed)

        self.progress.show(completed, issued)
        # Come back before a ring can run dry while the host holds, or is about to make, more commands.
        more = [queue.slots for queue in self._queues if queue.rung < queue.issued]
        for driver, counts in goals.items():
            if later := sum(queue.issued for queue in driver.queues) - sum(counts):
                more.append(later)
        backend = self.drivers[0].backend
        try:
            backend.wait(min([LONGEST_WAIT, *(COMMAND_CYCLES * count for count in more if backend.timed)]))
        except Race as race:
            driver = self.drivers[race.chip]
            self._fail(reports.race(driver.queues, driver.names, race))

    def _check_progress(self, statuses: Sequence[int], completed: int | None) -> None:
        """Chips are read one by one, and one may free another in between. So it takes two looks to be sure.

        A chip with a packet that is not acknowledged is neither stalled nor idle.
        """
        at_rest = all(status & (Status.STALLED | Status.IDLE) for status in statuses)
        before, self._rested_at = self._rested_at, completed if at_rest else None
        if self._rested_at is None or before != self._rested_at:
            return
        if any(status & Status.STALLED for status in statuses):
            lines = [line for x in self.drivers for line in reports.waiters(x.queues, x.names)]
            self._fail(DeadlockError("\n  ".join(["no engine can proceed.", *lines])))
        self._fail(DeviceError("the device is idle, but has not completed the commands it was given"))

    def _fault(self) -> NoReturn:
        self._distrust_if_corrupt()
        lines = [line for driver in self.drivers for line in reports.faults(driver.queues, driver.names)]
        self._fail(DeviceError("\n  ".join(["the device faulted.", *lines])))

    def _distrust_if_corrupt(self) -> None:
        """Commands that were under way complete in spite of an uncorrectable error, with wrong results."""
        if any(health.failures(driver.backend, driver.config) for driver in self.drivers):
            for driver in self.drivers:
                driver.memory.distrust()

    def _fail(self, error: Error) -> NoReturn:
        self.failure = error
        self.progress.close()
        for driver in self.drivers:
            if isinstance(error, RaceError):
                driver.memory.distrust()
            else:
                driver.memory.settle(torn=not isinstance(error, DeadlockError))
        raise error from None


def _reached(goals: Goals) -> bool:
    return all(
        queue.completed >= count
        for driver, counts in goals.items()
        for queue, count in zip(driver.queues, counts, strict=True)
    )
