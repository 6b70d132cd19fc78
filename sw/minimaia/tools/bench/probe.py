"""Run GEMMs in a process of their own, whose time, memory and instructions are then theirs alone."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import ToolchainError
from minimaia_sim.rtl import RtlBackend

from ... import ops
from ...base.view import Shape
from ...device import Device

# Idle threads that spin, and hashes that differ from run to run, would blur the counts.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}


class Cost(NamedTuple):
    """From numpy arrays to a numpy array, on a device that is already open. Times are CPU seconds."""

    seconds: float
    native_seconds: float
    clock_cycles: int
    """Idle ones included."""
    peak_bytes: int
    """Of the whole process."""


def probe(config: Config, backend: str, shape: Shape, repeats: int = 1, under: Sequence[str] = ()) -> Cost:
    """The cost of `repeats` BF16 products of one `shape`. `under` is a command that runs the process."""
    request = json.dumps([asdict(config), backend, shape, repeats])
    command = [*under, sys.executable, "-m", __name__, request]
    child = subprocess.run(command, env=os.environ | _ENVIRONMENT, capture_output=True, text=True)
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2]
        raise ToolchainError(f"{Path(command[0]).name} failed with status {child.returncode}: {cause}")
    return Cost(*json.loads(child.stdout))


class _TimedRtl(RtlBackend):
    native_seconds = 0.0

    def _clocked(self, function: Any, *arguments: object) -> int:
        def timed(*passed: object) -> Any:
            began = time.process_time()
            result = function(*passed)
            self.native_seconds += time.process_time() - began
            return result

        return super()._clocked(timed, *arguments)


def _measure(config: Config, backend: str, shape: Shape, repeats: int) -> Cost:
    m, n, k = shape
    normal = np.random.default_rng(0).standard_normal
    arrays = normal((m, k), np.float32), normal((n, k), np.float32)
    rtl = _TimedRtl(config) if backend == "rtl" else None
    with Device(config, rtl or backend) as dev:
        if rtl:
            rtl.native_seconds = 0.0
        began = time.process_time()
        x, w = (dev.tensor(array, "bf16") for array in arrays)
        for _ in range(repeats):
            y = ops.linear(x, w, format="bf16")
        y.numpy()
        seconds = time.process_time() - began
        native, cycles = (rtl.native_seconds, rtl.clock_cycles) if rtl else (0.0, 0)
    # `getrusage` would start from the parent's peak.
    peak_kib = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return Cost(seconds, native, cycles, int(peak_kib) * 1024)


if __name__ == "__main__":
    settings, *rest = json.loads(sys.argv[1])
    print(json.dumps(_measure(Config(**settings), *rest)))
