"""Queues a transfer on all the chips that it involves, as rounds that overlap."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from minimaia_hw.spec.errors import DeviceError, OutOfMemoryError
from minimaia_hw.spec.topology import Topology

from ...base.calls import Call, active_call
from ...base.source import caller
from ...driver.memory import Storage
from ...driver.observer import Operation
from ...runtime import Runtime, synchronize
from .hub import Hub
from .ring import Arrival, Part

Uses = Mapping[int, tuple[Sequence[Storage], Sequence[Storage]]]
"""By chip, the allocations that it reads and those that it writes."""
Reserved = list[tuple[Part, Part, list[Arrival]]]


class Round(NamedTuple):
    nbytes: int
    """The most that it takes of any chip's ring, all at its first step."""
    steps: Iterator[None]


class Network:
    def __init__(self, runtimes: Sequence[Runtime], topology: Topology) -> None:
        self.hubs = [Hub(chip, runtime) for chip, runtime in enumerate(runtimes)]
        self.topology = topology
        self.room = self.hubs[0].ring.size // 2
        """The bytes of a ring that the rounds under way may take. A round takes at most half of that."""

    @contextmanager
    def transfer(self, name: str, uses: Uses) -> Iterator[None]:
        """The block queues commands on these chips' hubs."""
        host = self.hubs[0].runtime.driver.host
        self.hubs[0].runtime.driver.check()
        for chip in uses:
            self.hubs[chip].runtime.refuse_in_capture(f"{name}, which sends to other chips,")
        self._check_routes(name, list(uses))
        if host.in_transfer:  # The last one was cut short.
            synchronize(self.hubs[0].runtime.peers)
            for hub in self.hubs:
                hub.close_inboxes()
        source, host.in_transfer = f"{name} at {caller()}", False
        call = active_call.get() or Call()
        with ExitStack() as stack:
            for chip, (reads, writes) in uses.items():
                operation = Operation(source, reads, writes, call)
                stack.enter_context(self.hubs[chip].runtime.scheduling(operation, [*reads, *writes]))
                self.hubs[chip].begin(source)
            host.in_transfer = True
            yield
        host.in_transfer = False

    def reserve(self, copies: Iterable[tuple[Part, Part]]) -> Reserved:
        """Each copy is a source and a target. Credits go ahead of the data, or chips would take turns."""
        hubs = self.hubs
        return [(near, far, hubs[near.area.chip].reserve(hubs[far.area.chip], far)) for near, far in copies]

    def send(self, copies: Reserved) -> None:
        for near, far, after in copies:
            self.hubs[near.area.chip].send(self.hubs[far.area.chip], near, far, after)

    def run(self, rounds: Iterable[Round]) -> None:
        """Start a round at each tick, if there is room, and take the earlier ones a step further.

        So a command is queued a whole tick after the data that it waits for, and links do not run dry.
        """
        waiting, active = iter(rounds), deque[Round]()
        following = next(waiting, None)
        while following or active:
            if following and following.nbytes + sum(x.nbytes for x in active) <= self.room:
                active.append(following)
                following = next(waiting, None)
            if not active:
                raise OutOfMemoryError(
                    f"L2 has no room for a part from each of {len(self.hubs):,} chips: raise l2.kib"
                )
            goes_on = [next(x.steps, False) is None for x in reversed(active)]
            while goes_on and not goes_on.pop():
                active.popleft()

    def _check_routes(self, name: str, chips: list[int]) -> None:
        if (self.topology.distances[chips[0], chips] >= 0).all():
            return
        reach = (self.topology.distances[chips] >= 0).sum(axis=1)
        main = chips[reach.argmax()]
        others = [chip for chip in chips if self.topology.distances[main, chip] < 0]
        named = ", ".join(f"chip {chip}" for chip in others)
        raise DeviceError(f"{name} needs {named}, which failed links have cut off from chip {main}")
