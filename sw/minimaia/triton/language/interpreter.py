"""Runs the functions, loops and branches of one program."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minimaia_hw.spec.errors import Error

from ..dataflow.graph import Graph
from ..dataflow.nodes import Value
from ..ttir import Block, Operation, successors
from .blocks import select
from .floats import library_name
from .integers import unsigned
from .pointers import Pointers
from .products import Sum
from .scalars import SCALARS
from .scope import EFFECTS, OPERATIONS

MOST_TRIPS = 1 << 20
"""Of one `while` loop."""
_TALLEST = 100
"""Nodes in a chain. Lowering follows one by recursion."""
_ENDS = {
    "scf.yield",
    "scf.condition",
    "tt.return",
    *(f"tt.{x}.return" for x in ("reduce", "scan", "map_elementwise")),
}
_BRANCHES = {"cf.br", "cf.cond_br"}
_CONTROL = {"scf.for", "scf.while", "scf.if", "scf.execute_region", "tt.call"}
_KEEPING_SUMS = {*_ENDS, *_BRANCHES, *_CONTROL}
_PRODUCTS = ("tt.dot", "tt.dot_scaled")

Names = dict[str, Any]


class KernelError(Error):
    """Its message has the kernel's line."""


def check(name: str, functions: Sequence[Operation]) -> None:
    """Refuse what the device cannot run, wherever it stands in the kernel."""
    for op in (op for function in functions for op in function.walk()[1:]):
        try:
            if op.name == "tt.elementwise_inline_asm":
                raise Error("the device runs no inline assembly")
            if op.name not in OPERATIONS and op.name not in _KEEPING_SUMS:
                raise Error("the device has no such operation")
            if other := next((x.scalar for x in op.types if x.scalar not in SCALARS), None):
                raise Error(f"the device has no type {other}")
            if op.name == "tt.extern_elementwise":
                library_name(op)
        except Error as error:
            raise KernelError(f"{name} at {op.line}, {op.name}: {error}") from None


