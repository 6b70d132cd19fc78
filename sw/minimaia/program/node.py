"""What a program can ask of any node: a tile, or the hub of a cluster."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from minimaia_hw.spec.commands import Engine
from minimaia_hw.spec.errors import OutOfMemoryError, ShapeError

from ..base.cutting import round_up
from ..base.spaces import SRAM
from ..base.view import View, parse_shape, parse_writable, share_bytes
from ..driver.convert import real_array, to_bytes
from ..driver.memory import Storage
from ..encoding import dma
from ..encoding.commands import Work
from ..runtime import Runtime, Tensor
from .buffer import Buffer
from .commands import Amounts, Commands, Semaphore

if TYPE_CHECKING:
    from .program import Program


class Node:
    """Each method adds to its engine's queue. Queues run side by side, ordered only by `wait` and `signal`.

    Those take a semaphore, `(semaphore, amount)`, or a list of either. A wait consumes its amount, from a
    semaphore of this node. A signal may go to any node's.
    """

    def __init__(self, program: "Program", number: int) -> None:
        self.program, self.number = program, number
        self._runtime: Runtime = program.runtime
        self.name = self._runtime.config.node_name(number)
        self.commands = Commands(program, number, self.name, program.runtime.config.engines(number))
        self.reads: set[Storage] = set()
        """What the program needs from before it starts: not the tensors that it stores and then loads."""
        self.writes: set[Storage] = set()
        self._free = range(self._runtime.config.node_bytes(number))

    @property
    def in_use(self) -> bool:
        """Whether it has commands, or anything that other nodes' commands could reach. Internal."""
        has_buffers = len(self._free) < self._runtime.config.node_bytes(self.number)
        return has_buffers or bool(self.commands.semaphores) or any(self.commands.entries().values())

    def buffer(self, shape: int | Sequence[int], format: str = "f32") -> Buffer:
        """Allocate SRAM, with undefined contents, for as long as the program runs."""
        return Buffer(self, self.allocate(View.dense(0, parse_shape(shape), parse_writable(format), SRAM)))

    def semaphore(self, name: str | None = None, initial: int = 0) -> Semaphore:
        """A counter that holds `initial` at the start of every run. Errors call it by its name."""
        return self.commands.semaphore(name, initial)

    def load(
        self,
        buffer: Buffer,
        tensor: Tensor | Buffer,
        *,
        transpose: bool = False,
        indices: Buffer | None = None,
        wait: Amounts = None,
        signal: Amounts = None,
    ) -> None:
        """Copy `tensor` into `buffer`, on `dma_in`. `transpose` swaps the last two axes on the way.

        With `indices`, a row of `i32`, it gathers: buffer[i] = tensor[indices[i]]. In a cluster, the source
        may be a buffer of any node.
        """
        rows = None if indices is None else self._sram(indices)
        work = dma.load(self._sram(buffer), self._far(tensor, transpose, buffer), rows)
        if isinstance(tensor, Buffer):
            work = self._between(work, [tensor])
        self.commands.add([work], Engine.DMA_IN, self.commands.links(wait, signal))
        if isinstance(tensor, Tensor) and not self.program.stores(tensor.storage):
            self.reads.add(tensor.storage)

    def store(
        self,
        tensor: Tensor | Buffer | Sequence[Buffer],
        buffer: Buffer,
        *,
        transpose: bool = False,
        indices: Buffer | None = None,
        wait: Amounts = None,
        signal: Amounts = None,
    ) -> None:
        """Copy `buffer` into `tensor`, on `dma_out`. With `indices`, tensor[indices[i]] = buffer[i].

        In a cluster, the target may be a buffer of any node, or a list of them. Those that lie at the same
        address get one multicast.
        """
        if isinstance(tensor, Buffer | list | tuple):
            works = self.sends([tensor] if isinstance(tensor, Buffer) else tensor, buffer, transpose, indices)
        else:
            rows = None if indices is None else self._sram(indices)
            works = [dma.store(self._far(tensor, transpose, buffer), self._sram(buffer), rows)]
        self.commands.add(works, Engine.DMA_OUT, self.commands.links(wait, signal))
        if isinstance(tensor, Tensor):
            self.writes.add(tensor.storage)

    def fill(self, buffer: Buffer, value: float, *, wait: Amounts = None, signal: Amounts = None) -> None:
        """Set every element of `buffer`, on `dma_in`."""
        view, number = self._sram(buffer), real_array(value)
        if view.format.is_mx or number.ndim:
            raise ShapeError(
                f"fill puts one number in f32, bf16, f16 or i32, not {value!r} in {view.format.name}"
            )
        pattern = int.from_bytes((to_bytes(number, view.format) * 2)[:4], "little")
        self.commands.add([dma.fill(view, pattern)], Engine.DMA_IN, self.commands.links(wait, signal))

    def sync(self, engine: str, *, wait: Amounts = None, signal: Amounts = None) -> None:
        """Only wait and signal, on "dma_in", "dma_out", "tensor" or "vector"."""
        engines = {each.name.lower(): each for each in self._runtime.config.engines(self.number)}
        if engine not in engines:
            raise ShapeError(f"the engines are {', '.join(engines)}, not {engine!r}")
        self.commands.add([], engines[engine], self.commands.links(wait, signal))

    def sends(
        self,
        targets: Sequence[Buffer],
        buffer: Buffer,
        transpose: bool = False,
        indices: Buffer | None = None,
    ) -> list[Work]:
        """The transfers that copy `buffer` to `targets`, not yet queued. Internal."""
        near, rows = self._sram(buffer), None if indices is None else self._sram(indices)
        places: dict[View, list[Buffer]] = {}
        for target in targets:
            if not isinstance(target, Buffer):
                raise ShapeError(f"a list of targets holds buffers, not {target!r}")
            places.setdefault(self._far(target, transpose, buffer), []).append(target)
        return [self._between(dma.store(view, near, rows), alike) for view, alike in places.items()]

    def _between(self, work: Work, buffers: Sequence[Buffer]) -> Work:
        work = dma.between(work, list({buffer.owner.number for buffer in buffers}))
        # What this node does to its own SRAM by way of the NoC is a hazard for its queue all the same.
        own = [buffer.view for buffer in buffers if buffer.owner is self]
        if work.engine is Engine.DMA_IN:
            return work._replace(reads=(*work.reads, *own))
        return work._replace(writes=own)

    def allocate(self, view: View, purpose: str = "") -> View:
        """Internal. What has a `purpose` goes at the top, so that it moves none of the user's buffers."""
        config = self._runtime.config
        size, memory = config.node_bytes(self.number), "SRAM" if self.number < config.tiles else "L2"
        free, taken = len(self._free), round_up(view.nbytes, config.word_bytes)
        if view.nbytes > free:
            what = purpose and f" of {purpose}"
            raise OutOfMemoryError(
                f"{view.nbytes:,} bytes{what} do not fit {memory}: "
                f"{free:,} of {self.name}'s {size:,} are free"
            )
        address = self._free.stop - taken if purpose else self._free.start
        self._free = self._free[: free - taken] if purpose else self._free[taken:]
        return view.at(address)

    def _sram(self, buffer: Buffer) -> View:
        if not isinstance(buffer, Buffer) or buffer.owner is not self:
            owner = f" of {buffer.owner.name}" if isinstance(buffer, Buffer) else ""
            raise ShapeError(
                f"{self.name} expected a buffer of its own, in this program, not {buffer!r}{owner}"
            )
        return buffer.view

    def _far(self, far: object, transpose: bool, near: Buffer) -> View:
        if isinstance(far, Buffer) and self._runtime.config.has_mesh:
            if far.owner.program is not self.program:
                raise ShapeError(f"{far!r} belongs to another program")
            if far.format != near.format and (near.format not in ("f32", "bf16") or far.format == "i32"):
                raise ShapeError(
                    f"{self.name} cannot convert between its {near.format} and {far.owner.name}'s "
                    f"{far.format}: its own buffer must be f32 or bf16, and the other anything but i32"
                )
            if far.owner is self and share_bytes(far.view, near.view):
                raise ShapeError("a transfer's source overlaps its target: give each a buffer of its own")
        elif isinstance(far, Buffer):
            raise ShapeError("only a cluster's DMA copies or converts from one buffer to another")
        elif not isinstance(far, Tensor) or far.runtime is not self._runtime:
            raise ShapeError(f"expected a tensor of this device, not {type(far).__name__} from elsewhere")
        if transpose and len(far.shape) < 2:
            raise ShapeError(f"a transpose needs two axes, and the tensor has shape {far.shape}")
        return far.view.swap() if transpose else far.view
