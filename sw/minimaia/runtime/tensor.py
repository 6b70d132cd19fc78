"""Arrays in device memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import BF16, F16, Format

from ..base.reshaping import parse_axes, parse_new_shape, reshaped
from ..base.spaces import L2
from ..base.view import Shape, View, subscript
from ..driver.convert import from_bytes
from ..driver.memory import Storage
from ..kernels.maps.copies import convert
from ..kernels.operands import distinct
from ..tile import TileProgram
from .binding import tensors_in
from .runtime import Runtime


class Tensor:
    """Made by a `Device`, and by `ops`. Its memory is freed with its last view."""

    def __init__(self, runtime: Runtime, storage: Storage, view: View) -> None:
        self.runtime, self.storage, self.view = runtime, storage, view

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def format(self) -> str:
        return self.view.format.name

    @property
    def nbytes(self) -> int:
        return self.view.nbytes

    def numpy(self) -> NDArray[Any]:
        """Wait for queued work, and return a copy as float32, or as int32 for `i32`."""
        array = from_bytes(self.runtime.download(self.storage, self.view), self.view)
        if self.runtime.on_read:
            self.runtime.on_read(array)
        return array

    def __getitem__(self, key: Any) -> "Tensor":
        return Tensor(self.runtime, self.storage, subscript(self.view, key))

    def permute(self, *axes: int | Sequence[int]) -> "Tensor":
        """A view whose axis i is this tensor's `axes[i]`. An axis that has blocks must stay last."""
        return viewed(self, self.view.permute(parse_axes(axes, self.shape)))

    def reshape(self, *shape: int | Sequence[int]) -> "Tensor":
        """The elements in row-major order, in a shape of which one size may be -1.

        It is a view if the strides allow one, and otherwise a copy on the device. If the blocks of an MX or
        sparse tensor would change, the copy is "bf16", which holds its values as products read them.
        """
        wanted = parse_new_shape(shape[0] if len(shape) == 1 else shape, self.shape)
        if (view := reshaped(self.view, wanted)) is not None:
            return viewed(self, view)
        dense = View.dense(0, self.shape, self.view.format)
        return copied("reshape", self, dense.format if reshaped(dense, wanted) else BF16).reshape(wanted)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        # Without this, numpy would take a tensor for a sequence and fetch it element by element.
        if copy is False:
            raise ValueError("a tensor is in device memory, so numpy can only copy it")
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        raise ShapeError("a tensor has no truth value: test its numpy() instead")

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, format={self.format!r})"


def empty(runtime: Runtime, shape: Shape, format: Format) -> Tensor:
    view = View.dense(0, shape, format)
    storage = runtime.allocate(view.nbytes)
    return Tensor(runtime, storage, view.at(storage.address))


def by_rows(runtime: Runtime, shape: Shape, format: Format) -> Tensor:
    """For weights. On a pod, each chip holds only some of its rows."""
    view = View.dense(0, shape, format)
    storage = runtime.allocate_rows(view)
    return Tensor(runtime, storage, view.at(storage.address))


def temporary(runtime: Runtime, shape: Shape, format: Format) -> Tensor:
    """A tensor that only kernels will read. It is in L2 if there is room."""
    view = View.dense(0, shape, format, L2)
    storage = runtime.allocate_in_l2(view.nbytes)
    return Tensor(runtime, storage, view.at(storage.address)) if storage else empty(runtime, shape, format)


def copied(name: str, x: Tensor, format: Format, *, is_temporary: bool = False) -> Tensor:
    """A contiguous copy. Errors and profiles call it `name`."""
    result = (temporary if is_temporary else empty)(x.runtime, x.shape, format)
    run_kernel(name, convert, result, x)
    return result


def decoded(name: str, x: Tensor) -> Tensor:
    """`x` with no MX or sparse blocks to tie its last axis down."""
    return copied(name, x, BF16) if x.view.format.has_blocks else x


def rounded(name: str, x: Tensor) -> Tensor:
    """A factor that a kernel will transpose: in BF16, if DMA would otherwise have to convert it too."""
    return copied(name, x, BF16) if x.view.format is F16 else decoded(name, x)


def run_kernel(
    name: str, kernel: Callable[..., TileProgram], results: Any, *operands: Any, **options: Any
) -> None:
    """`Runtime.run`, but a transposed `f16` tensor goes by way of a contiguous copy.

    DMA either converts or transposes. Asked for both, it would move one element at a time.
    """
    runtime: Runtime = next(tensors_in(results)).runtime
    afterwards = []

    def straight(x: Any, is_result: bool = False) -> Any:
        if type(x) is tuple:
            return tuple(straight(part, is_result) for part in x)
        if not isinstance(x, Tensor) or not _is_transposed_f16(x.view):
            return x
        own = viewed(x, distinct(x.view))
        copy = temporary(runtime, own.shape, F16)
        if is_result:
            afterwards.append((own, copy))
        else:
            runtime.run(name, convert, copy, own)
        return viewed(copy, copy.view.broadcast(x.shape))

    if kernel is not convert or results.format != operands[0].format:
        results, operands = straight(results, is_result=True), straight(operands)
    runtime.run(name, kernel, results, *operands, **options)
    for result, copy in afterwards:
        runtime.run(name, convert, result, copy)


def _is_transposed_f16(view: View) -> bool:
    axes = zip(view.shape, view.strides, strict=True)
    return (
        view.format is F16 and any(n > 1 and step == F16.block_bytes for n, step in axes) and view.is_turned
    )


def viewed(x: Tensor, view: View) -> Tensor:
    return Tensor(x.runtime, x.storage, view)
