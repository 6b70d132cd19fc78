"""Collectives on 1,024 chips as a torus and on 1,152 as a Boardfly, side by side. The cycles are estimates.

As in nccl-tests, algbw is the whole array's bytes over the cycles, and busbw scales that by the share of the
array that each chip must receive. The plot needs Matplotlib, which comes with the extra `experiments`.
"""

import argparse
import gc
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import minimaia as mm

SIZES = {"all_reduce": (64, 48 << 10), "all_gather": (4 << 10, 128 << 10)}
"""Bytes of the whole array. A gather's are rounded, so that each chip gives as many FP32 values."""


class Point(NamedTuple):
    collective: str
    nbytes: int
    cycles: int
    algbw: float
    busbw: float
    resent: int


def measure(topology: str, shape: list[int]) -> tuple[str, list[Point]]:
    """Returns a description of the pod, and its figures."""
    gc.set_threshold(1_000_000)  # Python would spend a sixth of the time in search of garbage.
    with mm.Pod("tile", backend="estimate", topology=topology, shape=shape) as pod:
        chips, points, before = len(pod.chips), [], pod.counters()
        for collective, size in ((name, size) for name, sizes in SIZES.items() for size in sizes):
            gathers = collective == "all_gather"
            length = max(1, round(size / 4 / (chips if gathers else 1)))
            arrays = [np.arange(length, dtype=np.float32) + chip for chip in range(chips)]
            tensors = [chip.tensor(array) for chip, array in zip(pod.chips, arrays, strict=True)]
            results = getattr(pod, collective)(tensors)
            after = pod.counters()
            used, before = after - before, after
            expected = np.concatenate(arrays) if gathers else np.sum(arrays, axis=0)
            assert all(np.array_equal(x.numpy(), expected) for x in (results[0], results[-1]))
            assert used.cycles
            algbw = expected.nbytes / used.cycles
            busbw = algbw * (1 if gathers else 2) * (chips - 1) / chips
            points.append(Point(collective, expected.nbytes, used.cycles, algbw, busbw, used.resent))
        return f"{topology} {'x'.join(map(str, shape))}: {chips:,} chips, diameter {pod.diameter}", points


def plot(pods: dict[str, list[Point]], path: str) -> None:
    figure = Figure((10, 4.4), layout="constrained")
    latency, bandwidth = figure.subplots(1, 2, sharex=True)
    for (name, points), colour in zip(pods.items(), ("C0", "C1"), strict=True):
        for collective, look in zip(SIZES, ("o-", "s--"), strict=True):
            own = [x for x in points if x.collective == collective]
            sizes, label = [x.nbytes for x in own], f"{collective} on the {name}"
            latency.plot(sizes, [x.cycles for x in own], look, color=colour, label=label)
            bandwidth.plot(sizes, [x.busbw for x in own], look, color=colour)
    latency.set(title="Latency", ylabel="Estimated cycles", yscale="log")
    bandwidth.set(title="Bandwidth", ylabel="Estimated busbw, in bytes a cycle", ylim=(0, None))
    for axes in (latency, bandwidth):
        axes.set(xlabel="Bytes of the whole array", xscale="log")
        axes.grid(which="both", alpha=0.2)
    figure.legend(loc="outside lower center", ncols=2)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torus", type=int, nargs=3, default=[8, 8, 16], metavar=("X", "Y", "Z"))
    parser.add_argument("--boardfly", type=int, nargs=2, default=[36, 8], metavar=("GROUPS", "BOARDS"))
    parser.add_argument("-o", "--output", default="pods.png", help="the plot's file (default: pods.png)")
    args = parser.parse_args()
    with ProcessPoolExecutor(2) as pool:
        pods = dict(pool.map(measure, ["torus", "boardfly"], [args.torus, [*args.boardfly, 4]]))

    print("The cycles are estimates, and algbw and busbw are in bytes a cycle.")
    for name, points in pods.items():
        print(f"\n{name}\ncollective      bytes     cycles    algbw    busbw  resent frames")
        for point in points:
            print("{}  {:9,}  {:9,}  {:7.4f}  {:7.4f}  {:13,}".format(*point))
    plot(pods, args.output)
    print(f"\nThe plot is in {args.output}.")


if __name__ == "__main__":
    main()
