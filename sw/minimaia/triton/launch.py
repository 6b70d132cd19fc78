"""One launch of a kernel: all its programs are worked out, and only then queued."""

import operator
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
from torch.utils._python_dispatch import _disable_current_modes
from tqdm import tqdm

from minimaia_hw.spec.errors import Error
from minimaia_hw.spec.formats import I32

from ..aten.dispatch import running
from ..aten.report import Row, Where
from ..aten.session import Session, current, issued
from ..base.calls import Call
from ..base.cutting import ceil_div
from ..base.spaces import Space
from ..base.view import View
from ..driver.progress import DELAY_SECONDS
from ..runtime import empty
from ..tile import TileProgram
from .arguments import Arguments
from .dataflow.graph import Graph
from .dataflow.memory import Integers, Memory
from .dataflow.window import Window
from .language import Interpreter, check
from .lowering.sizes import Sizes
from .lowering.tasks import Builder
from .ttir import Operation

MOST_PROGRAMS = 1 << 24
MOST_INSTRUCTIONS = 1 << 21
"""They wait in the host's memory, at about a kilobyte each, until the whole launch is known to be right."""
_KEPT_PLANS, _KEPT_CONSTANTS = 64, 1 << 18
"""For each kernel, and the most bytes of constants in one."""
_UNREPEATABLE = {"tt.print", "tt.ptr_to_int", "tt.int_to_ptr"}


@dataclass(eq=False)
class _Plan:
    """What a program needs besides its commands. It is also their key for replay."""

    arguments: list[Space]
    saved: list[View]
    """The arrays in which values pass from one task to another."""
    constants: tuple[Space, bytes]
    used: set[Space]
    written: set[Space]
    lines: list[str]


class Kernel:
    def __init__(self, name: str, functions: list[Operation]) -> None:
        check(name, functions)
        self.name, self.functions, self.source = name, functions, f"{name} at {functions[0].line}"
        self.is_repeatable = _UNREPEATABLE.isdisjoint(x.name for own in functions for x in own.walk())
        self.plans: OrderedDict[Hashable, _Plan] = OrderedDict()


def launch(
    kernel: Kernel, grid: Sequence[Any], signature: dict[str, Any], given: Sequence[Any], *, fuses: bool
) -> None:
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
    with _disable_current_modes(), running(kernel.source), Call().active(), np.errstate(all="ignore"):
        (session := current()).flush()
        session.device.runtime.driver.check()
        try:
            arguments = Arguments(session, signature, given)
        except Error as error:
            raise type(error)(f"{kernel.source}: {error}") from None
        _Launch(kernel, session, arguments).run_grid(sizes, fuses)


class _Launch:
    def __init__(self, kernel: Kernel, session: Session, arguments: Arguments) -> None:
        self._kernel, self._session, self._arguments = kernel, session, arguments
        self._runtime = session.device.runtime
        self._machine = self._runtime.machine()
        self._graph, self._builder = Graph(self), Builder(self._machine, self._crawls)
        self._rows: dict[tuple[str, Where], Row] = {}
        self._programs = 0
        """In the window."""
        self._is_repeatable = kernel.is_repeatable and Integers not in map(type, arguments.memories)

    def run_grid(self, grid: tuple[int, ...], fuses: bool) -> None:
        plans, key = self._kernel.plans, (self._machine, grid, *self._arguments.layout)
        try:
            if (plan := plans.pop(key, None)) and self._runtime.has_compiled(plan):
                self._queue(plan, None, [])
            else:
                self._interpret(grid, fuses)
                plan = self._queue_lowered()
            self._arguments.commit()
        except BaseException:
            with suppress(Error):
                self._arguments.restore()
            raise
        if plan and self._is_repeatable:
            plans[key] = plan
            if len(plans) > _KEPT_PLANS:
                plans.popitem(last=False)

    def lower(self, window: Window) -> None:
        self._programs = 0
        self._builder.add(window)
        if self._builder.instructions > MOST_INSTRUCTIONS:
            raise Error(f"the launch needs more than {MOST_INSTRUCTIONS:,} instructions: use larger blocks")

    def run(self) -> None:
        self._is_repeatable = False
        self._arguments.protect()
        self._queue_lowered()

    def read_back(self, line: str) -> None:
        self._is_repeatable = False
        self._row(line, "host")

    def _interpret(self, grid: tuple[int, ...], fuses: bool) -> None:
        kernel, graph, arguments = self._kernel, self._graph, self._arguments

        def sizes() -> Sizes:
            return Sizes(self._machine.config, graph.window)

        interpreter = Interpreter(
            kernel.name,
            kernel.functions,
            graph,
            arguments.pointers,
            grid,
            fuses=fuses,
            is_full=lambda iterations: sizes().is_full_in_loop(iterations),
        )
        programs, share = product(*map(range, grid[::-1])), ceil_div(prod(grid), self._machine.tiles)
        with tqdm(programs, kernel.name, prod(grid), delay=DELAY_SECONDS, leave=False, disable=None) as bar:
            for program in bar:
                interpreter.run(program[::-1], arguments.values)
                self._programs += 1
                if self._programs >= share or sizes().is_full(self._programs):
                    graph.flush()
                    self._programs = 0
        graph.flush()

    def _queue_lowered(self) -> _Plan | None:
        builder, self._builder = self._builder, Builder(self._machine, self._crawls)
        if not builder.tasks:
            return None
        given = self._arguments.memories
        others = [memory for memory in builder.memories.values() if memory not in given]
        lines = {x.source for task in builder.tasks for x in task.instructions}
        plan = _Plan(
            [memory.view.space for memory in given],
            [memory.view for memory in others],
            (builder.resources.space, bytes(builder.resources.constants)),
            set(builder.memories),
            builder.written,
            sorted(lines, key=lambda line: (len(line), line)),
        )
        self._is_repeatable &= len(builder.resources.constants) <= _KEPT_CONSTANTS
        self._queue(plan, builder.program(), others)
        return plan

    def _queue(self, plan: _Plan, program: TileProgram | None, others: list[Memory]) -> None:
        """Without a `program`, it replays the plan's."""
        runtime, ledger, (space, constants) = self._runtime, self._session.ledger, plan.constants
        others = others or [Memory("saved", view.size, view.format) for view in plan.saved]
        spaces = [*plan.arguments, *(view.space for view in plan.saved)]
        storages = {}
        for own, memory in zip(spaces, [*self._arguments.memories, *others], strict=True):
            if own in plan.used:
                storages[own] = memory.on_device(runtime).storage
                memory.is_written |= own in plan.written
        if constants:
            storages[space] = empty(runtime, (len(constants) // I32.block_bytes,), I32).storage
            runtime.upload(storages[space], constants)
        row, *rows = (self._row(line, "device") for line in (self._kernel.source, *plan.lines))
        first, key = issued(runtime), plan if self._is_repeatable else None
        runtime.run_program(self._kernel.name, self._kernel.source, program, storages, plan.written, key)
        if ledger:
            ledger.issued(row, first, issued(runtime), dict(zip(plan.lines, rows, strict=True)))

    def _row(self, line: str, where: Where) -> Row:
        """The report's, which counts each launch once."""
        if (line, where) not in self._rows:
            layer, ledger = self._session.layer, self._session.ledger
            self._rows[line, where] = ledger.row(layer, line, where) if ledger else Row(layer, line, where)
            self._rows[line, where].calls += 1
        return self._rows[line, where]

    def _crawls(self, line: str) -> None:
        self._session.warn(line, f"{line} moves its elements one by one, as their addresses have no pattern")
