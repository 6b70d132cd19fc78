"""One launch of a kernel: all its programs are worked out, and only then queued."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import nan, prod
from typing import Any

import numpy as np
from tqdm import tqdm

from minimaia_hw.spec.errors import Error
from minimaia_hw.spec.formats import I32

from ..aten.dispatch import running
from ..aten.report import Row, Where
from ..aten.session import Session, current, issued
from ..base.calls import Call
from ..base.cutting import ceil_div
from ..driver.progress import DELAY_SECONDS
from ..runtime import empty
from .dataflow.graph import Graph
from .dataflow.window import Window
from .language import Descriptor, Interpreter, Pointers
from .language.scalars import SCALARS
from .lowering.sizes import Sizes
from .lowering.tasks import Builder
from .tensors import Tensors
from .ttir import Operation

MOST_PROGRAMS = 1 << 24
MOST_INSTRUCTIONS = 1 << 21
"""They wait in the host's memory, at about a kilobyte each, until the whole launch is known to be right."""
_TYPE_NAMES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16", "u1": "i1"}


@dataclass(frozen=True)
class Kernel:
    name: str
    functions: list[Operation]
    fuses: bool

    @property
    def source(self) -> str:
        return f"{self.name} at {self.functions[0].line}"


def launch(kernel: Kernel, grid: Sequence[Any], signature: dict[str, Any], arguments: Sequence[Any]) -> None:
    """`signature` has Triton's type of each argument."""
    try:
        sizes = tuple(map(operator.index, grid))
    except TypeError:
        sizes = (-1,)
    if min(sizes) < 0 or prod(sizes) > MOST_PROGRAMS:
        raise Error(
            f"{kernel.source}: a grid is whole numbers from 0, of at most {MOST_PROGRAMS:,} programs in all, "
            f"not {tuple(grid)}"
        )
    with running(kernel.source), Call().active(), np.errstate(all="ignore"):
        current().flush()
        _Launch(kernel, current()).run_grid(sizes, signature, arguments)


class _Launch:
    def __init__(self, kernel: Kernel, session: Session) -> None:
        self._kernel, self._session, self._runtime = kernel, session, session.device.runtime
        self._runtime.driver.check()
        self._machine, self._tensors = self._runtime.machine(), Tensors(session, self._runtime)
        self._graph, self._pointers = Graph(self), Pointers(self._tensors.find)
        self._builder = Builder(self._machine, self._crawls)
        self._rows: dict[tuple[str, Where], Row] = {}
        self._programs = 0
        """In the window."""

    def run_grid(self, grid: tuple[int, ...], signature: dict[str, Any], arguments: Sequence[Any]) -> None:
        kernel, graph = self._kernel, self._graph
        try:
            values = [
                x
                for pair in zip(signature.items(), arguments, strict=True)
                for x in self._bound(*pair[0], pair[1])
            ]
        except Error as error:
            raise type(error)(f"{kernel.source}: {error}") from None
        interpreter = Interpreter(
            kernel.name,
            kernel.functions,
            graph,
            self._pointers,
            grid,
            fuses=kernel.fuses,
            may_cut=self._cut_if_full,
        )
        programs, share = product(*map(range, grid[::-1])), ceil_div(prod(grid), self._machine.tiles)
        try:
            for program in tqdm(
                programs, kernel.name, prod(grid), delay=DELAY_SECONDS, leave=False, disable=None
            ):
                interpreter.run(program[::-1], values)
                self._programs += 1
                self._cut_if_full(share)
            graph.flush()
        except BaseException:
            with suppress(Error):
                self._tensors.restore()
            raise
        self._queue()
        self._tensors.commit()

    def lower(self, window: Window) -> None:
        self._programs = 0
        self._builder.add(window)
        if self._builder.instructions > MOST_INSTRUCTIONS:
            raise Error(f"the launch needs more than {MOST_INSTRUCTIONS:,} instructions: use larger blocks")

    def run(self) -> None:
        self._tensors.protect()
        self._queue()

    def read_back(self, line: str) -> None:
        self._row(line, "host")

    def _cut_if_full(self, share: int = MOST_PROGRAMS) -> None:
        """A window has no more programs than a tile's `share`."""
        window = self._graph.window
        capacity = Sizes(self._machine.config, window).capacity
        if window.merged >= capacity or self._programs >= min(share, capacity):
            self._graph.flush()
            self._programs = 0

    def _queue(self) -> None:
        builder, self._builder = self._builder, Builder(self._machine, self._crawls)
        runtime, session = self._runtime, self._session
        if not builder.tasks:
            return
        storages = {space: memory.on_device(runtime).storage for space, memory in builder.memories.items()}
        if constants := builder.resources.constants:
            storages[builder.resources.space] = empty(runtime, (len(constants) // 4,), I32).storage
            runtime.upload(storages[builder.resources.space], bytes(constants))
        sources = dict.fromkeys(x.source for task in builder.tasks for x in task.instructions)
        row, lines = (
            self._row(self._kernel.source, "device"),
            {source: self._row(source, "device") for source in sorted(sources)},
        )
        first = issued(runtime)
        runtime.run_once(self._kernel.name, self._kernel.source, builder.program(), storages, builder.written)
        if session.ledger:
            session.ledger.issued(row, first, issued(runtime), lines)

    def _row(self, line: str, where: Where) -> Row:
        """The report's, which counts each launch once."""
        if (line, where) not in self._rows:
            layer, ledger = self._session.layer, self._session.ledger
            self._rows[line, where] = ledger.row(layer, line, where) if ledger else Row(layer, line, where)
            self._rows[line, where].calls += 1
        return self._rows[line, where]

    def _crawls(self, line: str) -> None:
        self._session.warn(line, f"{line} moves its elements one by one, as their addresses have no pattern")

    def _bound(self, name: str, kind: Any, argument: Any) -> Iterator[Any]:
        """What the IR's function takes for an argument."""
        if isinstance(kind, tuple):
            for number, pair in enumerate(zip(kind, argument, strict=True)):
                yield from self._bound(f"{name}[{number}]", *pair)
        elif kind.startswith("tensordesc"):
            if getattr(argument, "round_f32_to_tf32", False):
                raise Error(f"{name} asks for round_f32_to_tf32, and the device has no TF32")
            shape, strides = list(argument.shape), list(argument.strides)
            yield Descriptor(
                self._pointer(name, argument.base), shape, strides, nan if argument.padding == "nan" else 0
            )
            yield from (
                *(np.asarray(x, np.int32) for x in shape),
                *(np.asarray(x, np.int64) for x in strides),
            )
        elif kind.startswith("*"):
            yield self._pointer(name, argument)
        elif kind != "constexpr":
            if (scalar := SCALARS.get(_TYPE_NAMES.get(kind, f"i{kind[1:]}"))) is None:
                raise Error(f"{name} is of the type {kind}, which the device lacks")
            yield np.asarray(argument).astype(scalar.stored).astype(scalar.dtype)

    def _pointer(self, name: str, argument: Any) -> Any:
        if argument is None or isinstance(argument, int):
            return np.asarray(argument or 0, np.int64)
        tensor = getattr(argument, "base", argument) if not hasattr(argument, "untyped_storage") else argument
        return self._pointers.add(self._tensors.region(name, tensor), tensor.data_ptr())
