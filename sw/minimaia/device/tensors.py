"""How tensors get onto a device or a pod."""

import os
from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from ..base.view import parse_format, parse_shape, parse_sparse, parse_writable
from ..driver.convert import byte_array, real_array
from ..driver.packing import mx_bytes, mx_shape
from ..driver.torch_arrays import is_torch_tensor, torch_shape
from ..runtime import Runtime, Tensor, empty
from . import checkpoint


class TensorMaker:
    runtime: Runtime

    def tensor(self, data: ArrayLike, format: str = "f32", sparsity: str | None = None) -> Tensor:
        """Copy any real array or PyTorch tensor to device memory, rounded to `format`.

        A `sparsity` of "8:16" or "4:16" stores "bf16" or "mx9" compressed. Each group of 16 along the last
        axis may then have only so many elements that are not zero.
        """
        stored = parse_sparse(format, sparsity)
        shape = torch_shape(data) if is_torch_tensor(data) else (data := real_array(data)).shape
        # First, because converting data that does not fit may exhaust the host's memory too.
        tensor = empty(self.runtime, shape, stored)
        self.runtime.upload_array(tensor.storage, lambda: real_array(data), stored)
        return tensor

    def mx_tensor(self, elements: ArrayLike, scales: ArrayLike, format: str) -> Tensor:
        """Make an OCP MX tensor of shape [..., 32 * blocks] from a checkpoint's own bytes, with no rounding.

        `elements` is uint8 [..., blocks, bytes]: a code a byte, or for FP4 two, the low half first.
        `scales` is uint8 [..., blocks], of E8M0.
        """
        return self._mx_tensor(elements, scales, format, empty)

    def _mx_tensor(
        self, elements: ArrayLike, scales: ArrayLike, format: str, new: checkpoint.Allocate
    ) -> Tensor:
        parts = byte_array(elements, "the elements"), byte_array(scales, "the scales")
        stored = parse_format(format)
        tensor = new(self.runtime, mx_shape(*parts, stored), stored)
        self.runtime.upload(tensor.storage, mx_bytes(*parts, stored))
        return tensor

    def empty(self, shape: int | Sequence[int], format: str = "f32") -> Tensor:
        """Allocate a tensor with undefined contents."""
        return empty(self.runtime, parse_shape(shape), parse_writable(format))

    def save(self, path: str | os.PathLike[str], tensors: Mapping[str, Tensor]) -> None:
        """Wait for queued work, and write the tensors in their stored formats as safetensors, atomically."""
        checkpoint.save(self.runtime, path, tensors)

    def load(self, path: str | os.PathLike[str]) -> dict[str, Tensor]:
        """Copy every tensor of a checkpoint, any safetensors file or an `index.json` to device memory."""
        return checkpoint.load(self.runtime, path)
