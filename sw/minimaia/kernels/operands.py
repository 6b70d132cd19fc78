"""What kernels share: simplifying the axes of their operands, and bringing blocks of them into SRAM."""

from collections.abc import Sequence

from minimaia_hw.spec.formats import F32, Format

from ..scheduler import Workspace
from ..view import Shape, View


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Drop axes of one element, and join neighbours that every operand steps through as if they were one."""
    sizes: list[int] = []
    steps: list[Shape] = []
    for size, step in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if sizes and steps[-1] == tuple(size * stride for stride in step):
            sizes[-1], steps[-1] = sizes[-1] * size, step
        else:
            sizes.append(size)
            steps.append(step)
    return tuple(sizes), [tuple(step[operand] for step in steps) for operand in range(len(strides))]


def streamed(format: Format) -> Format:
    """How the vector unit meets a format: DMA converts MX on the way."""
    return F32 if format.is_mx else format


def rows_abut(matrix: View) -> bool:
    return matrix.has_dense_rows and matrix.strides[0] == matrix.format.row_bytes(matrix.shape[1])


def distinct(matrix: View) -> View:
    """A matrix without the repeats that broadcasting gave it. The vector unit repeats them again."""
    shape = tuple(size if stride else 1 for size, stride in zip(matrix.shape, matrix.strides, strict=True))
    return matrix._replace(shape=shape)


def buffer_like(tile: Workspace, matrix: View) -> View:
    """A buffer through which the vector unit reads or writes a block of device memory."""
    return tile.buffer(
        matrix.shape, streamed(matrix.format), packed=rows_abut(matrix) or matrix.shape[1] == 1
    )


def fetch(tile: Workspace, matrix: View) -> View:
    buffer = buffer_like(tile, matrix)
    tile.load(buffer, matrix)
    return buffer
