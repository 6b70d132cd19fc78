"""The allocations that a kernel's pointers reach."""

import numpy as np

from minimaia_hw.spec.formats import I32, Format

from ...base.spaces import MemoryKind, Space
from ...base.view import View
from ...driver.convert import to_bytes
from ...runtime import Runtime, Tensor, empty
from .arrays import Array


class Memory:
    """A flat array in device memory. Without a `tensor`, it is allocated when a program first uses it."""

    def __init__(self, name: str, count: int, format: Format, tensor: Tensor | None = None) -> None:
        self.count, self.format, self.tensor = count, format, tensor
        self.view = View.dense(0, (count,), format, Space(name, MemoryKind.DEVICE))
        self.is_written = False
        """By commands that are queued."""
        self.stamps: Array | None = None
        """For each element, the number of the last write in the launch's order, or 0."""

    def on_device(self, runtime: Runtime) -> Tensor:
        if self.tensor is None:
            self.tensor = empty(runtime, (self.count,), self.format)
        return self.tensor

    def latest_write(self, offsets: Array) -> int:
        return 0 if self.stamps is None else int(self.stamps[offsets[offsets >= 0]].max(initial=0))


class Integers(Memory):
    """The host has these at their full width, and the device as `i32`. So only the host reads 64-bit ones."""

    def __init__(self, name: str, values: Array) -> None:
        super().__init__(name, len(values), I32)
        self.initial = self.values = values
        self.stale: Array | None = None
        """Which elements only the device knows."""

    def on_device(self, runtime: Runtime) -> Tensor:
        if self.tensor is None:
            runtime.upload(super().on_device(runtime).storage, to_bytes(self.initial.astype(np.int32), I32))
        return super().on_device(runtime)

    def is_current(self, offsets: Array) -> bool:
        return self.stale is None or not self.stale[offsets[offsets >= 0]].any()

    def write(self, offsets: Array, values: Array | None) -> None:
        """Without `values`, the device has written them."""
        if self.stale is None:
            self.values, self.stale = self.values.copy(), np.zeros(self.count, bool)
        self.stale[offsets] = values is None
        if values is not None:
            self.values[offsets] = values

    def refresh(self) -> None:
        """Read back what the device has written. All of its work must have been queued."""
        if self.stale is not None and self.tensor is not None:
            self.values[self.stale] = self.tensor.numpy()[self.stale]
            self.stale[:] = False
