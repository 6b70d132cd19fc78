"""Chips without arithmetic, which can cut a long product short so that its start stands for all of it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.topology import Impairments, make_topology

from ..aten.session import issued
from ..device import Device
from ..driver.counters import read_counters
from ..driver.driver import Driver
from ..driver.observer import Operation
from ..kernels.product.gemm import gemm
from ..pod.pod import Pod, with_ports
from ..pod.runtime import PodRuntime
from ..runtime import Runtime
from ..scheduler import Block
from ..scheduler.block import block_size
from ..tile import TileProgram
from ..timing.backend import EstimateBackend
from ..timing.pod import EstimatePod

Usage = Counter[str]
"""Of "cycles", "macs", and each event that costs energy."""

_SAMPLED_INSTRUCTIONS = 16_384


@contextmanager
def open_sampling(config: Config, chips: int) -> Iterator[Device | Pod]:
    """One chip or a quad, whose `runtime` is `Sampling`."""
    if chips == 1:
        with Device(config, EstimateBackend(config, arithmetic=False)) as dev:
            dev.runtime = _SamplingChip(dev.runtime.driver)
            yield dev
        return
    config = with_ports(config, quad := make_topology("quad", chips))
    with Pod(config, chips, backend := EstimatePod(config, quad, Impairments(), arithmetic=False)) as pod:
        pod.runtime = _SamplingPod(pod, backend)
        yield pod


class Sampling(Runtime, ABC):
    _may_cut = False
    _samples: Sequence[Usage] = ()
    """The totals half way to the cut, and at it."""

    @abstractmethod
    def measure(self, take: Callable[[Usage], None]) -> None:
        """Call `take` with the totals at the time when all that is now queued is complete."""

    @abstractmethod
    def _macs_left_out(self, macs: int) -> int: ...

    def begin_step(self, *, may_cut: bool) -> None:
        self._may_cut, self._samples = may_cut, ()

    def left_out(self, macs: int) -> dict[str, float]:
        """What the rest of a step of so many MACs would have used, if the step was cut short."""
        if len(self._samples) < 2:
            return {}
        half, cut = self._samples
        rest = self._macs_left_out(macs) / (cut["macs"] - half["macs"])
        return {key: rest * (cut[key] - half[key]) for key in cut}

    def _usage(self) -> Usage:
        found = list[Usage]()
        self.measure(found.append)
        self.synchronize()
        return found[0]


class _SamplingChip(Sampling):
    def measure(self, take: Callable[[Usage], None]) -> None:
        self.driver.drain()
        take(_totals(self.driver))

    def begin_step(self, *, may_cut: bool) -> None:
        super().begin_step(may_cut=may_cut)
        self._earlier_macs = self._usage()["macs"] if may_cut else 0

    def _macs_left_out(self, macs: int) -> int:
        return macs + self._earlier_macs - self._samples[1]["macs"]

    def _submit(self, operation: Operation, blocks: Iterator[Block], *others: Any) -> Iterator[None]:
        return super()._submit(operation, self._start_of(blocks) if self._may_cut else blocks, *others)

    def _start_of(self, blocks: Iterator[Block]) -> Iterator[Block]:
        half, samples = _SAMPLED_INSTRUCTIONS // 2 // block_size(self.config), list[Usage]()
        for _ in range(2):
            yield from islice(blocks, half - 1)
            if (block := next(blocks, None)) is None:
                return
            yield block
            self.measure(samples.append)
        self._samples = samples


class _SamplingPod(Sampling, PodRuntime):
    """A pod computes a product in pieces, and this one leaves out the later ones. It still gathers all."""

    def __init__(self, pod: Pod, backend: EstimatePod) -> None:
        assert isinstance(pod.runtime, PodRuntime)
        super().__init__(pod.runtime.network)
        self._backends, self._wasted = backend.chips, Usage()

    def measure(self, take: Callable[[Usage], None]) -> None:
        """It does not wait, since the hubs load the next layer's weights while this one ends."""
        parts, times = list[Usage](), list[float]()

        def read(driver: Driver, backend: EstimateBackend) -> None:
            parts.append(_totals(driver))
            times.append(backend.timeline.now)
            if len(parts) == self.chips:
                totals = sum(parts, Usage())
                totals["cycles"] = round(max(times))
                take(totals - self._wasted)

        for chip, backend in zip(self.members, self._backends, strict=True):
            backend.mark([x.issued for x in chip.driver.queues], partial(read, chip.driver, backend))

    def begin_step(self, *, may_cut: bool) -> None:
        super().begin_step(may_cut=may_cut)
        self._first, self._skipped_macs = issued(self), 0

    def run_on(
        self,
        name: str,
        kernel: Callable[..., TileProgram],
        calls: Mapping[int, Sequence[Any]],
        **options: Any,
    ) -> None:
        if self._may_cut and kernel is gemm:
            if len(self._samples) < 2 and issued(self) - self._first >= _SAMPLED_INSTRUCTIONS // 2:
                self._samples, self._first = [*self._samples, self._usage()], issued(self)
            if len(self._samples) == 2:
                self._skipped_macs += sum(out.view.size * x.shape[-1] for out, x, *_ in calls.values())
                self._wasted += self._usage() - self._samples[1]  # On loading this piece's weights ahead.
                return
        super().run_on(name, kernel, calls, **options)

    def _macs_left_out(self, macs: int) -> int:
        return self._skipped_macs


def _totals(driver: Driver) -> Usage:
    used = read_counters(driver.backend, driver.config)
    return Counter({"cycles": used.cycles or 0, "macs": used.macs, **(used.activity or {})})
