"""How fast four chips simulate: `python -m verif.benchmarks.pod_speed`. It needs two idle cores.

Each way to run them is a process of its own, and they take turns. The host's own work is timed too.
"""

import os
import subprocess
import sys
import time
from statistics import median

import numpy as np

import minimaia as mm
from minimaia.base.columns import align
from verif.pod.launch import finish, start

TURNS, ROWS, DEPTH = 5, 128, 1024


def seconds_a_cycle(chips):
    """Of a product that gives each chip 65,536 cycles of work, and on a pod of gathering its result."""
    normal = np.random.default_rng(0).standard_normal
    with mm.Pod("tile", chips) if chips > 1 else mm.Device("tile") as dev:
        x = dev.tensor(normal((ROWS, DEPTH)), "bf16")
        w = dev.tensor(normal((chips * ROWS, DEPTH)), "bf16", **{"shard": 0} if chips > 1 else {})
        before, began = dev.counters(), time.perf_counter()
        mm.ops.linear(x, w, format="bf16").numpy()
        return (time.perf_counter() - began) / (dev.counters() - before).cycles


def measure(chips, cores, ranks):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        if not ranks:
            return float(subprocess.check_output([sys.executable, "-m", __spec__.name, str(chips)]))
        status, out, err = finish(start(ranks, __file__, chips))
        assert status == 0, err
        return float(out)
    finally:
        os.sched_setaffinity(0, allowed)


WAYS = {
    "tile, one core": (1, 1, None),
    "four chips, one core": (4, 1, None),
    "four chips, two cores": (4, 2, None),
    "four chips, one rank": (4, 1, 1),
    "four chips, two ranks": (4, 2, 2),
}
RATIOS = {
    "a cycle of four chips, in cycles of tile (at most 6.5)": ("four chips, one core", "tile, one core"),
    "speed-up by a second core": ("four chips, one core", "four chips, two cores"),
    "speed-up by a second rank (at least 1.6)": ("four chips, one rank", "four chips, two ranks"),
}


def main():
    turns = [{name: measure(*way) for name, way in WAYS.items()} for _ in range(TURNS)]
    rows = [[name, f"{1 / median(turn[name] for turn in turns):,.0f} cycles/s"] for name in WAYS]
    rows += [[name, f"{median(turn[a] / turn[b] for turn in turns):.2f}x"] for name, (a, b) in RATIOS.items()]
    print(align([["run", f"median of {TURNS}"], *rows]))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(seconds_a_cycle(int(sys.argv[1])))
    else:
        main()
