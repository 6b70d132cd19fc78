"""The netlist's combinational cells, as Verilog expressions of exact width."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any, NamedTuple

from amaranth.utils import ceil_log2

Nets = tuple[int, ...]
"""Bits, lowest first. Nets 0 and 1 are constants."""
Cell = Any
"""A cell of Amaranth's netlist. That is private to Amaranth 0.5, which is why the version is bounded."""


@dataclass(frozen=True)
class Expression:
    """Verilog text with a `{}` for each operand."""

    template: str
    operands: tuple[Nets, ...] = ()

    @property
    def can_nest(self) -> bool:
        """Not an operand that must have a name, nor anything signed: signs leak between nested operators."""
        return self.template != "{}" and "$signed" not in self.template

    def render(self, spell: Callable[[Nets], str]) -> str:
        return self.template.format(*map(spell, self.operands))


def join(template: str, *parts: Expression) -> Expression:
    operands = tuple(operand for part in parts for operand in part.operands)
    return Expression(template.format(*(part.template for part in parts)), operands)


def plain(nets: Sequence[int]) -> Expression:
    return Expression("{}", (tuple(nets),))


def kind(cell: Cell) -> str:
    return type(cell).__name__


def outputs(index: int, width: int) -> Nets:
    return tuple(range(index << 16, (index << 16) + width))


def source(net: int) -> tuple[int, int]:
    """The cell that drives a net, and which of its bits the net is."""
    return net >> 16, net & 0xFFFF


def matches(cell: Cell) -> Expression:
    alternatives = []
    for pattern in cell.patterns:
        cared = [(net, bit) for net, bit in zip(cell.value, reversed(pattern), strict=True) if bit != "-"]
        nets, bits = tuple(net for net, _ in cared), "".join(bit for _, bit in reversed(cared))
        templates = {"": "1'b1", "1": "{}", "0": "!{}"}
        alternatives.append(
            Expression(templates.get(bits, f"{{}} == {len(bits)}'b{bits}"), (nets,) * bool(nets))
        )
    return join(" || ".join("{}" for _ in alternatives) or "1'b0", *alternatives)


def can_both_match(first: Cell, second: Cell) -> bool:
    return first.value != second.value or any(
        all(a == b or "-" in (a, b) for a, b in zip(one, other, strict=True))
        for one in first.patterns
        for other in second.patterns
    )


class _Constant(NamedTuple):
    """A test that always matches, or never."""

    value: Nets
    patterns: tuple[str, ...]


class Logic:
    """Turns cells into the nets that they drive, each with its expression."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._cells = cells
        self._spare = count(len(cells))

    def arms(self, choice: Cell) -> list[Cell]:
        """The tests of a chain of `If` or the cases of a `Switch`."""
        return [
            self._cells[source(net)[0]] if net > 1 else _Constant((), ("",) * net) for net in choice.inputs
        ]

    def of(self, index: int) -> Iterator[tuple[Nets, Expression]]:
        cell = self._cells[index]
        match kind(cell):
            case "Operator":
                yield outputs(index, cell.width), _operator(cell)
            case "Matches":
                yield outputs(index, 1), matches(cell)
            case "PriorityMatch":
                arms = self.arms(cell)
                for bit, (net, arm) in enumerate(zip(outputs(index, len(arms)), arms, strict=True)):
                    tests = [plain([cell.en])] * (cell.en != 1) + [join("({})", matches(arm))]
                    tests += [
                        join("!({})", matches(other)) for other in arms[:bit] if can_both_match(other, arm)
                    ]
                    yield (net,), join(" && ".join("{}" for _ in tests), *tests)
            case "AssignmentList":
                yield from _assignments(outputs(index, len(cell.default)), cell)
            case "Part":
                yield from self._part(index, cell)

    def _part(self, index: int, cell: Cell) -> Iterator[tuple[Nets, Expression]]:
        # Verilog gives X past the end, so pad as far as the offset can reach.
        reach = max(2, len(cell.value), ((1 << len(cell.offset)) - 1) * cell.stride + cell.width)
        fill = cell.value[-1] if cell.value_signed else 0
        padded = outputs(next(self._spare), reach)
        yield padded, plain((*cell.value, *[fill] * (reach - len(cell.value))))

        offset, stride = tuple(cell.offset), cell.stride
        while stride % 2 == 0:
            offset, stride = (0, *offset), stride // 2
        offset += (0,) * (ceil_log2(reach) - len(offset))
        scale = f" * {len(offset)}'d{stride}" if stride > 1 else ""
        yield outputs(index, cell.width), Expression(f"{{}}[{{}}{scale} +: {cell.width}]", (padded, offset))


def _operator(cell: Cell) -> Expression:
    operands = tuple(map(tuple, cell.inputs))
    symbol = cell.operator
    if symbol == "m":
        return Expression("{} ? {} : {}", operands)
    if len(operands) == 1:
        if not operands[0]:
            return Expression("1'b1" if symbol == "r&" else "1'b0")
        return Expression(("|" if symbol == "b" else symbol.removeprefix("r")) + "{}", operands)
    if symbol in ("u//", "s//", "u%", "s%"):
        raise ValueError("the Verilog writer has no division: Verilog's differs from Amaranth's")
    if symbol in ("<<", "u>>", "s>>"):
        template = {"<<": "{} << {}", "u>>": "{} >> {}", "s>>": "$signed({}) >>> {}"}[symbol]
        return Expression(template, (operands[0], operands[1] or (0,)))
    # Synthesis narrows a multiplier past sign extension only if it is told of the sign.
    extended = symbol == "*" and any(len(nets) > 1 and nets[-1] == nets[-2] > 1 for nets in operands)
    operand = "$signed({})" if symbol[0] == "s" or extended else "{}"
    return Expression(f"{operand} {symbol.lstrip('us')} {operand}", tuple(nets or (0,) for nets in operands))


def _assignments(driven: Nets, cell: Cell) -> Iterator[tuple[Nets, Expression]]:
    """A multiplexer for each run of bits that the same assignments cover. The last one wins."""
    edges = {0, len(driven)}
    for assignment in cell.assignments:
        edges |= {assignment.start, assignment.start + len(assignment.value)}
    for low, high in pairwise(sorted(edge for edge in edges if edge <= len(driven))):
        value = plain(cell.default[low:high])
        for assignment in cell.assignments:
            if assignment.start <= low < assignment.start + len(assignment.value):
                new = plain(assignment.value[low - assignment.start : high - assignment.start])
                value = (
                    new
                    if assignment.cond == 1
                    else join("{} ? {} : {}", plain([assignment.cond]), new, value)
                )
        yield driven[low:high], value
