"""The nested `if` statements of a clocked block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .logic import Expression, Nets


@dataclass(eq=False)
class Assignment:
    target: Nets
    value: Nets


@dataclass(eq=False)
class Choice:
    """An `if` chain. `arms` are those with statements, and `tests` all that decide which is taken."""

    cell: int
    arms: dict[int, "Block"] = field(default_factory=dict)
    tests: dict[int, Expression] = field(default_factory=dict)


@dataclass(eq=False)
class Block:
    parent: "Block | None" = None
    statements: list[Assignment | Choice] = field(default_factory=list)
    temporaries: list[Nets] = field(default_factory=list)
    """Logic that nothing outside this block needs, each after what it reads."""

    def enclosing(self, other: "Block") -> "Block | None":
        """The innermost block that holds both."""
        ancestors = list(other._outwards())
        return next((block for block in self._outwards() if block in ancestors), None)

    def _outwards(self) -> Iterator["Block"]:
        block: Block | None = self
        while block:
            yield block
            block = block.parent

    def add(
        self, path: list[tuple[int, int]], assignment: Assignment, latest: dict["Block", Assignment | Choice]
    ) -> None:
        """Put an assignment under `path`, a (cell, arm) for each level, sharing an `if` where it can.

        The last assignment wins, so it goes no earlier than the `latest` statement for its register.
        """
        start = self.statements.index(latest[self]) if self in latest else 0
        statement: Assignment | Choice = assignment
        if path:
            (cell, arm), *rest = path
            shared = (
                item for item in self.statements[start:] if isinstance(item, Choice) and item.cell == cell
            )
            statement = next(shared, Choice(cell))
            statement.arms.setdefault(arm, Block(self)).add(rest, assignment, latest)
        if statement not in self.statements:
            self.statements.insert(start + (self in latest), statement)
        latest[self] = statement

    def walk(self) -> Iterator[tuple["Block", Assignment | Choice]]:
        for statement in self.statements:
            yield self, statement
            if isinstance(statement, Choice):
                for arm in statement.arms.values():
                    yield from arm.walk()

    def lines(self, spell: Callable[[Nets], str], opening: Callable[["Block"], list[str]]) -> Iterator[str]:
        """The statements. `opening` gives the `begin` of a block, and its temporaries."""
        for statement in self.statements:
            if isinstance(statement, Assignment):
                yield f"{spell(statement.target)} <= {spell(statement.value)};"
                continue
            for position, (index, test) in enumerate(statement.tests.items()):
                arm = statement.arms.get(index, Block())
                begin, *body = opening(arm)
                yield f"{'end else ' if position else ''}if ({test.render(spell)}) {begin}"
                yield from (f"  {line}" for line in (*body, *arm.lines(spell, opening)))
            yield "end"
