"""PyTorch's tensors as the memory that a kernel's pointers reach."""

import numpy as np
import torch

from minimaia_hw.spec.errors import Error

from ..aten.buffers import FLOATS, Buffer
from ..aten.session import Session
from ..aten.storages import DEVICE, Cell, cell_at, cell_of, is_tracked, value_of
from ..runtime import Runtime, Tensor
from .dataflow.memory import Integers, Memory
from .language import Region
from .language.scalars import SCALARS


class Tensors:
    """Those of one launch. What it writes takes effect with `commit`."""

    def __init__(self, session: Session, runtime: Runtime) -> None:
        self._session, self._runtime = session, runtime
        self._memories: dict[Cell, tuple[Memory, Buffer]] = {}
        self._originals: dict[Tensor, bytes] = {}

    def region(self, name: str, tensor: torch.Tensor) -> Region:
        if not is_tracked(tensor):
            raise Error(
                f'{name} is on {tensor.device}, and a kernel takes tensors on "{DEVICE}": move it with .to()'
            )
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise Error(f"{name} is sparse or nested, so it has no address")
        cell, size = cell_of(tensor), tensor.element_size()
        if cell not in self._memories:
            value_of(tensor)
        memory, buffer = self._memory(name, cell)
        if buffer.dtype.itemsize != size:
            raise Error(f"{name} shares its storage with an argument whose elements have another size")
        storage = tensor.untyped_storage() if cell.memory is None else cell.memory
        origin = storage.data_ptr() + cell.skipped
        first = (tensor.data_ptr() - origin) // size
        count = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)) + 1
        return Region(
            name, memory, _scalar(buffer), origin, range(first, first + count * bool(tensor.numel()))
        )

    def find(self, address: int, scalar: str) -> Region | None:
        """The whole storage that holds an address. One that has no contents yet takes the type `scalar`."""
        if (cell := cell_at(address)) is None or cell.memory is None:
            return None
        name = f"the tensor at {cell.memory.data_ptr():#x}"
        if cell.buffer is None:
            floats = {format.name: dtype for dtype, format in FLOATS.items()}
            dtype = floats.get(scalar) or getattr(torch, f"int{8 * SCALARS[scalar].size}")
            cell.hold(Buffer(dtype, cell.memory.nbytes() // dtype.itemsize))
        memory, buffer = self._memory(name, cell)
        return Region(
            name, memory, _scalar(buffer), cell.memory.data_ptr() + cell.skipped, range(buffer.count)
        )

    def protect(self) -> None:
        """Keep what is about to be overwritten, since the rest of the launch may yet fail."""
        for memory, _ in self._memories.values():
            tensor = None if isinstance(memory, Integers) or memory.stamps is None else memory.tensor
            if tensor is not None and tensor not in self._originals:
                self._originals[tensor] = self._runtime.download(tensor.storage, tensor.view)

    def restore(self) -> None:
        for tensor, contents in self._originals.items():
            self._runtime.upload(tensor.storage, contents)

    def commit(self) -> None:
        for cell, (memory, buffer) in self._memories.items():
            if isinstance(memory, Integers) and memory.stale is not None:
                self._session.note("transfer")
                memory.refresh()
                cell.hold(
                    Buffer(buffer.dtype, buffer.count, torch.from_numpy(memory.values).view(buffer.dtype))
                )
            elif memory.stamps is not None and memory.tensor is not None:
                self._runtime.keep(memory.tensor.storage)
                buffer.written_on_device()

    def _memory(self, name: str, cell: Cell) -> tuple[Memory, Buffer]:
        if cell not in self._memories:
            assert cell.buffer is not None
            buffer = cell.buffer
            if buffer.dtype in FLOATS:
                memory = Memory(name, buffer.count, buffer.format, buffer.on_device(self._runtime))
            else:
                raw = buffer.on_host().view(torch.uint8).numpy()
                memory = Integers(name, raw.view(np.dtype(f"int{8 * buffer.dtype.itemsize}")))
            self._memories[cell] = memory, buffer
        return self._memories[cell]


def _scalar(buffer: Buffer) -> str:
    """Types that the device does not convert are only bits to it."""
    return buffer.format.name if buffer.dtype in FLOATS else f"i{8 * buffer.dtype.itemsize}"