class Interpreter:
    """`is_full` says whether a window should end, given how many iterations of a loop it has."""

    def __init__(
        self,
        name: str,
        functions: Sequence[Operation],
        graph: Graph,
        pointers: Pointers,
        grid: tuple[int, ...],
        *,
        fuses: bool,
        is_full: Callable[[int], bool],
    ) -> None:
        self._name, self._functions, self._is_full = name, {x.keyword: x for x in functions}, is_full
        self._kernel = next(x for x in functions if x.text.startswith(" public"))
        self.graph, self.pointers, self.grid, self.fuses = graph, pointers, grid, fuses
        self.program: tuple[int, ...] = ()
        self._names: Names = {}
        self._guessing = 0
        """How many branches run for all elements, whichever way each takes."""

    def run(self, program: tuple[int, ...], arguments: Sequence[Any]) -> None:
        self.program, self.graph.iteration = program, 0
        self._call(self._kernel, arguments)

    def apply(self, region: list[Block], arguments: Sequence[Any]) -> list[Any]:
        site, line = self.graph.site, self.graph.line
        results = [self._closed(x) for x in self._region(region, arguments)]
        self.graph.site, self.graph.line = site, line
        return results

    def _call(self, function: Operation, arguments: Sequence[Any]) -> list[Any]:
        outer, self._names = self._names, {}
        results = self._region(function.regions[0], arguments)
        self._names = outer
        return results

    def _region(self, region: list[Block], arguments: Sequence[Any], label: str | None = None) -> list[Any]:
        names, graph = self._names, self.graph
        block = region[0] if label is None else next(x for x in region if x.label == label)
        names.update(zip(block.arguments, arguments, strict=True))
        del arguments
        for op in block.operations:
            graph.site, graph.line = op, f"{self._name} at {op.line}"
            operands = [names[name] for name in op.operands]
            try:
                if op.name in _ENDS or op.name in _BRANCHES:
                    results = operands if op.name in _ENDS else self._branch(region, op, operands)
                else:
                    results = self._operation(op, operands)
                    names.update(zip(op.results, results, strict=True))
            except KernelError:
                raise
            except Error as error:
                if type(error) is not Error:
                    raise
                raise KernelError(
                    f"{self._name} at {op.line}, {op.name}: in program {self.program}, {error}"
                ) from None
            for name in op.last_uses:
                names.pop(name, None)
            if op.name in _ENDS or op.name in _BRANCHES:
                return results
            del operands, results
            if graph.window.height > _TALLEST:
                graph.flush()
        return []

    def _operation(self, op: Operation, operands: list[Any]) -> list[Any]:
        match op.name:
            case "scf.for":
                return self._for(op, operands)
            case "scf.while":
                return self._while(op, operands)
            case "scf.if":
                ways = [lambda region=region: self._region(region, []) for region in op.regions]
                return self._choose(operands[0], *ways, is_pure=self._is_pure(op))
            case "scf.execute_region":
                return self._region(op.regions[0], [])
            case "tt.call":
                return self._call(self._functions[op.keyword], operands)
        if self._guessing and op.name in EFFECTS:
            raise Error("it must not stand under an `if` in a function that combines or maps elements")
        if Sum in map(type, operands):
            kept = len(operands) - (op.name in _PRODUCTS)
            operands = [*map(self._closed, operands[:kept]), *operands[kept:]]
        results = OPERATIONS[op.name](self, op, *operands)
        return results if isinstance(results, list) else [results]

    def _closed(self, x: Any) -> Any:
        return x.close(self) if isinstance(x, Sum) else x

    def _iterations(self) -> Iterator[None]:
        """Take an item as each iteration of a loop begins."""
        graph, window, count = self.graph, self.graph.window, 0
        while True:
            if window is graph.window and self._is_full(count):
                graph.flush()
            window, count = graph.window, count + 1 if window is graph.window else 1
            graph.iteration += 1
            yield

    def _for(self, op: Operation, operands: list[Any]) -> list[Any]:
        bounds, carried = [self.graph.known(x) for x in operands[:3]], operands[3:]
        start, stop, step = (int(unsigned(x) if op.keyword == "unsigned" else x) for x in bounds)
        if step <= 0 and start < stop:
            raise Error(f"a loop from {start} to {stop} in steps of {step} never ends")
        for index, _ in zip(range(start, stop, max(step, 1)), self._iterations(), strict=False):
            carried = self._region(op.regions[0], [np.asarray(index).astype(bounds[0].dtype), *carried])
        return carried

    def _while(self, op: Operation, carried: list[Any]) -> list[Any]:
        iterations = self._iterations()
        for _ in range(MOST_TRIPS):
            before, changes = carried, self.graph.changes
            condition, *carried = self._region(op.regions[0], carried)
            if not self.graph.known(condition):
                return carried
            next(iterations)
            carried = self._region(op.regions[1], carried)
            if changes == self.graph.changes and all(map(_same, before, carried)):
                raise Error(
                    "this loop waits for ever: programs run in order, so none can wait for a later one"
                )
        raise Error(f"this loop has not ended after {MOST_TRIPS:,} iterations")

    def _branch(self, region: list[Block], op: Operation, operands: list[Any]) -> list[Any]:
        ways, rest = [], operands[op.name == "cf.cond_br" :]
        for label, count in successors(op):
            ways.append(lambda label=label, own=rest[:count]: self._region(region, own, label))
            rest = rest[count:]
        return self._choose(operands[0], *ways, is_pure=False) if len(ways) > 1 else ways[0]()

    def _choose(
        self,
        condition: Any,
        then: Callable[[], list[Any]],
        otherwise: Callable[[], list[Any]] = list,
        *,
        is_pure: bool,
    ) -> list[Any]:
        """Both ways run if elements differ, or if that spares reading the condition back."""
        if not condition.shape and not (is_pure and isinstance(condition, Value)):
            return then() if self.graph.known(condition) else otherwise()
        self._guessing += 1
        names, site = dict(self._names), self.graph.site
        first = [self._closed(x) for x in then()]
        self._names.update(names)
        pairs = zip(first, [self._closed(x) for x in otherwise()], strict=True)
        self._guessing, self.graph.site = self._guessing - 1, site
        return [select(self.graph, condition, *pair) for pair in pairs]

    def _is_pure(self, op: Operation) -> bool:
        return all(
            x.name.startswith(("arith.", "math.")) or x.name in ("scf.if", "scf.yield") for x in op.walk()
        )


def _same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.array_equal(a, b))
