"""What lowerings read and write: the graph's values, with PyTorch's types and a copy on the host."""

from collections.abc import Sequence
from math import prod

import torch

from minimaia_hw.spec.formats import Format

from ..graph import values
from ..graph.values import dense_strides
from ..runtime import Runtime, Tensor
from .buffers import Buffer, upload


class Value(values.Value):
    __slots__ = ()
    buffer: Buffer

    @classmethod
    def new(cls, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> "Value":
        return cls(Buffer(dtype, prod(shape)), tuple(shape), dense_strides(shape))

    @classmethod
    def of_host(cls, data: torch.Tensor) -> "Value":
        """It takes `data` over."""
        buffer = Buffer(data.dtype, data.numel(), data.contiguous().view(-1))
        return cls(buffer, tuple(data.shape), dense_strides(data.shape))

    @property
    def dtype(self) -> torch.dtype:
        return self.buffer.dtype

    def on_host(self) -> torch.Tensor:
        host = self.buffer.on_host()
        return host.as_strided(self.shape, self.strides, host.storage_offset() + self.offset)

    def is_sparse(self, format: Format, row_axes: int) -> bool:
        """Whether the host has it, and can compress it as `as_weights` would with no loss."""
        buffer, key = self.buffer, (self.shape, self.strides, self.offset, row_axes, format.sparsity)
        if buffer.host is None or buffer.awaited or not self.size:
            return not self.size
        if key not in buffer.sparse:
            rows = (self.on_host() != 0).flatten(-row_axes)
            groups = torch.nn.functional.pad(rows, (0, -rows.shape[-1] % format.block)).reshape(
                -1, format.block
            )
            buffer.sparse[key] = int(groups.sum(-1, dtype=torch.uint8).max()) <= format.sparsity.kept
        return buffer.sparse[key]

    def as_weights(
        self, runtime: Runtime, format: Format | None, row_axes: int = 1, *, rounded: bool = True
    ) -> Tensor:
        """The host converts a parameter once. One that has been trained on the device is converted there."""
        buffer, is_matrix = self.buffer, row_axes == 1 and prod(self.shape[:-2]) == 1
        if format is None and runtime.chips > 1 and is_matrix and not rounded and self.is_whole:
            format = buffer.format  # So that a table is cut by rows too.
        if format is None or not buffer.is_parameter or buffer.host is None or buffer.awaited:
            return super().as_weights(runtime, format and format.dense, row_axes, rounded=rounded)
        key = (self.expand(self.shape).strides, self.shape, self.offset, row_axes, format)
        kept = buffer.weights.get(key)
        if kept is None or kept.runtime is not runtime:
            shape = (*self.shape[:-row_axes], prod(self.shape[-row_axes:]))
            kept = buffer.weights[key] = upload(
                runtime, self.on_host().reshape(shape), format, is_weights=is_matrix
            )
        return kept
