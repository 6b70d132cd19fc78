"""A pod's estimated cycles against the RTL's: `python -m verif.benchmarks.pod_estimate SEED [MOST_BYTES]`."""

import sys

import numpy as np

import minimaia as mm
from verif.pod.support import LAYOUTS, on_chips

PODS = "quad", "switched 8", "torus 2x2x2"
TRANSFERS = "copy", "broadcast", "all_gather", "all_reduce", "reduce_scatter", "all_to_all"


def draw_jobs(rng, most_bytes, sizes=3):
    """Each transfer at so many ragged sizes, one from each stretch of a log scale, and as many of `mlp`."""
    edges = np.linspace(np.log(4), np.log(most_bytes), sizes + 1)
    jobs = [(name, int(np.exp(x)) // 4) for name in TRANSFERS for x in rng.uniform(edges[:-1], edges[1:])]
    return jobs + [
        ("mlp", *rng.integers([1, 32, 64, 32], [17, 200, 500, 200]).tolist()) for _ in range(sizes)
    ]


def cycles_of(pod, name, *sizes):
    """A transfer of so many FP32 elements from each chip, or an `mlp` of rows and three widths."""
    if name == "mlp":
        rows, *widths = sizes
        x = pod.tensor(np.ones((rows, widths[0])), "bf16")
        weights = [pod.tensor(np.ones(shape), "mx9", shard=0) for shape in (widths[1::-1], widths[:0:-1])]
    else:
        tensors = on_chips(pod, np.ones((len(pod.chips), *sizes)))
    before = pod.counters()
    if name == "mlp":
        mm.ops.mlp(x, *weights).numpy()
    elif name == "copy":
        pod.copy(tensors[0], to=len(tensors) - 1)
    else:
        getattr(pod, name)(tensors[0] if name == "broadcast" else tensors)
    return (pod.counters() - before).cycles


def compare(layout, jobs):
    """Yields each job with its cycles on the RTL and its estimate."""
    with mm.Pod(**LAYOUTS[layout]) as rtl, mm.Pod(backend="estimate", **LAYOUTS[layout]) as estimate:
        for job in jobs:
            yield job, cycles_of(rtl, *job), cycles_of(estimate, *job)


def main(seed, most_bytes=256 << 10):
    rng = np.random.default_rng(seed)
    for layout in PODS:
        errors = []
        for job, actual, estimated in compare(layout, draw_jobs(rng, most_bytes)):
            errors.append(abs(estimated / actual - 1))
            print(
                f"{layout:12} {job!s:32} {actual:9,} {estimated:9,} {estimated / actual - 1:+7.1%}",
                flush=True,
            )
        print(f"{layout}: {len(errors)} jobs, mean error {np.mean(errors):.1%}, worst {max(errors):.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
