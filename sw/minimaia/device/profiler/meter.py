"""What one chip's counters add up to in a profile."""

import numpy as np
from numpy.typing import NDArray

from minimaia_hw.spec import registers

from ...driver.counters import read_counter, read_counters, read_dram, read_links
from ...driver.driver import Driver
from ...driver.energy import Events, joules
from ...driver.queue import Queue
from .recording import EngineCycles, Recording, Work

_COUNTERS = (
    registers.Queue.BUSY_CYCLES,
    registers.Queue.SEMAPHORE_STALLS,
    registers.Queue.BANK_STALLS,
    registers.Queue.MEMORY_STALLS,
    registers.Queue.EMPTY_CYCLES,
)


class Meter:
    """It reads registers only at its start, when the chip must be idle, and at its end."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._backend, self._config = driver, driver.backend, driver.config
        self._counters, self._stalls = read_counters(self._backend, self._config), self._read_stalls()
        self._links, self._dram = read_links(self._backend, self._config), read_dram(self._backend)

    def finish(self, prices: Events, cycles: int | None, *, failed: bool) -> Recording:
        """A recording with no commands. `cycles` are the chip's own, if they were taken a little earlier."""
        used = read_counters(self._backend, self._config) - self._counters
        cycles, spent = (used.cycles or 0) if cycles is None else cycles, self._read_stalls() - self._stalls
        if failed:
            # The chip may not be idle. Then one counter of each engine has run on since the cycles were read.
            for row, rise in zip(spent, self._read_stalls() - self._stalls - spent, strict=True):
                row[rise.argmax()] = max(0, row[rise.argmax()] - (row.sum() - cycles))
        sent, dram = read_links(self._backend, self._config), read_dram(self._backend)
        return Recording(
            self._config,
            Work("whole profile", 1, cycles, used.macs, used.bytes_read + used.bytes_written),
            [
                EngineCycles(queue.tile, queue.engine.name.lower(), *row.tolist())
                for queue, row in zip(self._driver.queues, spent, strict=True)
            ],
            links={link: sent[link] - before for link, before in self._links.items()},
            dram=dram - self._dram if dram and self._dram else None,
            energy=joules(used.activity, prices) if used.activity else {},
            estimated=used.estimated,
            prefix=self._driver.names.chip,
        )

    def _read_stalls(self) -> NDArray[np.int64]:
        def read(queue: Queue, counter: registers.Register) -> int:
            return read_counter(queue.backend, registers.queue_address(queue.tile, queue.engine, counter))

        return np.array([[read(queue, counter) for counter in _COUNTERS] for queue in self._driver.queues])
