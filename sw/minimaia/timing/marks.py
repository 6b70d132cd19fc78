"""Places in a chip's commands at which to read its counters, without draining its queues."""

from collections import deque
from collections.abc import Callable, Sequence
from operator import ge

Action = Callable[[], None]


class Marks:
    def __init__(self) -> None:
        self.pending: deque[tuple[Sequence[int], list[Action]]] = deque()
        """How many commands of each queue come before a mark, and what to do once they are complete."""

    def add(self, counts: Sequence[int], action: Action) -> None:
        self.pending.append((counts, [action]))

    def postpone(self, queue: int, command: int, actions: list[Action]) -> list[Action]:
        """Keep a command's actions until the marks before it are passed. Returns those that need not wait."""
        for counts, later in reversed(self.pending):
            if counts[queue] <= command:
                later += actions
                return []
        return actions

    def check(self, completed: Sequence[int]) -> None:
        while self.pending and all(map(ge, completed, self.pending[0][0])):
            for action in self.pending.popleft()[1]:
                action()
