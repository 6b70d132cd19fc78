"""Which buffer holds the contents of a PyTorch storage.

A storage of the eager device is only a name for its buffer. While a graph runs, so is each CPU storage that
it touches; those that are left at its end then get their contents back.
"""

import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from weakref import WeakKeyDictionary

import torch

from .buffers import Buffer, flat
from .session import current
from .values import Value

DEVICE = "minimaia"


class Cell:
    """Writing all of a storage gives it a new buffer, so steps that read the old one are free to move."""

    def __init__(self) -> None:
        self.buffer: Buffer | None = None
        self.is_parameter = False
        self.memory: object = None
        """What the storage points at, if it does not own that."""

    def hold(self, buffer: Buffer) -> None:
        if self.buffer is not None:
            self.buffer.is_held = bool
        alive = weakref.ref(self)
        self.buffer, buffer.is_held = buffer, lambda: alive() is not None


cells: WeakKeyDictionary[torch.UntypedStorage, Cell] = WeakKeyDictionary()
_uploaded: WeakKeyDictionary[torch.UntypedStorage, tuple[int, Buffer]] = WeakKeyDictionary()
"""For the inputs of earlier graphs: a checksum, and the copies on the device."""
_graphs: list[None] = []


def is_tracked(tensor: torch.Tensor) -> bool:
    return bool(_graphs) or tensor.device.type == DEVICE


def cell_of(tensor: torch.Tensor) -> Cell:
    storage = tensor.untyped_storage()
    if (cell := cells.get(storage)) is None:
        cell = cells[storage] = Cell()
        if storage.device.type == "cpu":
            cell.hold(_in_host_memory(storage, tensor.dtype))
    cell.is_parameter |= isinstance(tensor, torch.nn.Parameter)
    return cell


def value_of(tensor: torch.Tensor) -> Value:
    cell, storage = cell_of(tensor), tensor.untyped_storage()
    count, buffer = storage.nbytes() // tensor.element_size(), cell.buffer
    if buffer is None:
        cell.hold(buffer := Buffer(tensor.dtype, count))
    elif (buffer.dtype, buffer.count) != (tensor.dtype, count):
        # The same bytes as another type, or in a storage that has been resized.
        current().settle(buffer)
        old = buffer.on_host().view(torch.uint8)[: storage.nbytes()]
        raw = torch.zeros(storage.nbytes(), dtype=torch.uint8, device="cpu")
        raw[: len(old)] = old
        cell.hold(buffer := _in_host_memory(raw.untyped_storage(), tensor.dtype))
    buffer.is_parameter = cell.is_parameter
    return Value(buffer, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def tensor_of(value: Value, device: torch.device) -> torch.Tensor:
    """A new tensor, for a value that is the whole of its buffer."""
    tensor = torch.empty_strided(value.shape, value.strides, dtype=value.dtype, device=device)
    cells.setdefault(tensor.untyped_storage(), Cell()).hold(value.buffer)
    return tensor


@contextmanager
def tracking(inputs: Sequence[torch.Tensor]) -> Iterator[None]:
    """Track CPU tensors too. An input that has not changed since an earlier graph is not uploaded again."""
    recalled = {}
    _graphs.append(None)
    try:
        for tensor in inputs:
            storage = tensor.untyped_storage()
            if tensor.device.type == "cpu" and storage not in recalled:
                buffer = value_of(tensor).buffer
                # Version counters would miss a write through `data` or numpy.
                checksum = zlib.crc32(flat(storage, torch.uint8).numpy().data)
                before, kept = _uploaded.pop(storage, (None, buffer))
                if (before, kept.dtype, kept.count) == (checksum, buffer.dtype, buffer.count):
                    buffer.device, buffer.weights = kept.device, kept.weights
                recalled[storage] = checksum, buffer, buffer.host
        yield
        current().flush()
        for storage, cell in _in_cpu_storages():
            if cell.buffer is not None and cell.buffer.on_host().data_ptr() != storage.data_ptr():
                flat(storage, cell.buffer.dtype)[: cell.buffer.count].copy_(cell.buffer.on_host())
        for storage, (checksum, buffer, host) in recalled.items():
            if buffer.host is host and buffer.dtype.is_floating_point and buffer.is_held():
                _uploaded[storage] = checksum, (kept := copy(buffer))
                kept.host = None  # It would keep the storage alive.
    finally:
        _graphs.pop()
        for storage, _ in _in_cpu_storages():
            del cells[storage]


def bring_home() -> None:
    """Copy to the host what only a device holds."""
    for cell in list(cells.values()):
        buffer = cell.buffer
        if buffer and buffer.device is not None and not (buffer.awaited or buffer.device.storage.lost):
            buffer.on_host()


def _in_cpu_storages() -> list[tuple[torch.UntypedStorage, Cell]]:
    return [(storage, cell) for storage, cell in list(cells.items()) if storage.device.type == "cpu"]


def _in_host_memory(storage: torch.UntypedStorage, dtype: torch.dtype) -> Buffer:
    host = flat(storage, dtype)
    return Buffer(dtype, len(host), host)
