"""The counters of a whole pod."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields

from minimaia_hw.spec.backend import PodBackend
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.registers import PORT_COUNTERS, Network, Register, network_address

from ..driver.counters import Counters, read_counter, read_counters


@dataclass(frozen=True, kw_only=True)
class PodCounters(Counters):
    """Sums over the chips, but `cycles` are those in which any chip had work."""

    frames: int
    """That the chips made, ACKs and resent ones included."""
    resent: int
    network_bytes: int
    """Of frames, from the Ethernet header to the FCS, once for each port of a chip that sent them."""
    forwarded: int
    damaged: int
    """Frames with a wrong FCS or size."""
    rejected: int
    """Frames with a wrong tag or header."""
    duplicates: int
    dropped: int
    """Frames that a chip had no room or no route for."""


class EstimatedPodCounters(PodCounters):
    estimated = True


_EVENTS = "frames", "resent", "forwarded", "damaged", "rejected", "duplicates", "dropped"


def read_pod_counters(backend: PodBackend, config: Config) -> PodCounters:
    def total(registers: Sequence[Register]) -> int:
        return sum(
            read_counter(chip, network_address(config, x)) for chip in backend.chips for x in registers
        )

    readings, events = [read_counters(chip, config) for chip in backend.chips], Counter[str]()
    for reading in readings:
        events.update(reading.activity or {})
    sums = {
        x.name: sum(getattr(each, x.name) for each in readings)
        for x in fields(Counters)
        if x.name != "cycles"
    }
    sums |= {name: total([getattr(Network, name.upper())]) for name in _EVENTS}
    sums["network_bytes"] = total(PORT_COUNTERS[: config.network_ports])
    kind = EstimatedPodCounters if readings[0].estimated else PodCounters
    return kind(cycles=backend.cycles, events=dict(events), **sums)
