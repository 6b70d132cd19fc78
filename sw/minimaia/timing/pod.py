"""A pod of `estimate` chips, on one clock."""

from functools import partial

from minimaia_hw.spec.commands import Send
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.registers import Fault, Network
from minimaia_hw.spec.topology import Impairments, Topology
from minimaia_sim.golden.nic import Nic
from minimaia_sim.golden.spaces import CommandFault

from .backend import EstimateBackend
from .network.wires import Frame, Wires


class _Chip(EstimateBackend):
    def __init__(self, config: Config, pod: "EstimatePod", number: int, arithmetic: bool) -> None:
        self._pod, self._number = pod, number
        super().__init__(config, arithmetic=arithmetic)

    def wait(self, cycles: int) -> None:
        self._pod.wait(cycles)

    def expect(self, time: float, neighbour: int, frame: Frame) -> None:
        self.timeline.at(time, partial(self._timed_nic.arrive, neighbour, frame))

    def count_damage(self) -> None:
        self.nic.counters[Network.DAMAGED.offset] += 1

    def _transmit(self, port: int, start: float, frame: Frame) -> None:
        self._pod.wires.transmit(self._number, port, start, frame)


class EstimatePod:
    """A `PodBackend`. Its cables lose and damage frames, but neither double nor reorder them."""

    def __init__(
        self, config: Config, topology: Topology, impairments: Impairments, *, arithmetic: bool = True
    ) -> None:
        self.chips = [_Chip(config, self, number, arithmetic) for number in range(topology.chips)]
        self.wires = Wires(self.chips, topology, impairments)
        self.cut = self.wires.cut
        self._now = self._busy = 0.0
        self._spans: list[list[tuple[float, float]]] = []
        """By chip, while `busy_spans` is on."""
        for chip in self.chips:
            chip.nic.carry = self._receiver

    @property
    def cycles(self) -> int:
        return round(self._busy)

    def wait(self, cycles: int) -> None:
        if not cycles:
            return
        timelines, start = [chip.timeline for chip in self.chips], self._now
        goes_on = True
        try:
            goes_on = self.wires.run(start, start + cycles)
        finally:
            self._now = start + cycles if goes_on else max(timeline.now for timeline in timelines)
            # Only the host gives work, so each chip had it from the start, if at all.
            busy = [timeline.catch_up(start, self._now) for timeline in timelines]
            for spans, own in zip(self._spans, busy, strict=False):
                spans += [(self._busy, self._busy + own)] * (own > 0)
            self._busy += max(busy)

    def busy_spans(self, on: bool) -> list[list[tuple[float, float]]]:
        """As the RTL's pod."""
        spans, self._spans = self._spans, [[] for _ in self.chips if on]
        return spans

    def switch_bytes(self) -> dict[int, int]:
        return dict(self.wires.switch_bytes)

    def close(self) -> None:
        for chip in self.chips:
            chip.close()

    def _receiver(self, nic: Nic, send: Send) -> Nic:
        if send.chip >= len(self.chips) or not nic.is_keyed:
            raise CommandFault(Fault.LINK_LOST, send.chip)
        return self.chips[send.chip].nic
