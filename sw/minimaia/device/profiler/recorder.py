"""Makes the recording of one chip, or of all the chips of a pod on one time axis."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol, runtime_checkable

from minimaia_hw.spec.backend import PodBackend
from minimaia_hw.spec.registers import PORT_COUNTERS, network_address
from minimaia_hw.spec.topology import SWITCH, Topology

from ...driver.counters import read_counter
from ...driver.driver import Driver
from ...driver.energy import read_table
from .follower import Follower
from .meter import Meter
from .recording import Cable, Command, Recording, Work, mean_rate
from .useful import Tally

_ROUNDING = 3
"""The cycles by which a command may seem to end after its span. None ends so soon into the next."""


@runtime_checkable
class TracedPod(Protocol):
    """A timed `PodBackend`, with what the chips' own counters cannot see."""

    def busy_spans(self, on: bool) -> Sequence[Sequence[tuple[float, float]]]:
        """By chip, the spans of the pod's `cycles` since the last call in which its own `CYCLES` counted."""

    def switch_bytes(self) -> Mapping[int, int]:
        """Of the frames that the switch has sent to each chip."""


class Cabling(NamedTuple):
    backend: PodBackend
    topology: Topology


class Recorder:
    """The chips must be idle at first. Each of `followers` is to observe its driver."""

    def __init__(self, drivers: Sequence[Driver], pod: Cabling | None) -> None:
        self._prices, self._tally = read_table(), Tally()
        self._commands: list[Command] = []
        self._meters = [Meter(driver) for driver in drivers]
        self._pod = _PodMeter(drivers, pod) if pod else None
        self.followers: dict[int, Follower] = {}
        for chip, driver in enumerate(drivers):
            peers = self.followers if pod else {}
            self.followers[chip] = Follower(driver, self._tally, self._commands, peers)

    def finish(self, error: str | None) -> Recording:
        for follower in self.followers.values():
            follower.stop()
        clocks = self._pod.stop() if self._pod else []
        chips = [
            meter.finish(self._prices, clocks[chip].cycles if clocks else None, failed=error is not None)
            for chip, meter in enumerate(self._meters)
        ]
        for follower, chip in zip(self.followers.values(), chips, strict=True):
            follower.abandon(chip.total.cycles)
        recording = self._pod.join(chips, clocks, self._commands) if self._pod else chips[0]
        recording.commands = [command for command in self._commands if command.name]
        recording.issued, recording.error = len(self._commands), error
        recording.calls = self._tally.calls(self._commands)
        total, calls = recording.total, set(recording.calls)
        total.useful_macs = sum(call.useful_macs for call in calls)
        total.compulsory_bytes = sum(call.compulsory_bytes for call in calls)
        for part in recording, *chips:
            part.total.rate = mean_rate(calls)
        return recording


class _Clock:
    """Turns a chip's own cycles, which stand still while it is idle, into the pod's."""

    def __init__(self, spans: Sequence[tuple[float, float]], origin: int) -> None:
        *self._starts, total = accumulate((end - start for start, end in spans), initial=0.0)
        """Of the spans, in the chip's own cycles."""
        self._lags = [
            round(start - origin - own) for (start, _), own in zip(spans, self._starts, strict=True)
        ]
        self.cycles = round(total)

    def move(self, command: Command) -> None:
        """A chip is never idle during a command, so the span in which it ends holds all of it."""
        if spans := bisect_right(self._starts, command.end - _ROUNDING):
            command.start += self._lags[spans - 1]
            command.end += self._lags[spans - 1]


class _PodMeter:
    """A pod's time and links."""

    def __init__(self, drivers: Sequence[Driver], pod: Cabling) -> None:
        assert isinstance(pod.backend, TracedPod)
        self._drivers, self._backend, self._topology = drivers, pod.backend, pod.topology
        self._cables = self._read_cables()
        self._backend.busy_spans(True)
        self._origin = self._end = self._backend.cycles or 0

    def stop(self) -> list[_Clock]:
        spans, self._end = self._backend.busy_spans(False), self._backend.cycles or 0
        return [_Clock(own, self._origin) for own in spans]

    def join(self, chips: list[Recording], clocks: list[_Clock], commands: list[Command]) -> Recording:
        """Puts the chips and the commands on the pod's time. An idle chip's queues are empty."""
        total, energy = Work("whole profile", 1, self._end - self._origin), defaultdict[str, float](float)
        for chip in chips:
            idle, chip.total.cycles = total.cycles - chip.total.cycles, total.cycles
            chip.engines = [engine._replace(empty=engine.empty + idle) for engine in chip.engines]
            total.macs += chip.total.macs
            total.memory_bytes += chip.total.memory_bytes
            for block, spent in chip.energy.items():
                energy[block] += spent
        pod = Recording(chips[0].config, total, [engine for chip in chips for engine in chip.engines])
        pod.chips, pod.energy, pod.estimated = chips, dict(energy), chips[0].estimated
        pod.cables = {cable: sent - self._cables[cable] for cable, sent in self._read_cables().items()}
        for command in commands:
            clocks[pod.chip_of(command.queue)].move(command)
        return pod

    def _read_cables(self) -> dict[Cable, int]:
        cables: dict[Cable, int] = {}
        from_switch = self._backend.switch_bytes()
        for chip, (driver, ports) in enumerate(zip(self._drivers, self._topology.neighbours, strict=True)):
            for far, counter in zip(ports, PORT_COUNTERS, strict=False):
                if far is not None:
                    sent = read_counter(driver.backend, network_address(driver.config, counter))
                    cables[chip, "switch" if far == SWITCH else far] = sent
                if far == SWITCH:
                    cables["switch", chip] = from_switch.get(chip, 0)
        return cables
