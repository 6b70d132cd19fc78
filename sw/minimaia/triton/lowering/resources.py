"""What a program needs in device memory besides tensors: constants, and scratch space."""

from collections import Counter

from ...base.cutting import round_up
from ...base.spaces import MemoryKind, Space
from ...base.view import View
from ...driver.memory import ALIGNMENT
from ...tile import Scratch, Task


class Resources:
    def __init__(self) -> None:
        self.space, self.constants = Space("constants", MemoryKind.DEVICE), bytearray()
        self._addresses: dict[bytes, int] = {}
        self._scratch: dict[tuple[int | None, int, int], Scratch] = {}
        self._taken: Counter[int] = Counter()
        self._task: Task | None = None

    @property
    def has_scratch(self) -> bool:
        return bool(self._scratch)

    def constant(self, data: bytes, like: View) -> View:
        """`data` is laid out as `like`."""
        if data not in self._addresses:
            self._addresses[data] = len(self.constants)
            self.constants += data.ljust(round_up(len(data), ALIGNMENT), b"\0")
        return like.at(self._addresses[data], self.space)

    def scratch(self, task: Task, size: int) -> Space:
        """It is the task's own. The tile's later tasks use it again."""
        if self._task is not task:
            self._task, self._taken = task, Counter()
        size = 1 << (size - 1).bit_length()
        self._taken[size] += 1
        return self._scratch.setdefault((task.tile, size, self._taken[size]), Scratch(size))
