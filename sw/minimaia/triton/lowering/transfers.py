"""Loads and stores of any matrix of offsets, in as few commands as its pattern allows."""

from collections.abc import Callable

import numpy as np

from minimaia_hw.spec.formats import BF16, F16, F32, I32, Format

from ...base.view import Shape, View
from ...tile import Task
from ..dataflow.arrays import Array
from .resources import Resources
from .strides import Run, progressions, runs, strides_of

_PADDED_FROM_WORDS = 4
"""Shorter rows are packed, because starting each on a word would waste too much of SRAM."""
_FEW_RUNS = 8
"""For more, a gather is quicker."""
_SHORTEST_RUNS = 8
"""Elements. A command takes about as long as gathering so many."""


class Transfers:
    """`far` is always a flat array, whose elements the offsets count."""

    def __init__(self, task: Task, resources: Resources) -> None:
        self.task, self._resources = task, resources
        self.on_crawl: Callable[[View], None] = lambda far: None
        """Told of an array that is moved element by element."""

    def buffer(self, shape: Shape, format: Format, *, of: View | None = None) -> View:
        packed = format.row_bytes(shape[1]) < _PADDED_FROM_WORDS * self.task.config.word_bytes
        return self.task.buffer(shape, format, packed=packed, of=of)

    def constant(self, bits: Array, format: Format) -> View:
        """A matrix of 32-bit values in SRAM."""
        if (bits == bits[0, 0]).all():
            self.task.fill(buffer := self.buffer(bits.shape, format), int(bits[0, 0]))
            return buffer
        source = self._resources.constant(bits.tobytes(), View.dense(0, bits.shape, format))
        self.task.load(buffer := self.buffer(bits.shape, format, of=source), source)
        return buffer

    def load(self, far: View, offsets: Array, other: int = 0, format: Format | None = None) -> View:
        """Masked elements get the FP32 or integer bits `other`. F16 arrives as FP32."""
        format = format or (F32 if far.format is F16 else far.format)
        if format is not far.format and _is_turned(offsets):
            # DMA cannot transpose and convert at once.
            copy = self.to_scratch(self.load(far, offsets, other, far.format))
            self.task.load(buffer := self.buffer(offsets.shape, format), copy)
            return buffer
        if strides := strides_of(offsets):
            source = Run(far.laid_out(offsets.shape, strides), int(offsets[0, 0]), strides).within(far)
            self.task.load(buffer := self.buffer(offsets.shape, format, of=source), source)
            return buffer
        buffer = self.buffer(offsets.shape, format)
        if offsets.min() < 0:
            self.task.fill(buffer, _pattern(other, format))
        for near, there, indices in self._plan(far, offsets, buffer):
            self.task.load(near, there, indices)
        return buffer

    def store(self, far: View, offsets: Array, buffer: View) -> None:
        if buffer.format is not far.format and _is_turned(offsets):
            copy = self.to_scratch(buffer, far.format)
            self.task.load(buffer := self.buffer(offsets.shape, far.format), copy)
        for near, there, indices in self._plan(far, offsets, buffer):
            self.task.store(there, near, indices)

    def scratch(self, count: int, format: Format) -> View:
        return View.dense(0, (count,), format, self._resources.scratch(self.task, format.row_bytes(count)))

    def to_scratch(self, buffer: View, format: Format | None = None) -> View:
        flat = self.scratch(buffer.size, format or buffer.format)
        self.task.store(copy := View.dense(0, buffer.shape, flat.format, flat.space), buffer)
        return copy

    def _plan(self, far: View, offsets: Array, buffer: View) -> list[tuple[View, View, View | None]]:
        """Parts of the buffer, each with its view of `far`, and its indices if it is a gather."""
        found = runs(offsets, buffer)
        if len(found) > _FEW_RUNS:
            live = offsets >= 0
            rows, cols = np.flatnonzero(live.any(1)), np.flatnonzero(live.any(0))
            part = offsets[rows, cols[0] : cols[-1] + 1]
            steps = np.diff(part, axis=1)
            if steps.size and part.min() >= 0 and (steps == steps[0, 0]).all():
                addresses = buffer.address + rows * buffer.strides[0] + cols[0] * buffer.strides[1]
                return self._gathers(far, part[:, 0], buffer, addresses, part.shape[1], int(steps[0, 0]))
            if len(found) * _SHORTEST_RUNS > live.sum():
                self.on_crawl(far)
                rows, cols = np.nonzero(live)
                addresses = buffer.address + rows * buffer.strides[0] + cols * buffer.strides[1]
                return self._gathers(far, offsets[live], buffer, addresses, 1, 1)
        return [(run.near, run.within(far), None) for run in found]

    def _gathers(
        self, far: View, starts: Array, buffer: View, addresses: Array, width: int, step: int
    ) -> list[tuple[View, View, View | None]]:
        """For rows of `width` elements, `step` apart. The table has a row that starts at every element."""
        low, size = int(starts.min()), far.format.block_bytes
        table = far.at(far.address + low * size).laid_out(
            (int(starts.max()) - low + 1, width), (size, step * size)
        )
        indices = self.constant((starts - low).astype(np.uint32)[None], I32)
        return [
            (
                buffer.at(int(addresses[first])).laid_out((count, width), (stride, buffer.strides[1])),
                table,
                indices.block(0, 1, first, count).pick((0,)),
            )
            for first, count, (stride,) in progressions(addresses[:, None])
        ]


def _is_turned(offsets: Array) -> bool:
    return min(offsets.shape) > 1 and bool(
        offsets[1, 0] - offsets[0, 0] == 1 != offsets[0, 1] - offsets[0, 0]
    )


def _pattern(bits: int, format: Format) -> int:
    """Four bytes that repeat a value, which `format` holds exactly."""
    if format is F16:
        return int(np.uint32(bits).view(np.float32).astype(np.float16).view(np.uint16)) * 0x1_0001
    return (bits >> 16) * 0x1_0001 if format is BF16 else bits
