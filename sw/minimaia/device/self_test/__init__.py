"""Finds faulty tiles with known-answer tests, and retires them. Internal.

They cover every semaphore, every bit of SRAM and the accumulators, every DMA mode and format, every cell and
narrow lane, the preloader, and every vector operation and register. Transfers and signals are tried with the
hub, and then between each two tiles that have passed. Of pairs that fail, the tile that most of them share is
retired.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations

from minimaia_hw.spec.errors import DeviceError, Error

from ...driver.interrupts import deferred_interrupt
from ...driver.progress import busy
from ...runtime import Runtime
from .plan import Tests, plan_for
from .running import run

_PIECE = 1 << 20


def self_test(runtime: Runtime) -> dict[int, str]:
    if runtime.driver.observer:
        raise Error("the self-test cannot run while the device is being profiled")
    config = runtime.config
    try:
        # A faulty tile may never come out of reset, so each is let in only for its own tests.
        runtime.reset(range(config.tiles))
        tiles = runtime.tiles()
        with busy("self-test"):
            plan = plan_for(config, runtime.driver.memory.size)
            with _memory_kept(runtime):
                for tile in tiles:
                    alone = _fault(runtime, plan.alone, [tile])
                    if reason := alone or _fault(runtime, plan.paired, [tile, config.tiles]):
                        runtime.retire(tile, reason)
                _test_pairs(runtime, plan.paired)
    finally:
        if not runtime.driver.closed:
            runtime.driver.fence(runtime.retired)
    return dict(sorted(runtime.retired.items()))


def _test_pairs(runtime: Runtime, tests: Tests) -> None:
    """Either tile of a pair that fails may be at fault. Retire those that most such pairs share."""
    failed = {pair: why for pair in combinations(runtime.tiles(), 2) if (why := _fault(runtime, tests, pair))}
    while failed:
        suspects = [tile for pair in failed for tile in pair]
        tile = max(suspects, key=lambda tile: (suspects.count(tile), tile))
        runtime.retire(tile, next(why for pair, why in failed.items() if tile in pair))
        failed = {pair: why for pair, why in failed.items() if tile not in pair}


def _fault(runtime: Runtime, tests: Tests, nodes: Sequence[int]) -> str | None:
    """How the first of `tests` to fail does so."""
    driver, tiles = runtime.driver, range(runtime.config.tiles)
    driver.reset(tiles)
    driver.fence({*tiles} - {*nodes})
    between = f" between {' and '.join(map(runtime.config.node_name, nodes))}" * (len(nodes) > 1)
    for script, answer in tests:
        try:
            outcome = None if run(driver, script, nodes) == answer else "gave wrong bits"
        except DeviceError as error:
            outcome = str(error)
        if outcome:
            driver.reset(tiles)  # If the link or the simulator has failed, and not the tile, this raises.
            return f"the test of {script.subject}{between} {outcome}"
    return None


@contextmanager
def _memory_kept(runtime: Runtime) -> Iterator[None]:
    """A faulty tile may write anywhere, so the host keeps a copy of all that is allocated."""
    driver = runtime.driver
    kept = {
        start: driver.backend.read_memory(start, min(_PIECE, used.stop - start))
        for used in driver.memory.in_use()
        for start in used[::_PIECE]
    }
    try:
        yield
    finally:
        with deferred_interrupt():
            try:
                driver.reset(range(runtime.config.tiles))
            finally:
                for start, data in kept.items():
                    if driver.backend.read_memory(start, len(data)) != data:
                        driver.backend.write_memory(start, data)
