"""The table of operations, and what each of them can use."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from ..dataflow.graph import Graph
from ..ttir import Block
from .pointers import Pointers


class Scope(Protocol):
    graph: Graph
    pointers: Pointers
    program: tuple[int, ...]
    grid: tuple[int, ...]
    fuses: bool
    """Whether a multiplication and an addition may be rounded once."""

    def apply(self, region: list[Block], arguments: Sequence[Any]) -> list[Any]:
        """Run a function of scalars on whole blocks."""


Handler = TypeVar("Handler", bound=Callable[..., Any])
OPERATIONS: dict[str, Callable[..., Any]] = {}
"""Each takes the scope, the operation and its operands. It gives a result, or a list of them."""
EFFECTS: set[str] = set()
"""Those that use memory or print, so that they must not run where the kernel does not reach them."""


def runs(names: str, *, has_effect: bool = False) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        OPERATIONS.update(dict.fromkeys(names.split(), handler))
        EFFECTS.update(names.split() if has_effect else ())
        return handler

    return register
