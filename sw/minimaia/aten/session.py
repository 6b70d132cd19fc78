"""The device and the options in force, and the steps that wait to be fused."""

import atexit
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NoReturn, cast
from weakref import WeakSet

from tqdm import tqdm

from minimaia_hw.spec.errors import Error

from ..base.calls import Call
from ..base.factors import parse_activations
from ..device import Device
from ..driver.progress import DELAY_SECONDS
from ..graph.feed_forward import with_feed_forwards
from ..graph.fusion import fuse
from ..graph.overlapping import overlapped
from ..graph.steps import Gather, Step
from ..graph.values import Value
from ..kernels.product.parts import check_precision
from ..pod import Pod
from ..runtime import Runtime
from .buffers import Buffer, lost
from .layers import current_layer
from .report import Ledger, Row, Where
from .weights import Formats, ParameterBytes, Weights

_MANY_STEPS = 16
"""For fewer, the driver's own progress bar is enough."""
LOCK = threading.RLock()
"""Threads take turns, an operator or a graph at a time. Take it before asking for the `current` session."""


class UnsupportedError(Exception):
    """A lowering cannot take these operands. The message says what about them."""


class Session:
    """What a `use` block chose. PyTorch runs a backward pass on a thread of its own, which shares it."""

    def __init__(
        self,
        device: Device | Pod | None = None,
        weights: Weights = None,
        strict: bool = False,
        precision: str = "default",
        activations: Weights = None,
    ) -> None:
        check_precision(precision)
        self.chosen_device, self.formats, self.strict = device, Formats(weights), strict
        self.precision, self.activations = precision, Formats(activations, parse_activations)
        self.left_dense: dict[str, None] = {}
        """The layers whose weights did not suit their sparse format."""
        self.thread: threading.Thread | None = None
        """The one that opened the block."""
        self.ledger: Ledger | None = None
        self.varying: WeakSet[Buffer] | None = None
        """While a program is being saved: the buffers that depend on its inputs."""
        self.layer = self.op = ""
        self._rows: dict[Where, Row] = {}
        self._call = Call()
        self._steps: list[Step] = []
        self._depth = 0
        self._traffic: ParameterBytes | None = None
        self._warned: set[str] = set()

    @property
    def device(self) -> Device | Pod:
        return _default_device() if self.chosen_device is None else self.chosen_device

    @property
    def names_layers(self) -> bool:
        profiled = self.chosen_device is not None and self.chosen_device.runtime.driver.observer is not None
        by_layer = self.formats.by_layer or self.formats.has_sparse or self.activations.by_layer
        return profiled or self.ledger is not None or by_layer

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Steps gather until the outermost such block ends, or until the host needs a result."""
        with LOCK:
            self._depth += 1
            try:
                yield
            except KeyboardInterrupt:
                self._steps = []
                raise
            finally:
                self._depth -= 1
                if not self._depth:
                    self.flush()

    @contextmanager
    def operator(self, name: str) -> Iterator[None]:
        """What the operators that make up another do counts for that one."""
        if self.op:
            yield
            return
        self.op, self.layer, self._rows = name, current_layer() if self.names_layers else "", {}
        self._call = Call()
        try:
            with self.deferred():
                yield
        finally:
            self.op = ""

    @contextmanager
    def counting_parameters(self) -> Iterator[ParameterBytes]:
        self._traffic = ParameterBytes()
        try:
            yield self._traffic
        finally:
            self._traffic = None

    def note(self, where: Where) -> Row:
        """The current operator does some of its work there."""
        if where not in self._rows:
            key = self.layer, self.op, where
            self._rows[where] = self.ledger.row(*key) if self.ledger else Row(*key)
            self._rows[where].calls += 1
        return self._rows[where]

    def fall_back(self, reason: str) -> None:
        message = f"{self.op} needs floating-point arithmetic on the host: {reason}"
        if self.varying is not None:
            self.refuse(f"it falls back, as {reason}")
        if self.strict:
            raise Error(f"{message}. strict=True forbids that")
        self.note("fallback")
        self.warn(self.op, message)

    def refuse(self, reason: str) -> NoReturn:
        """The current operator cannot be saved."""
        what = self.op or "an operator"
        raise Error(f"{what} needs the host in mid-run, so it cannot be part of a compiled program: {reason}")

    def warn(self, key: str, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            warnings.warn(f"minimaia: {message}", stacklevel=2)

    def queue(self, step: Step) -> None:
        step.origin, step.call = self.note("device"), self._call
        if step.out.size:
            for buffer in map(_buffer, (step.out, *step.inputs)):
                if buffer.awaited and not any(other.out.buffer is buffer for other in reversed(self._steps)):
                    raise lost()
            if self.varying and any(value.buffer in self.varying for value in step.inputs):
                self.varying.add(_buffer(step.out))
            _buffer(step.out).awaited = True
            self._steps.append(step)

    def settle(self, buffer: Buffer) -> None:
        """Before the host reads it."""
        if self.varying and buffer in self.varying:
            self.refuse("the host would read values that depend on the inputs")
        if buffer.awaited:
            self.flush()

    def flush(self) -> None:
        steps, self._steps = self._steps, []
        if not (steps := fuse(steps)):
            return
        runtime = self.device.runtime
        if runtime.chips == 1:  # A pod cuts each product by itself.
            steps = overlapped(with_feed_forwards(steps, machine := runtime.machine()), machine)
        steps.reverse()
        last_writers = {id(out.buffer): id(step) for step in steps[::-1] for out in step.outs}
        # An upload may have to wait for the device, so none comes between two steps.
        for step in reversed(steps):
            for index, value in enumerate(step.inputs):
                if _buffer(value).host is not None and not _buffer(value).awaited:
                    step.operand(runtime, index)
        for number in _with_progress(len(steps)):
            step = steps.pop()  # The memory of a value goes with its last reader.
            # An eager operator follows the one before it, as a graph's steps do.
            self._run(runtime, step, follows=number > 0 or bool(self.op))
            for buffer in map(_buffer, step.outs):
                buffer.awaited = last_writers[id(buffer)] != id(step)

    def _run(self, runtime: Runtime, step: Step, *, follows: bool) -> None:
        first = issued(runtime) if self.ledger else 0
        with step.call.active():
            operands = [step.operand(runtime, index) for index in range(len(step.inputs))]
            step.run(step.out.on_device(runtime), operands, follows=follows)
        for buffer in map(_buffer, step.outs):
            if buffer.is_held():
                runtime.keep(buffer.on_device(runtime).storage)
            buffer.written_on_device()
        if self.ledger:
            self.ledger.issued(cast(Row, step.origin), first, issued(runtime))
        if self._traffic is not None:
            for value, operand in zip(step.inputs, operands, strict=True):
                if _buffer(value).is_parameter:
                    self._traffic.add(operand, whole=not isinstance(step, Gather))


def _buffer(value: Value) -> Buffer:
    """Every buffer of these steps is PyTorch's."""
    return cast(Buffer, value.buffer)


def _with_progress(steps: int) -> Iterable[int]:
    if steps < _MANY_STEPS:
        return range(steps)
    return tqdm(range(steps), "model", unit=" steps", delay=DELAY_SECONDS, leave=False, disable=None)


def issued(runtime: Runtime) -> int:
    chips = runtime.peers if runtime.chips > 1 else [runtime]
    return sum(queue.issued for chip in chips for queue in chip.driver.queues)


@cache
def _default_device() -> Device:
    device = Device()
    atexit.register(device.close)
    return device


sessions = [Session()]


def current() -> Session:
    """That of this thread's innermost `use` block, or else of the latest one on any thread."""
    thread = threading.current_thread()
    return next((session for session in sessions[::-1] if session.thread is thread), sessions[-1])
