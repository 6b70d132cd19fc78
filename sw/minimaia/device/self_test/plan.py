"""Every test for one configuration, each with the golden model's answer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from minimaia_hw.spec.config import ACCUMULATOR_ROWS, Config
from minimaia_hw.spec.errors import OutOfMemoryError
from minimaia_sim.golden import ModelBackend

from ...driver.driver import Driver
from ...driver.memory import ALIGNMENT
from .lanes import lane_jobs
from .patterns import floats
from .products import accumulator_jobs, preload_jobs, tensor_jobs
from .programs import vector_jobs
from .running import run
from .script import AREA, Script, Side, packed
from .semaphores import semaphores
from .transfers import dma_jobs, exchange_jobs, sram

Tests = list[tuple[Script, bytes]]
SMALLEST_MEMORY = 8 * AREA


class SelfTestPlan(NamedTuple):
    alone: Tests
    paired: Tests
    """For a tile and another node. Their answers are the same whichever nodes they run on."""


class _Oracle(ModelBackend):
    def __init__(self, config: Config, memory_bytes: int) -> None:
        super().__init__(replace(config, memory_mib=-(-memory_bytes >> 20)))
        self.fixed_memory_bytes = memory_bytes


@lru_cache(maxsize=2)
def plan_for(config: Config, memory_bytes: int) -> SelfTestPlan:
    if memory_bytes < SMALLEST_MEMORY:
        raise OutOfMemoryError(f"the self-test needs {SMALLEST_MEMORY:,} bytes of device memory")
    rng, window = np.random.default_rng(0), min(config.sram_bytes, memory_bytes // 4 // AREA * AREA)
    # In binary, a third is 0.0101... and two thirds 0.1010...
    low, high = (memory_bytes * thirds // 3 // ALIGNMENT * ALIGNMENT for thirds in (1, 2))
    sides = [Side(config, rng, False, low, high, window), Side(config, rng, True, high, low, window)]

    oracle = Driver(_Oracle(config, memory_bytes), config)
    try:
        alone = [(script, run(oracle, script, [0])) for script in _alone(sides)]
        paired = [(script, run(oracle, script, [0, 1])) for script in _paired(sides * config.has_mesh)]
    finally:
        oracle.close()
    return SelfTestPlan(alone, paired)


def _alone(sides: list[Side]) -> Iterator[Script]:
    """Each test leans only on what those before it have tested. Memories get a pattern and its complement."""
    rng, size = sides[0].rng, sides[0].config.sram_bytes
    cells = rng.integers(1 << 32, size=size // 4, dtype=np.uint32)
    sums, factors = floats(rng, (ACCUMULATOR_ROWS,), "wide"), floats(rng, (2048,), "close")
    yield from map(semaphores, sides)
    for side in sides:
        yield from sram(side, (~cells if side.flipped else cells).tobytes())
    for side in sides:
        yield from packed("DMA", side, dma_jobs(side))
    for side in sides:
        yield from packed("the tensor unit", side, tensor_jobs(side, ~factors if side.flipped else factors))
    for side in sides:
        yield from packed("the accumulators", side, accumulator_jobs(side, ~sums if side.flipped else sums))
    for side in sides:
        pattern = ~factors if side.flipped else factors
        yield from packed("the preloader", side, preload_jobs(side, pattern))
        if side.config.tensor_narrow:
            yield from packed("the narrow lanes", side, lane_jobs(side, pattern))
    for side in sides:
        yield from packed("the vector unit", side, vector_jobs(side))
    # Only now do the engines contend for SRAM's banks and the router.
    side = sides[0]
    mixed = zip_longest(
        list(dma_jobs(side))[::3], list(tensor_jobs(side, factors))[1:9], list(vector_jobs(side))[2:4]
    )
    yield from packed("all engines at once", side, filter(None, chain(*mixed)))
    # Last, since the host's bus would hang on semaphores that are too broken to answer.
    yield semaphores(side, by_host=True)


def _paired(sides: list[Side]) -> Iterator[Script]:
    for side in sides:
        yield semaphores(side, sender=side.flipped, receiver=not side.flipped)
        yield from packed("transfers", side, exchange_jobs(side), roles=2)
