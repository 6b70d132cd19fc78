"""Replays one semaphore, to find the signal that satisfied each wait."""

from bisect import bisect_left
from collections.abc import Iterator

from minimaia_hw.spec import commands
from minimaia_hw.spec.commands import WaitMode
from minimaia_hw.spec.registers import COUNT_BITS

from .recording import Command, Wait

_WRAP = 1 << COUNT_BITS


class Ledger:
    """A semaphore's history since the host last set it. Its totals do not wrap."""

    def __init__(self, name: str, value: int) -> None:
        self._name, self._consumed = name, 0
        self._totals = [value]
        self._senders: list[Command | None] = [None]
        self._needs: list[tuple[Command, str, int]] = []
        self._known = value
        """The latest total that the semaphore is known to have had."""

    def signal(self, sender: Command, amount: int) -> None:
        self._totals.append(self._totals[-1] + amount)
        self._senders.append(sender)
        self._known = self._totals[-1]

    def expect(self, sender: Command) -> None:
        """Another chip has queued a send that will add 1. Its sends land in that order."""
        self._totals.append(self._totals[-1] + 1)
        self._senders.append(sender)

    def passed(self, waiter: Command, wait: commands.Wait) -> None:
        if wait.mode == WaitMode.CONSUME:
            self._consumed += wait.amount
            need = self._consumed
        else:
            # The threshold wraps, so it stands for the nearest total that would show as it.
            ahead = wait.amount - (self._known - self._consumed)
            need = self._known + (ahead + _WRAP // 2) % _WRAP - _WRAP // 2
        self._known = max(self._known, need)
        self._needs.append((waiter, self.text(wait), need))

    def text(self, wait: commands.Wait) -> str:
        if wait.mode == WaitMode.CONSUME:
            return f"{wait.amount} of {self._name}"
        return f"{self._name} to reach {wait.amount}"

    def settle(self) -> Iterator[tuple[Command, Wait]]:
        """Only at the end: a waiter can start before the sender, with a second signal to send, completes."""
        for waiter, text, need in self._needs:
            at = bisect_left(self._totals, need)
            yield waiter, Wait(text, self._senders[at] if at < len(self._senders) else None)
