"""The commands that a program can give one tile."""

from collections.abc import Sequence
from itertools import product

from minimaia_hw.spec.commands import Engine
from minimaia_hw.spec.errors import OutOfMemoryError, ShapeError
from minimaia_hw.spec.formats import F32

from ..driver.convert import real_array, to_bytes
from ..driver.memory import Storage
from ..lowering import dma, vector
from ..lowering.functions import kind_of, plan_for
from ..runtime import Runtime
from ..tensor import Tensor
from ..vector import Kernel
from ..vector.assembler import Function
from ..view import View, parse_format, parse_shape, round_up
from . import streams
from .buffer import Buffer
from .commands import Amounts, Commands, Links, Semaphore
from .products import Products

_ENGINES = {engine.name.lower(): engine for engine in Engine}


class Tile:
    """Each method adds to its engine's queue. Queues run side by side, ordered only by `wait` and `signal`.

    Those take a semaphore, `(semaphore, amount)`, or a list of either. A wait consumes its amount.
    """

    def __init__(self, runtime: Runtime, number: int) -> None:
        self.number = number
        self.commands = Commands()
        self.reads: set[Storage] = set()
        """What the program needs from before it starts: not the tensors that it stores and then loads."""
        self.writes: set[Storage] = set()
        self.code: dict[Kernel, View] = {}
        """Where each vector program waits in SRAM."""
        self._runtime = runtime
        self._sram_used = 0
        self._products = Products(runtime.config)
        self._programs = vector.InstructionMemory()
        self._staged: dict[Kernel, Links] = {}
        self._scratch = View.dense(0, (0,), F32)

    def buffer(self, shape: int | Sequence[int], format: str = "f32") -> Buffer:
        """Allocate SRAM, with undefined contents, for as long as the program runs."""
        return Buffer(self, self._allocate(View.dense(0, parse_shape(shape), parse_format(format))))

    def semaphore(self, name: str | None = None, initial: int = 0) -> Semaphore:
        """A counter that holds `initial` at the start of every run. Errors call it by its name."""
        return self.commands.semaphore(name, initial)

    def load(
        self,
        buffer: Buffer,
        tensor: Tensor,
        *,
        transpose: bool = False,
        indices: Buffer | None = None,
        wait: Amounts = None,
        signal: Amounts = None,
    ) -> None:
        """Copy `tensor` into `buffer`, on `dma_in`. `transpose` swaps the last two axes on the way.

        With `indices`, a row of `i32`, it gathers: buffer[i] = tensor[indices[i]].
        """
        rows = None if indices is None else self._sram(indices)
        work = dma.load(self._sram(buffer), self._memory(tensor, transpose), rows)
        self.commands.add([work], Engine.DMA_IN, self.commands.links(wait, signal))
        if tensor.storage not in self.writes:
            self.reads.add(tensor.storage)

    def store(
        self,
        tensor: Tensor,
        buffer: Buffer,
        *,
        transpose: bool = False,
        indices: Buffer | None = None,
        wait: Amounts = None,
        signal: Amounts = None,
    ) -> None:
        """Copy `buffer` into `tensor`, on `dma_out`. With `indices`, tensor[indices[i]] = buffer[i]."""
        rows = None if indices is None else self._sram(indices)
        work = dma.store(self._memory(tensor, transpose), self._sram(buffer), rows)
        self.commands.add([work], Engine.DMA_OUT, self.commands.links(wait, signal))
        self.writes.add(tensor.storage)

    def fill(self, buffer: Buffer, value: float, *, wait: Amounts = None, signal: Amounts = None) -> None:
        """Set every element of `buffer`, on `dma_in`."""
        view, number = self._sram(buffer), real_array(value)
        if view.format.is_mx or number.ndim:
            raise ShapeError(f"fill puts one number in f32, bf16 or i32, not {value!r} in {view.format.name}")
        pattern = int.from_bytes((to_bytes(number, view.format) * 2)[:4], "little")
        self.commands.add([dma.fill(view, pattern)], Engine.DMA_IN, self.commands.links(wait, signal))

    def matmul(
        self,
        c: Buffer,
        a: Buffer,
        b: Buffer,
        *,
        first: bool = True,
        last: bool = True,
        wait: Amounts = None,
        signal: Amounts = None,
    ) -> None:
        """c[m, n] = a[m, k] times the transpose of b[n, k], on `tensor`.

        A long sum goes in several calls with the same `c`: the `first` starts it, and the `last` writes it.
        """
        links = self.commands.links(wait, signal)
        works = self._products.lower(self._sram(c), self._sram(a), self._sram(b), bool(first), bool(last))
        self.commands.add(works, Engine.TENSOR, links)

    def vector(
        self,
        function: Function,
        outputs: Buffer | Sequence[Buffer],
        *inputs: Buffer,
        wait: Amounts = None,
        signal: Amounts = None,
    ) -> None:
        """outputs = function(*inputs), on `vector`. The inputs broadcast."""
        links = self.commands.links(wait, signal)
        targets = [self._sram(buffer) for buffer in (outputs if isinstance(outputs, Sequence) else [outputs])]
        sources = [self._sram(buffer) for buffer in inputs]
        plan = plan_for(function, [kind_of(view.format, view.shape) for view in sources])
        (rows, cols), calls = streams.calls(plan, targets, sources)
        scratch = self._temporaries(plan.temporaries, rows)
        for step in plan.passes:  # Take all the SRAM first, so that a call that fails adds no pass.
            self._stage(step.kernel)

        # Between passes each call needs the temporaries to itself.
        rounds = [[call] for call in calls] if plan.temporaries and calls else [calls]
        stages = list(product(rounds, plan.passes))
        for index, (some, step) in enumerate(stages):
            start = self._resident(step.kernel)
            values = [call + scratch for call in some]
            works = [
                vector.vector(
                    step.kernel, start, [v[n] for n in step.writes], [v[n] for n in step.reads], (rows, cols)
                )
                for v in values
            ]
            ends = Links(links.waits if index == 0 else (), links.signals if index == len(stages) - 1 else ())
            self.commands.add(works, Engine.VECTOR, ends)

    def sync(self, engine: str, *, wait: Amounts = None, signal: Amounts = None) -> None:
        """Only wait and signal, on "dma_in", "dma_out", "tensor" or "vector"."""
        if engine not in _ENGINES:
            raise ShapeError(f"the engines are {', '.join(_ENGINES)}, not {engine!r}")
        self.commands.add([], _ENGINES[engine], self.commands.links(wait, signal))

    def _temporaries(self, count: int, rows: int) -> list[View]:
        """Columns of `f32`. One queue runs all passes in order, so every call can use the same SRAM."""
        columns = View.dense(0, (count, rows, 1), F32)
        if columns.nbytes > self._scratch.nbytes:
            self._scratch = self._allocate(columns)
        return [columns.at(self._scratch.address).pick((index,)) for index in range(count)]

    def _stage(self, kernel: Kernel) -> None:
        if kernel not in self.code:
            storage = self._runtime.code(kernel)
            code = vector.code_view(storage.address, kernel)
            staging = self._allocate(code)
            self._staged[kernel] = self.commands.stage(dma.load(staging, code))
            self.code[kernel] = staging
            self.reads.add(storage)

    def _resident(self, kernel: Kernel) -> int:
        if kernel not in self._programs.starts:
            load = self._programs.load(kernel, self.code[kernel])
            self.commands.add([load], Engine.VECTOR, self._staged.pop(kernel, Links()))
        return self._programs.starts[kernel]

    def _allocate(self, view: View) -> View:
        config = self._runtime.config
        address, free = self._sram_used, config.sram_bytes - self._sram_used
        if view.nbytes > free:
            raise OutOfMemoryError(
                f"{view.nbytes:,} bytes do not fit SRAM: "
                f"{free:,} of tile {self.number}'s {config.sram_bytes:,} are free"
            )
        self._sram_used += round_up(view.nbytes, config.word_bytes)
        return view.at(address)

    def _sram(self, buffer: Buffer) -> View:
        if not isinstance(buffer, Buffer) or buffer.owner is not self:
            raise ShapeError(f"expected a buffer of this tile and program, not {buffer!r}")
        return buffer.view

    def _memory(self, tensor: Tensor, transpose: bool) -> View:
        if not isinstance(tensor, Tensor) or tensor.runtime is not self._runtime:
            raise ShapeError(f"expected a tensor of this device, not {type(tensor).__name__} from elsewhere")
        if transpose and len(tensor.shape) < 2:
            raise ShapeError(f"a transpose needs two axes, and the tensor has shape {tensor.shape}")
        return tensor.view.swap() if transpose else tensor.view
