"""The parts of nodes that a task has computed, and finding any matrix of their elements again."""

import numpy as np

from ...base.view import View
from ...kernels.operands import flattened, run_flat
from ...tile import Task
from ..dataflow.arrays import Array
from ..dataflow.functions import COPY
from ..dataflow.nodes import Node
from .fusion import Recipe, kernel_of
from .strides import runs, strides_of
from .transfers import Transfers

_PIECE = 1 << 24
"""A place is its piece's number times this, plus its offset there in elements."""
_FEW_COPIES = 4
_FEW_ELEMENTS = 128
"""The vector unit moves so many one by one in the time of a trip through memory."""


class Pieces:
    def __init__(self, transfers: Transfers) -> None:
        self._transfers, self._task = transfers, transfers.task
        self._buffers: list[View] = []
        self._places: dict[Node, Array] = {}
        self._copies: dict[tuple[int, ...], tuple[View, Array]] = {}

    def add(self, node: Node, positions: Array, buffer: View) -> None:
        if node not in self._places:
            self._places[node] = np.full(node.size, -1)
        rows, cols = positions.shape
        start, pitch = len(self._buffers) * _PIECE, _pitch(buffer)
        self._places[node][positions] = np.arange(rows)[:, None] * pitch + np.arange(start, start + cols)
        self._buffers.append(buffer)

    def missing(self, node: Node, positions: Array) -> Array:
        return positions[self._places[node][positions] < 0] if node in self._places else positions.ravel()

    def view(self, node: Node, positions: Array) -> View:
        """With dense rows. Unless one piece has them so, they are copied."""
        places = self._places[node][positions]
        first = int(places[0, 0])
        if (
            (strides := strides_of(places))
            and strides[1] == 1
            and places[-1, -1] // _PIECE == first // _PIECE
        ):
            return self._part(first, positions.shape, strides)
        buffer = self._transfers.buffer(positions.shape, node.format)
        if (copies := self._by_vector_unit(places, buffer)) is None:
            return self._through_memory(places)
        for target, source in copies:
            copy(self._task, target, source)
        return buffer

    def _part(self, place: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> View:
        buffer = self._buffers[place // _PIECE]
        size = buffer.format.block_bytes
        return buffer.at(place % _PIECE * size).laid_out(shape, tuple(stride * size for stride in strides))

    def _by_vector_unit(self, places: Array, buffer: View) -> list[tuple[View, View]] | None:
        copies, numbers = [], places // _PIECE
        for number in np.unique(numbers):
            for near, start, strides in runs(np.where(numbers == number, places, -1), buffer):
                far, size = self._part(start, near.shape, strides), buffer.format.block_bytes
                if near.strides[-1] == size and strides[-1] in (0, 1) and len(strides) < 3:
                    near, far = (x.laid_out((1, *x.shape)[-2:], (0, *x.strides)[-2:]) for x in (near, far))
                    copies.append((near, far if strides[-1] else far.block(0, far.shape[0], 0, 1)))
                elif len(strides) == 1 and near.size <= _FEW_ELEMENTS:
                    near, far = (x.laid_out((x.size, 1), (*x.strides, size)) for x in (near, far))
                    copies.append((near, far))
                else:
                    return None
            if len(copies) > max(_FEW_COPIES, 2 * len(set(numbers[:, 0]))):
                return None
        return copies

    def _through_memory(self, places: Array) -> View:
        """A lone tile's DMA reaches only device memory."""
        numbers, which = np.unique(places // _PIECE, return_inverse=True)
        if (key := tuple(numbers.tolist())) not in self._copies:
            buffers = [self._buffers[number] for number in key]
            starts = np.cumsum([0, *(buffer.shape[0] * _pitch(buffer) for buffer in buffers)])
            scratch = self._transfers.scratch(int(starts[-1]), buffers[0].format)
            for buffer, start in zip(buffers, starts.tolist(), strict=False):
                self._task.store(buffer.at(start * buffer.format.block_bytes, scratch.space), buffer)
            self._copies[key] = scratch, starts
        scratch, starts = self._copies[key]
        return self._transfers.load(scratch, starts[which.reshape(places.shape)] + places % _PIECE)


def copy(task: Task, target: View, source: View) -> None:
    elementwise(task, (("float", "stream", 0), ("float", COPY, 0)), target, [source])


def elementwise(task: Task, recipe: Recipe, out: View, inputs: list[View]) -> None:
    out, *inputs = flattened([out, *inputs])
    run_flat(task, kernel_of(recipe, tuple(x.shape[1] == 1 for x in inputs)), [out], inputs)


def _pitch(matrix: View) -> int:
    return matrix.strides[0] // matrix.format.block_bytes
