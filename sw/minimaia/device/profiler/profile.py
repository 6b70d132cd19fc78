"""A profile, as users hold it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from minimaia_hw.spec.errors import ConfigError, Error

from ...base.files import make_directory, replacing
from ...runtime import Runtime
from .bottleneck import find_bottleneck
from .follower import Tracer
from .perfetto import trace_lines
from .recorder import Cabling, Recorder
from .recording import Cable, ChipEngineCycles, EngineCycles, Recording
from .report import report
from .summary import summary

TRACE, REPORT = "trace.json", "report.html"
NEEDS_RTL = "profiling needs the 'rtl' backend, or 'estimate': no other records when commands run"


class Profile:
    """What ran in the `profile()` block of a device or a pod. It is ready once that has ended, in any way."""

    def __init__(self) -> None:
        self._recording: Recording | None = None
        self._absence = "a profile is ready only after its `with` block"

    @property
    def cycles(self) -> int:
        return self._ready().total.cycles

    @property
    def engines(self) -> list[EngineCycles | ChipEngineCycles]:
        """Each has `tile`, `engine`, and its cycles: `busy`, `semaphore`, `bank`, `memory` and `empty`.

        In a pod, each has its `chip` too.
        """
        return list(self._ready().public_engines())

    @property
    def links(self) -> dict[Cable, int]:
        """In a cluster, the bytes that each node sent to each neighbour. The hub is the last node.

        In a pod, the bytes of the frames that each chip, or the "switch", sent to each neighbour.
        """
        return self._ready().public_links()

    @property
    def bottleneck(self) -> str:
        return find_bottleneck(self._ready()).name

    def summary(self) -> str:
        """The bottleneck, each engine's cycles by cause, and the longest ops."""
        return summary(self._ready())

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write `trace.json`, for Perfetto, and `report.html` into `directory`, making it if need be."""
        recording, path = self._ready(), Path(directory)
        make_directory(path)
        with replacing(path / TRACE) as trace, replacing(path / REPORT) as page:
            trace.writelines(line.encode() for line in trace_lines(recording))
            page.write(report(recording).encode())

    def __str__(self) -> str:
        return self._absence if self._recording is None else self.summary()

    def _ready(self) -> Recording:
        if self._recording is None:
            raise Error(self._absence)
        return self._recording


@contextmanager
def profiling(runtime: Runtime, pod: Cabling | None = None) -> Iterator[Profile]:
    """Of one chip, or with `pod` of all its peers."""
    drivers, profile = [chip.driver for chip in (runtime.peers if pod else [runtime])], Profile()
    if not isinstance(runtime.driver.backend, Tracer):
        raise ConfigError(NEEDS_RTL)
    if any(driver.observer for driver in drivers):
        raise Error(f"{'a chip of this pod' if pod else 'this device'} is already being profiled")
    runtime.synchronize()
    recorder = Recorder(drivers, pod)

    def finish(error: str | None) -> None:
        for driver in drivers:
            driver.observe(None)
        profile._absence = "this profile was lost: the device was closed, or its simulation stopped"
        profile._recording = recorder.finish(error)

    try:
        for driver, follower in zip(drivers, recorder.followers.values(), strict=True):
            driver.observe(follower)
        yield profile
        runtime.synchronize()
    except BaseException as error:
        # Queued work is not waited for, and no trouble here may hide the error itself.
        with suppress(Error):
            finish(": ".join(filter(None, (type(error).__name__, str(error)))))
        raise
    finish(None)
