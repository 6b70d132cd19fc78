"""A launch's arguments as its kernel's values, and PyTorch's tensors as the memory behind them."""

from collections.abc import Hashable, Sequence
from math import nan
from typing import Any

import numpy as np
import torch

from minimaia_hw.spec.errors import Error

from ..aten.buffers import FLOATS, Buffer
from ..aten.session import Session
from ..aten.storages import DEVICE, Cell, cell_at, cell_of, is_tracked, value_of
from ..runtime import Tensor
from .dataflow.arrays import Array
from .dataflow.memory import Integers, Memory
from .language import Descriptor, Pointers, Region
from .language.scalars import SCALARS

_TYPE_NAMES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


class Arguments:
    """What the launch writes takes effect with `commit`."""

    def __init__(self, session: Session, signature: dict[str, Any], given: Sequence[Any]) -> None:
        self._session, self._runtime = session, session.device.runtime
        self._cells: dict[Cell, tuple[Memory, Buffer]] = {}
        self._originals: dict[Tensor, bytes] = {}
        self.pointers = Pointers(self._find)
        self.values: list[Any] = []
        self.layout: list[Hashable] = []
        """All about them but the tensors' addresses and contents."""
        for (name, kind), argument in zip(signature.items(), given, strict=True):
            self._add(name, kind, argument)

    @property
    def memories(self) -> list[Memory]:
        return [memory for memory, _ in self._cells.values()]

    def protect(self) -> None:
        """Keep what is about to be overwritten, since the rest of the launch may yet fail."""
        for memory in self.memories:
            tensor = None if isinstance(memory, Integers) or memory.stamps is None else memory.tensor
            if tensor is not None and tensor not in self._originals:
                self._originals[tensor] = self._runtime.download(tensor.storage, tensor.view)

    def restore(self) -> None:
        """After a failure. Of a tensor that may have been written, only one copy stays: the older."""
        for memory, buffer in self._cells.values():
            if memory.is_written:
                buffer.written_on_device() if buffer.host is None else buffer.written_on_host()
        for tensor, contents in self._originals.items():
            self._runtime.upload(tensor.storage, contents)

    def commit(self) -> None:
        for cell, (memory, buffer) in self._cells.items():
            if isinstance(memory, Integers) and memory.stale is not None:
                self._session.note("transfer")
                memory.refresh()
                contents = torch.from_numpy(memory.values).view(buffer.dtype)
                cell.hold(Buffer(buffer.dtype, buffer.count, contents))
            elif memory.is_written and memory.tensor is not None:
                self._runtime.keep(memory.tensor.storage)
                buffer.written_on_device()

    def _add(self, name: str, kind: Any, argument: Any) -> None:
        if isinstance(kind, tuple):
            for number, pair in enumerate(zip(kind, argument, strict=True)):
                self._add(f"{name}[{number}]", *pair)
        elif kind.startswith("tensordesc"):
            if getattr(argument, "round_f32_to_tf32", False):
                raise Error(f"{name} asks for round_f32_to_tf32, and the device has no TF32")
            shape, strides = list(argument.shape), list(argument.strides)
            padding = nan if argument.padding == "nan" else 0
            self.values.append(Descriptor(self._pointer(name, argument.base), shape, strides, padding))
            self.layout.append(argument.padding)
            for own, numbers in (("i32", shape), ("i64", strides)):
                for number in numbers:
                    self._add(name, own, number)
        elif kind.startswith("*"):
            self.values.append(self._pointer(name, argument))
        elif kind != "constexpr":
            if (scalar := SCALARS.get(_TYPE_NAMES.get(kind, f"i{kind[1:]}"))) is None:
                raise Error(f"{name} is of the type {kind}, which the device lacks")
            self.values.append(np.asarray(argument).astype(scalar.stored).astype(scalar.dtype))
            self.layout.append(self.values[-1].tobytes())

    def _pointer(self, name: str, argument: Any) -> Array:
        if argument is None or isinstance(argument, int):
            self.layout.append(object())  # An address may be another tensor's at the next launch.
            return np.asarray(argument or 0, np.int64)
        tensor = argument if isinstance(argument, torch.Tensor) else getattr(argument, "base", None)
        if not isinstance(tensor, torch.Tensor):
            raise Error(f"{name} is a {type(argument).__name__}, not a tensor of PyTorch's")
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise Error(f"{name} is sparse or nested, so it has no address")
        if not is_tracked(tensor):
            raise Error(f'{name} is on {tensor.device}, and a kernel needs it on "{DEVICE}"')
        cell, size = cell_of(tensor), tensor.element_size()
        if cell not in self._cells:
            value_of(tensor)
        region = self._whole(name, cell, tensor.untyped_storage() if cell.memory is None else cell.memory)
        if SCALARS[region.scalar].size != size:
            raise Error(f"{name} shares its storage with an argument whose elements have another size")
        first = (tensor.data_ptr() - region.origin) // size
        count = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)) + 1
        elements = range(first, first + count if tensor.numel() else first)
        self.layout.append((list(self._cells).index(cell), region.scalar, elements))
        return self.pointers.add(region._replace(elements=elements), tensor.data_ptr())

    def _find(self, address: int, scalar: str) -> Region | None:
        """The storage that holds an address. One that has no contents yet takes the type `scalar`."""
        if (cell := cell_at(address)) is None or cell.memory is None:
            return None
        if cell.buffer is None:
            floats = {format.name: dtype for dtype, format in FLOATS.items()}
            dtype = floats.get(scalar) or getattr(torch, f"int{8 * SCALARS[scalar].size}")
            cell.hold(Buffer(dtype, cell.memory.nbytes() // dtype.itemsize))
        return self._whole(f"the tensor at {cell.memory.data_ptr():#x}", cell, cell.memory)

    def _whole(self, name: str, cell: Cell, storage: torch.UntypedStorage) -> Region:
        """Types that the device does not convert are only bits to it."""
        if cell not in self._cells:
            assert cell.buffer is not None
            self._cells[cell] = self._memory(name, cell.buffer), cell.buffer
        memory, buffer = self._cells[cell]
        scalar = memory.format.name if buffer.dtype in FLOATS else f"i{8 * buffer.dtype.itemsize}"
        return Region(name, memory, scalar, storage.data_ptr() + cell.skipped, range(buffer.count))

    def _memory(self, name: str, buffer: Buffer) -> Memory:
        if buffer.dtype in FLOATS:
            tensor = buffer.on_device(self._runtime)
            return Memory(name, buffer.count, tensor.view.format, tensor)
        raw = buffer.on_host().view(torch.uint8).numpy()
        return Integers(name, raw.view(f"int{8 * buffer.dtype.itemsize}"))
