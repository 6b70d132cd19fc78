"""The commands of one chip's hub: between tensors and its ring, sums in the ring, and sends out of it."""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from itertools import accumulate
from operator import add

from minimaia_hw.spec.commands import STREAMS, Engine, HubEngine, WaitMode
from minimaia_hw.spec.config import SEMAPHORES
from minimaia_hw.spec.formats import I32, Format
from minimaia_hw.spec.network import MOST_PAYLOAD

from ...base.spaces import MemoryKind
from ...base.view import View
from ...driver.queue import COUNT_MASK, queue_index
from ...encoding import dma, network, vector
from ...encoding.commands import wait_bits
from ...encoding.functions import kernel_for
from ...runtime import Runtime
from ...scheduler.linker import Span, first_free_semaphore
from ...vector import Kernel
from .parts import MOST_PACKETS
from .ring import Arrival, Inbox, Part, Ring

MOST_TERMS = STREAMS - 1
_CLEARING_STEPS = 16
"""The ring is cleared for other chips in about so many steps a lap."""
_ROUND_TRIP_BYTES = 3 * MOST_PAYLOAD
"""What a port sends while a packet and its ACK cross."""
_LOAD_RATE = 8
"""Bytes a cycle that a load is sure of, beside the tiles' own."""


class Hub:
    """A chip may write into another's ring only once the earlier users of those bytes are complete.

    So each send first waits for the users of the older half of its own ring, and its signal proves that
    half to be free. Where no such signal has come, a send of no bytes serves as the credit.
    """

    def __init__(self, chip: int, runtime: Runtime) -> None:
        self.chip, self.runtime, config = chip, runtime, runtime.config
        self._node, self.source = config.tiles, ""
        # A cluster keeps more of L2 for its multicasts.
        self.ring = Ring(chip, runtime.l2, config.l2_bytes // 4 * (2 if config.is_cluster else 3))
        self._dma_in, self._dma_out, self._network, self._vector = (
            queue_index(self._node, engine)
            for engine in (Engine.DMA_IN, Engine.DMA_OUT, HubEngine.NETWORK, Engine.VECTOR)
        )
        self._semaphores = range(first_free_semaphore(config), SEMAPHORES)
        self._inboxes: dict[int, Inbox] = {}
        self._programs = vector.InstructionMemory()
        self._sent: dict[int, deque[tuple[int, int]]] = {}
        """By chip, this transfer's last sends: the queue's count once each is complete, and its bytes."""
        self._restorations = runtime.restorations
        self._free = self._cleared = self.ring.size
        """The positions up to which the host, and the network's queue, know the ring to be free."""

    def begin(self, source: str) -> None:
        """No area is in use, and the runtime is scheduling. Errors will name `source`."""
        self.source, self._sent = source, {}
        self.ring.live.clear()
        if self._restorations != self.runtime.restorations:
            self._programs = vector.InstructionMemory()
            self.close_inboxes()
            self._restorations = self.runtime.restorations
        if self.runtime.driver.idle:
            self._free = self._cleared = self.ring.position + self.ring.size

    def close_inboxes(self) -> None:
        """No signal may be on its way here, and no command waiting for one."""
        for inbox in self._inboxes.values():
            inbox.is_open = False
        self._inboxes = {}
        for semaphore in self._semaphores:
            self.runtime.driver.set_semaphore(self._node, semaphore, 0)

    def load(self, part: Part, buffer: View, tensor: View) -> None:
        """Copy a tensor in device memory or L2 to `buffer`, which lies in `part`."""
        # dma_in stays free for weights, which it loads far ahead.
        queue, work = (
            (self._dma_out, dma.between(dma.store(buffer, tensor), [self._node]))
            if tensor.space.memory is MemoryKind.L2
            else (self._dma_in, dma.load(buffer, tensor))
        )
        pace = {self._network: self._last_send_before(part.size)} if queue == self._dma_in else {}
        self.runtime.linker.append(
            queue, work.commands, self.source, reads=[_span(tensor)], writes=[part.span], after=pace
        )

    def store(self, tensor: View, part: Part, buffer: View) -> None:
        work = dma.store(tensor, buffer)
        work = dma.between(work, [self._node]) if tensor.space.memory is MemoryKind.L2 else work
        self._append(self._dma_out, work.commands, [part], [_span(tensor)])

    def add(self, total: Part, result: Format, terms: Sequence[Part], formats: Sequence[Format]) -> None:
        """Add up to `MOST_TERMS` arrays from left to right, in FP32 or as integers."""
        kernel, shape = _sum(tuple(formats)), (1, total.size // result.block_bytes)
        if kernel not in self._programs.starts:
            self._load_program(kernel)
        inputs = [term.view(shape, format) for term, format in zip(terms, formats, strict=True)]
        work = vector.vector(
            kernel, self._programs.starts[kernel], [total.view(shape, result)], inputs, shape
        )
        self._append(self._vector, work.commands, terms, [total.span])

    def reserve(self, far: "Hub", target: Part) -> list[Arrival]:
        """The signals after which this chip may write `target`, in the ring of `far`."""
        end = target.area.position + target.area.size
        if end <= far._free:
            return []
        grants = self._inbox(far.chip).grants
        if not grants or grants[-1][1] < end:
            far.send(self, None, None, [], clear=end)
        while grants[0][1] < end:
            del grants[0]
        return [(self._inbox(far.chip), grants[0][0])]

    def send(
        self, far: "Hub", source: Part | None, target: Part | None, after: list[Arrival], *, clear: int = 0
    ) -> None:
        """`after` is what `reserve` gave. With no parts, it only proves this ring free up to `clear`."""
        inbox, follows = far._inbox(self.chip), self._clear(clear)
        places = (source.address, target.address, source.size) if source and target else (0, 0, 0)
        command = network.send(far.chip, *places, inbox.semaphore)
        self._append(self._network, [command], [source] if source else [], [], follows, after)
        inbox.count += 1
        if source:
            count = self.runtime.driver.queues[self._network].issued
            self._sent.setdefault(far.chip, deque(maxlen=MOST_PACKETS)).append((count, source.size))
        if not inbox.grants or inbox.grants[-1][1] < self._cleared:
            inbox.grants.append((inbox.count, self._cleared))
            del inbox.grants[:-_CLEARING_STEPS]
        if target:
            target.area.arrivals.append((target.offset, target.offset + target.size, (inbox, inbox.count)))

    def _last_send_before(self, size: int) -> int:
        """The count of sends that a load can wait for, and still be done before any peer's sends run out.

        Loads that ran further ahead would take memory from the tiles all at once.
        """
        counts = []
        for sends in self._sent.values():
            backlogs = accumulate((nbytes for _, nbytes in reversed(sends)), initial=0)
            pairs = zip(reversed(sends), backlogs, strict=False)
            counts.append(next((n for (n, _), x in pairs if x >= _ROUND_TRIP_BYTES + size // _LOAD_RATE), 0))
        count = min(counts, default=0)
        return count * (count > self.runtime.driver.queues[self._network].completed)

    def _clear(self, needed: int) -> list[Span]:
        """The ranges whose users the next send is to follow."""
        ring = self.ring
        end = ring.position + ring.size // 2
        if needed <= self._cleared and end < self._cleared + ring.size // _CLEARING_STEPS:
            return []
        oldest = ring.oldest
        start, self._cleared = max(self._cleared, oldest), max(self._cleared, min(end, oldest + ring.size))
        return ring.spans(start, self._cleared)

    def _inbox(self, chip: int) -> Inbox:
        if chip not in self._inboxes:
            if len(self._inboxes) == len(self._semaphores):
                host = self.runtime.driver.host
                host.run_until({x: [queue.issued for queue in x.queues] for x in host.drivers})
                self.close_inboxes()
            self._inboxes[chip] = Inbox(self._semaphores[len(self._inboxes)])
        return self._inboxes[chip]

    def _load_program(self, kernel: Kernel) -> None:
        code = vector.code_view(self.runtime.code(kernel).address, kernel)
        part = self.ring.take(code.nbytes).part(0, code.nbytes)
        self.load(part, copy := part.view(code.shape, I32), code)
        work = vector.load_program(kernel, self._programs.place(kernel), copy)
        self._append(self._vector, work.commands, [part], [])

    def _append(
        self,
        queue: int,
        commands: Sequence[int],
        reads: Sequence[Part],
        writes: Sequence[Span],
        follows: Sequence[Span] = (),
        after: Iterable[Arrival] = (),
    ) -> None:
        counts: dict[int, int] = {}
        for inbox, count in (*after, *(arrival for part in reads for arrival in part.arrivals)):
            if inbox.is_open and count > inbox.seen.get(queue, 0):
                counts[inbox.semaphore] = inbox.seen[queue] = count
        waits = [wait_bits(WaitMode.REACH, number, count & COUNT_MASK) for number, count in counts.items()]
        self.runtime.linker.append(
            queue,
            commands,
            self.source,
            reads=[x.span for x in reads],
            writes=writes,
            follows=follows,
            waits=waits,
        )


def _span(view: View) -> Span:
    return view.space.memory, *view.span()


@cache
def _sum(formats: tuple[Format, ...]) -> Kernel:
    return kernel_for(lambda *terms: reduce(add, terms), formats)
