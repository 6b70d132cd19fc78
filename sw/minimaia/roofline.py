"""The fewest cycles in which a device could do a job."""

from minimaia_hw.spec.config import Config


def roofline_cycles(config: Config, macs: int, memory_bytes: int) -> float:
    return max(macs / config.macs_per_cycle, memory_bytes / config.memory_bytes_per_cycle)
