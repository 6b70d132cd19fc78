"""A store-and-forward switch, with a buffer for each output."""

import heapq
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from minimaia_hw.spec.network import GAP_BYTES, PREAMBLE_BYTES
from minimaia_hw.spec.topology import SWITCH_BUFFER_BYTES, SWITCH_LATENCY

from .frames import PREAMBLE, Sink, destination, draws, has_good_fcs


@dataclass(slots=True)
class _Output:
    sink: Sink
    stored: deque[tuple[int, int]] = field(default_factory=deque)
    """Of each frame in the buffer: the cycle at which it will have left, and its size."""


class Switch:
    """Its ports are named by the chips at their far ends. `outputs` get whole frames, ahead of time."""

    def __init__(self, outputs: Mapping[int, Sink], routes: Sequence[int | None]) -> None:
        self._outputs = {chip: _Output(sink) for chip, sink in outputs.items()}
        self._arriving: list[tuple[int, float, int, bytes]] = []
        self.routes = routes
        """The port for each destination."""
        self.drops: Counter[str] = Counter()
        """Frames that were `"damaged"`, had `"no route"`, or found their output `"full"`."""
        self.sent: Counter[int] = Counter()
        """The bytes of the frames that it has queued at each port."""

    def receive(self, port: int, start: int, frame: bytes) -> None:
        """Note a frame whose preamble arrives from `start` on. A draw orders those that end together."""
        end = start + PREAMBLE_BYTES + len(frame)
        heapq.heappush(self._arriving, (end, draws(end, port)[0], port, frame))

    def unplug(self, port: int) -> None:
        self._arriving = sorted(arrival for arrival in self._arriving if arrival[2] != port)
        self._outputs.pop(port)

    def advance(self, now: int) -> None:
        """Forward the frames that have arrived by `now`."""
        while self._arriving and self._arriving[0][0] <= now:
            cycle, _, _, frame = heapq.heappop(self._arriving)
            if reason := self._forward(cycle, frame):
                self.drops[reason] += 1

    def _forward(self, cycle: int, frame: bytes) -> str | None:
        """Returns why not, if the frame is dropped."""
        if not has_good_fcs(frame):
            return "damaged"
        target = destination(frame)
        if not 0 <= target < len(self.routes) or (port := self.routes[target]) is None:
            return "no route"
        output = self._outputs[port]
        while output.stored and output.stored[0][0] <= cycle:
            output.stored.popleft()
        if sum(size for _, size in output.stored) + len(frame) > SWITCH_BUFFER_BYTES:
            return "full"
        start = max(cycle + SWITCH_LATENCY, output.stored[-1][0] + GAP_BYTES if output.stored else 0)
        output.stored.append((start + PREAMBLE_BYTES + len(frame), len(frame)))
        self.sent[port] += len(frame)
        output.sink(start, PREAMBLE + frame, True)
        return None
