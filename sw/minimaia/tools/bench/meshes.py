"""What a mesh costs to simulate and to build, against one of its tiles."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np

from minimaia_hw.spec.config import PRESETS, Config
from minimaia_sim.rtl import RtlBackend, build
from minimaia_sim.rtl.cache import Cache

from ... import ops
from ...device import Device
from ...driver.counters import read_counters

_TURNS, _TURN_CYCLES, _RAMP_CYCLES = 21, 1024, 12_000
_SIDE = 256
"""Of each tile's share of the product's result."""


def mesh_of(config: Config, side: int) -> Config:
    """A square mesh of `config`'s tiles. That of side 2 from `tile` is `cluster`."""
    bandwidth = min(128, side * config.memory_bytes_per_cycle)
    return replace(config, mesh_rows=side, mesh_cols=side, memory_bytes_per_cycle=bandwidth)


@contextmanager
def _busy(config: Config, threads: int) -> Iterator[RtlBackend]:
    """A chip whose tiles have all started on a product, and have 65,536 cycles of it to do."""
    backend = RtlBackend(config, threads=threads)
    normal, depth = np.random.default_rng(0).standard_normal, config.macs_per_cycle // config.tiles
    with Device(config, backend) as dev:
        x, w = (dev.tensor(normal((n * _SIDE, depth)), "bf16") for n in (config.mesh_rows, config.mesh_cols))
        ops.linear(x, w, format="bf16")
        dev.runtime.driver.host.push()
        backend.wait(_RAMP_CYCLES)
        yield backend


def _take_turns(*chips: tuple[Config, int]) -> list[tuple[list[float], float]]:
    """For each configuration and count of threads: a cycle's seconds in each turn, and the share of peak."""
    with ExitStack() as stack:
        backends = [stack.enter_context(_busy(*chip)) for chip in chips]
        before = [
            read_counters(backend, config) for backend, (config, _) in zip(backends, chips, strict=True)
        ]
        times: list[list[float]] = [[] for _ in chips]
        for _ in range(_TURNS):
            for backend, turns in zip(backends, times, strict=True):
                began, cycle = time.perf_counter(), backend.clock_cycles
                backend.wait(_TURN_CYCLES)
                turns.append((time.perf_counter() - began) / max(1, backend.clock_cycles - cycle))
        results = []
        for backend, (config, _), start, turns in zip(backends, chips, before, times, strict=True):
            used = read_counters(backend, config) - start
            results.append((turns, used.macs / max(1, used.cycles or 0) / config.macs_per_cycle))
    return results


def cycle_against_tile(config: Config, *, side: int, threads: int) -> tuple[float, str]:
    (alone, _), (joined, share) = _take_turns((mesh_of(config, 1), 1), (mesh_of(config, side), threads))
    return median(mesh / tile for mesh, tile in zip(joined, alone, strict=True)), (
        f"{1 / median(joined):,.0f} cycles/s at {share:.0%} of peak, against {1 / median(alone):,.0f}"
    )


def cycles_a_second(_: Config, *, preset: str) -> tuple[float, str]:
    ((turns, share),) = _take_turns((PRESETS[preset], 0))
    cores = f", with {len(os.sched_getaffinity(0))} cores to choose from" * PRESETS[preset].is_cluster
    return 1 / median(turns), f"at {share:.0%} of peak{cores}"


def build_against_tile(config: Config, *, side: int) -> tuple[float, str]:
    seconds = _build_seconds(config)
    return seconds[side] / seconds[1], f"{seconds[side]:.0f} s against {seconds[1]:.0f} s"


@cache
def _build_seconds(config: Config) -> Mapping[int, float]:
    """By the mesh's side. The lone tile starts from an empty cache, and so do the meshes, smallest first."""
    seconds = {}
    for sides in ((1,), (2, 4)):
        with tempfile.TemporaryDirectory() as directory:
            empty = Cache(Path(directory), limit=1 << 30)
            for side in sides:
                began = time.perf_counter()
                build.simulator(build.chip(mesh_of(config, side)), waves=False, cache=empty).close()
                seconds[side] = time.perf_counter() - began
    return seconds
