"""Transfers between the chips of a pod. Their bandwidths are those of nccl-tests, in bytes a cycle."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.network import MOST_PAYLOAD, WIRE_OVERHEAD
from minimaia_hw.spec.topology import QUAD

from ... import ops
from ...pod import Pod
from ...pod.counters import PodCounters
from ...runtime import Tensor
from .references import Array
from .runner import Record, has_targets

KIB = 1024
CEILING = MOST_PAYLOAD / (MOST_PAYLOAD + WIRE_OVERHEAD)
"""The most payload that a port can carry in a cycle."""
SIZES = 1 * KIB, 16 * KIB, 128 * KIB
LEAST_OVERLAP = 0.75
"""The share of a GEMM's cycles that a transfer beside it must take alone, for the slowdown to count."""

Draw = Callable[[int, tuple[int, ...], str], tuple[Tensor, Array]]
"""Makes a tensor of a shape and a format on a chip. Its small whole numbers make every sum exact."""
Watcher = Callable[[Pod], AbstractContextManager[object]]


class Task(NamedTuple):
    start: Callable[[], Sequence[Tensor]]
    expected: Sequence[Array]


Maker = Callable[[Pod, Draw], Task]


class _Run(NamedTuple):
    used: PodCounters
    is_right: bool


@dataclass(frozen=True)
class PodJob:
    name: str
    operation: str
    nbytes: int
    """Of the whole array."""
    task: Maker
    chips: int = QUAD
    options: Mapping[str, Any] = field(default_factory=dict)
    """For `Pod`."""
    bound: float | None = None
    """On its busbw. With one, its score is the share of it that it reaches."""
    beside: Maker | None = None
    """Other work. With it, the score is how much longer both take than that work alone."""
    target: float | None = None

    @property
    def bus_factor(self) -> float:
        """From algbw to busbw."""
        crossings = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "all_to_all": 1}.get(
            self.operation
        )
        return crossings * (self.chips - 1) / self.chips if crossings else 1

    def measure(
        self, config: Config, backend: str = "rtl", seed: int = 0, watch: Watcher = nullcontext
    ) -> Record:
        """Each run has a new pod. `watch` is entered around the one that has all the work."""
        run, began = partial(self._run, config, backend, seed), time.process_time()
        runs = [run([self.task], nullcontext if self.beside else watch)]
        used = runs[0].used
        algbw = self.nbytes / used.cycles if used.cycles else None
        busbw = algbw and algbw * self.bus_factor
        target = self.target if has_targets(config) else None
        score, overlap = busbw and self.bound and busbw / self.bound, None
        met = None if score is None or target is None else score >= target
        if self.beside:
            runs += run([self.beside], nullcontext), run([self.task, self.beside], watch)
            transfer, alone, both = (each.used.cycles for each in runs)
            if transfer and alone and both:
                score, overlap = both / alone - 1, transfer / alone
                met = None if target is None else score <= target and overlap >= LEAST_OVERLAP
        return {
            "name": self.name,
            "operation": self.operation,
            "chips": self.chips,
            "bytes": self.nbytes,
            "cycles": used.cycles,
            "algbw": algbw,
            "busbw": busbw,
            "frames": used.frames,
            "resent": used.resent,
            "bound": self.bound,
            "overlap": overlap,
            "score": score,
            "target": target,
            "met": met,
            "cpu_seconds": time.process_time() - began,
            "ok": all(each.is_right for each in runs),
        }

    def _run(self, config: Config, backend: str, seed: int, makers: Sequence[Maker], watch: Watcher) -> _Run:
        rng = np.random.default_rng(seed)
        with Pod(config, self.chips, backend, seed=seed, **self.options) as pod:

            def draw(chip: int, shape: tuple[int, ...], format: str) -> tuple[Tensor, Array]:
                array = rng.integers(-127, 128, shape).astype(np.float32)
                return pod.chips[chip].tensor(array, format), array

            tasks = [make(pod, draw) for make in makers]
            with watch(pod):
                before = pod.counters()
                results = [result for task in tasks for result in task.start()]
                used = pod.counters() - before
            pairs = zip(results, (array for task in tasks for array in task.expected), strict=True)
            return _Run(used, all(np.array_equal(result.numpy(), array) for result, array in pairs))


def network_jobs() -> list[PodJob]:
    """The five collectives on a quad by size, and then the jobs with targets."""
    by_size = [_collective(operation, nbytes) for operation in _EXPECTED for nbytes in SIZES]
    copy = PodJob("net-copy", "copy", 256 * KIB, partial(_copies, [1], 256 * KIB), 2, bound=CEILING)
    # The first quad's other chips have cables of their own to chip 0, so the senders are in the next two.
    senders, each = range(QUAD, QUAD + 7), 32 * KIB
    incast = PodJob("net-incast", "copy", len(senders) * each, partial(_copies, senders, each), 3 * QUAD)
    gather, switched = _collective("all_gather", 1024 * KIB), {"topology": "switched"}
    torus = {"topology": "torus", "shape": (2, 2, 2)}
    return [
        *by_size,
        replace(copy, target=0.95),
        replace(copy, name="net-copy-lossy", options={"loss": 0.01}, target=0.80),
        replace(gather, name="net-quad", bound=3, target=0.90),
        replace(gather, name="net-switched", chips=8, options=switched, bound=4 * CEILING, target=0.85),
        replace(gather, name="net-torus", chips=8, options=torus, bound=3 * CEILING, target=0.85),
        replace(incast, options=switched, bound=CEILING, target=0.70),
        replace(_collective("all_reduce", 96 * KIB), name="net-overlap", beside=_gemms, target=0.05),
    ]


_EXPECTED: dict[str, Callable[[list[Array], int], list[Array]]] = {
    "all_reduce": lambda xs, chips: [np.sum(xs, axis=0)] * chips,
    "all_gather": lambda xs, chips: [np.concatenate(xs)] * chips,
    "reduce_scatter": lambda xs, chips: np.split(np.sum(xs, axis=0), chips),
    "all_to_all": lambda xs, chips: list(
        np.reshape(xs, (chips, chips, -1)).swapaxes(0, 1).reshape(chips, -1)
    ),
    "broadcast": lambda xs, chips: xs * chips,
}


def _collective(operation: str, nbytes: int) -> PodJob:
    def task(pod: Pod, draw: Draw) -> Task:
        chips, is_rooted = len(pod.chips), operation == "broadcast"
        count = nbytes // 4 // (chips if operation == "all_gather" else 1)
        tensors, arrays = zip(
            *(draw(chip, (count,), "f32") for chip in range(1 if is_rooted else chips)), strict=True
        )
        start = partial(getattr(pod, operation), tensors[0] if is_rooted else tensors)
        return Task(start, _EXPECTED[operation](list(arrays), chips))

    return PodJob(f"net-{operation}-{nbytes // KIB}k", operation, nbytes, task)


def _copies(senders: Sequence[int], nbytes: int, pod: Pod, draw: Draw) -> Task:
    tensors, arrays = zip(*(draw(chip, (nbytes // 4,), "f32") for chip in senders), strict=True)
    return Task(lambda: [pod.copy(tensor, to=0) for tensor in tensors], arrays)


def _gemms(pod: Pod, draw: Draw) -> Task:
    """A product of 256 x 256 x 256 on every chip."""
    factors = [[draw(chip, (256, 256), "bf16") for _ in "xw"] for chip in range(len(pod.chips))]
    return Task(
        lambda: [ops.linear(x, w, format="f32") for (x, _), (w, _) in factors],
        [x @ w.T for (_, x), (_, w) in factors],
    )
