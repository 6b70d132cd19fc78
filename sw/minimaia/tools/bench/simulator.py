"""Benchmarks of the simulator itself. Only the count of instructions is the same on every host.

- Cycles a second are by the wall clock, in the middle of a product that keeps every tile busy. The chips of a
  row take 21 turns of 1,024 cycles in one process, so that the host's load falls on both alike. A ratio is
  the median of the turns' ratios.
- The tile and the 2x2 mesh are each built from an empty cache, and the 4x4 mesh follows the 2x2.
- Instructions are the difference between two whole processes under valgrind's cachegrind, so they leave out
  start-up.
- The other times are CPU time on one core, from numpy arrays to a numpy array on an open device, and the best
  of three. Python's share is all that is spent outside the harness.
- Memory is the process's peak resident size. The tensors are the same in both runs.
"""

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from minimaia_hw.spec.config import PRESETS, Config
from minimaia_hw.spec.errors import ToolchainError

from ...base.view import Shape
from . import baselines, meshes
from .probe import Cost, probe
from .runner import Record, has_targets

CUBE = (512, 512, 512)
MIB = 1 << 20


class Benchmark(NamedTuple):
    name: str
    title: str
    style: str
    """Formats the figure and its target."""
    target: float | None
    lower_is_better: bool
    function: Callable[[Config], tuple[float, str]]
    """Gives the figure, and the readings behind it."""
    seconds: int
    """Roughly, on `tile`."""
    tool: str | None = None
    cores: int = 1

    def obstacle(self) -> str | None:
        if len(os.sched_getaffinity(0)) < self.cores:
            return f"{self.name} needs {self.cores} cores"
        if self.tool is None or shutil.which(self.tool):
            return None
        return f"{self.name} needs {self.tool} on PATH. On Debian or Ubuntu: apt install {self.tool}"

    def measure(self, config: Config) -> Record:
        obstacle = self.obstacle()
        value, detail = (None, obstacle) if obstacle else self.function(config)
        target, met = self.target if has_targets(config) else None, None
        if target is not None and value is not None:
            met = value <= target if self.lower_is_better else value >= target
        return {
            "name": self.name,
            "title": self.title,
            "value": value,
            "style": self.style,
            "target": target,
            "lower_is_better": self.lower_is_better,
            "met": met,
            "detail": detail,
        }


@cache
def _fastest(config: Config, backend: str, shape: Shape) -> Cost:
    """Other work on the host only ever slows a run down."""
    return min((probe(config, backend, shape) for _ in range(3)), key=lambda cost: cost.seconds)


def _instructions_per_cycle(config: Config) -> tuple[float, str]:
    """For a product of 128^3, less a small one."""

    def count(*shape: int) -> tuple[int, int]:
        with tempfile.TemporaryDirectory() as directory:
            counts = Path(directory, "counts")
            tool = [
                "valgrind",
                "-q",
                "--tool=cachegrind",
                "--cache-sim=no",
                f"--cachegrind-out-file={counts}",
            ]
            cost = probe(config, "rtl", shape, under=tool)
            total = counts.read_text(errors="replace").rpartition("\nsummary:")[2].split()[:1]
        if not total or not total[0].isdecimal():
            raise ToolchainError("valgrind's cachegrind wrote no count of instructions")
        return int(total[0]), cost.clock_cycles

    # Whatever only a first run does, such as compiling bytecode, must not fall on one side of the difference.
    probe(config, "rtl", (32, 32, 32))
    instructions, cycles = (
        large - small for large, small in zip(count(128, 128, 128), count(32, 32, 32), strict=True)
    )
    return instructions / cycles, (
        f"128^3 less 32^3, Python included: {instructions:,} in {cycles:,} cycles. "
        f"NVDLA takes {baselines.NVDLA_INSTRUCTIONS_PER_CYCLE:,}"
    )


def _python_share(config: Config) -> tuple[float, str]:
    cost = _fastest(config, "rtl", CUBE)
    python = cost.seconds - cost.native_seconds
    return python / cost.seconds, f"{python:.3f} s of {cost.seconds:.2f} s"


def _model_speed(config: Config) -> tuple[float, str]:
    rtl, model = (_fastest(config, backend, CUBE).seconds for backend in ("rtl", "model"))
    return rtl / model, f"{model:.2f} s against {rtl:.2f} s"


def _time_scaling(config: Config) -> tuple[float, str]:
    small, large = (_fastest(config, "rtl", (rows, 256, 256)).seconds for rows in (256, 2560))
    return large / small, f"2560x256x256 in {large:.2f} s, and 256^3 in {small:.2f} s"


def _memory_scaling(config: Config) -> tuple[float, str]:
    # Small products make the most commands, which are what the host could hoard.
    few, many = (probe(config, "rtl", (16, 16, 16), repeats).peak_bytes / MIB for repeats in (2000, 20_000))
    return many - few, f"a peak of {many:.1f} MiB for 20,000 products of 16^3, and {few:.1f} MiB for 2,000"


def _cycle(name: str, title: str, target: float, *, side: int, threads: int) -> Benchmark:
    measure = partial(meshes.cycle_against_tile, side=side, threads=threads)
    return Benchmark(
        name, f"{title}, against a tile's", "{:.2f}x", target, True, measure, 2 * side, cores=threads
    )


def _build(name: str, title: str, target: float, *, side: int, seconds: int) -> Benchmark:
    measure = partial(meshes.build_against_tile, side=side)
    return Benchmark(name, f"{title}, against building a tile", "{:.2f}x", target, True, measure, seconds)


def _speed(preset: str) -> Benchmark:
    measure = partial(meshes.cycles_a_second, preset=preset)
    return Benchmark(
        f"sim-speed-{preset}", f"busy cycles a second of {preset}", "{:,.0f}", None, False, measure, 2
    )


BENCHMARKS = [
    *map(_speed, PRESETS),
    _cycle("sim-2x2", "a busy cycle of a 2x2 mesh on one core", 5.5, side=2, threads=1),
    _cycle("sim-2x2-threads", "the same on two cores", 3.5, side=2, threads=2),
    _cycle("sim-4x4", "a busy cycle of a 4x4 mesh on one core", 24, side=4, threads=1),
    _build("sim-build-2x2", "building a 2x2 mesh", 1.5, side=2, seconds=90),
    _build("sim-build-4x4", "then building a 4x4 mesh", 0.7, side=4, seconds=1),
    Benchmark(
        "sim-instructions",
        "host instructions a cycle",
        "{:,.0f}",
        None,
        True,
        _instructions_per_cycle,
        40,
        "valgrind",
    ),
    Benchmark("sim-python", "Python's share of 512^3", "{:.1%}", 0.10, True, _python_share, 15),
    Benchmark("sim-model", "speed of model over rtl on 512^3", "{:.1f}x", 5, False, _model_speed, 5),
    Benchmark("sim-time", "time for ten times the work", "{:.1f}x", 11, True, _time_scaling, 20),
    # The rings, which a longer run goes all the way round, take 1 MiB.
    Benchmark("sim-memory", "more memory for ten times the ops", "{:.1f} MiB", 2, True, _memory_scaling, 30),
]
