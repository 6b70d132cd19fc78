"""Groups of chips on other MPI ranks. Rank 0 sends requests, and the others answer them.

The communicator is mpi4py's, which only the `mpi` command imports. A message's tag names its group.
"""

import os
import time
from contextlib import ExitStack
from itertools import count
from typing import Any

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import DeviceError, Error

from .group import Chips, Group, Request

_SPIN_SECONDS, _LONGEST_NAP = 0.002, 0.005
_OPEN, _CLOSE, _STOP = "open", "close", "stop"


class _RemoteChips:
    """A `Group` on another rank. Its first answer tells whether it has opened."""

    def __init__(self, world: "World", rank: int, config: Config, numbers: range, threads: int) -> None:
        self.numbers = numbers
        self._world, self._rank, self._tag = world, rank, next(world.tags)
        self._owed = False
        world.groups.add(self)
        self.ask(Request(_OPEN, (config, numbers, threads)))

    def ask(self, request: Request) -> None:
        if self not in self._world.groups:
            raise DeviceError(f"rank {self._rank} has stopped, as the script has ended")
        self._take()
        self._world.communicator.send((self._tag, request), self._rank, self._tag)
        self._owed = request.method != _CLOSE

    def answer(self) -> Any:
        if isinstance(result := self._take(), Error):
            raise result
        return result

    def close(self) -> None:
        if self in self._world.groups:
            self.ask(Request(_CLOSE))
            self._world.groups.remove(self)

    def _take(self) -> Any:
        """Also an answer that an error left unread, as its rank may be waiting to deliver it."""
        if not self._owed:
            return None
        result, self._owed = _receive(self._world.communicator, source=self._rank, tag=self._tag), False
        return result


class World:
    """Rank 0's view of the other ranks."""

    def __init__(self, communicator: Any) -> None:
        self.communicator = communicator
        self.tags = count(1)
        self.groups: set[_RemoteChips] = set()

    def stop(self) -> None:
        for group in list(self.groups):
            group.close()
        for rank in range(1, self.communicator.size):
            self.communicator.send((0, Request(_STOP)), rank)


_worlds: list[World] = []


def lead(communicator: Any) -> World:
    """On rank 0: from now on, every pod shares its chips among the ranks."""
    _worlds.append(World(communicator))
    return _worlds[-1]


def serve(communicator: Any) -> None:
    """On every other rank: simulate chips until the world stops."""
    groups: dict[int, Chips] = {}
    while True:
        tag, request = _receive(communicator, source=0)
        if request.method == _STOP:
            return
        if request.method == _CLOSE:
            if tag in groups:
                groups.pop(tag).close()
            continue
        try:
            if request.method == _OPEN:
                groups[tag], result = Chips(*request.arguments), None
            else:
                groups[tag].ask(request)
                result = groups[tag].answer()
        except Error as error:
            result = type(error)(f"rank {communicator.rank}: {error}")
        communicator.send(result, 0, tag)


def open_groups(config: Config, chips: int, threads: int, stack: ExitStack) -> list[Group]:
    """The local group, and then one for each other rank that gets a chip. `stack` closes them.

    With `threads` of 0, a rank takes one core, and a process by itself all that it may use.
    """
    ranks = min(chips, _worlds[-1].communicator.size) if _worlds else 1
    threads = threads or (1 if _worlds else len(os.sched_getaffinity(0)))
    own, *others = (range(chips * rank // ranks, chips * (rank + 1) // ranks) for rank in range(ranks))
    # The local chips come first, so that the others find the simulator built.
    groups: list[Group] = [Chips(config, own, threads)]
    stack.callback(groups[0].close)
    for rank, numbers in enumerate(others, 1):
        groups.append(_RemoteChips(_worlds[-1], rank, config, numbers, threads))
        stack.callback(groups[-1].close)
    for group in groups[1:]:
        group.answer()
    return groups


def _receive(communicator: Any, **envelope: int) -> Any:
    """MPI's own wait would spin for ever and not see signals. This naps for a small part of a long wait."""
    began = time.monotonic()
    while (message := communicator.improbe(**envelope)) is None:
        if (waited := time.monotonic() - began) < _SPIN_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 64, _LONGEST_NAP))
    return message.recv()
