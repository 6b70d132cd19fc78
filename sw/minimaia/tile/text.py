"""Tile programs as text, at any stage."""

from collections.abc import Iterator
from dataclasses import astuple, fields
from itertools import count
from typing import Any

from minimaia_hw.spec.commands import decode

from ..base.view import View
from ..encoding.commands import seal
from ..scheduler import Block
from .passes.dependencies import Section, queue_of
from .program import Buffer, Instruction, Machine, Op, Round, Task

Item = Task | Round | Instruction | Section | Block
"""What a stream holds."""


class Printer:
    """Names buffers `%0`, `%1`, ... as it first sees them."""

    def __init__(self, machine: Machine) -> None:
        self._config, self._nodes, self._numbers = machine.config, machine.nodes, count()

    def lines(self, item: Item) -> Iterator[str]:
        match item:
            case Task():
                yield "task" if item.tile is None else f"task on tile {self._nodes[item.tile]}"
                yield from (f"  {self._instruction(x)}" for x in item.instructions)
            case list():
                yield "round"
                yield from (f"  {line}" for task in item for line in self.lines(task))
            case Instruction():
                yield f"{self._queue(queue_of(item))}: {self._instruction(item)}"
            case Section():
                yield "block"
                for place, x in enumerate(item.instructions):
                    waits = "".join(f" after #{other}" for other in x.after) + " serial" * (not x.overlap)
                    yield f"  #{place} {next(self.lines(x))}{waits}"
            case Block():
                yield "block"
                for place, (queue, commands, _, _, space, *_) in enumerate(item.unpack()[0]):
                    for command in commands:
                        _, body = decode(seal(command, (), (), True))
                        base = f" + {item.spaces[space]}" if space else ""
                        yield f"  #{place} {self._queue(queue)}: {_fields(body)}{base}"

    def _queue(self, queue: int) -> str:
        node, engine = self._config.queues[queue]
        return f"{self._config.node_name(node)} {engine.name.lower()}"

    def _instruction(self, instruction: Instruction) -> str:
        op, kernel = instruction.op, instruction.kernel
        results = ", ".join(map(self._view, instruction.writes))
        words = [f"{results} =" * bool(results), op.value, ", ".join(map(self._view, instruction.reads))]
        if op is Op.FILL or (op is Op.VECTOR and instruction.value):
            words.append(f"{instruction.value:#x}")
        if kernel:
            words.append(
                f"({kernel.setup}+{kernel.body}+{kernel.finish} instructions at {instruction.start})"
            )
        if instruction.receivers:
            words.append(f"to tiles {','.join(map(str, instruction.receivers))}")
        target = instruction.writes[0].space if op in (Op.LOAD, Op.FILL) else None
        flags = {
            "first": op is Op.MATMUL and instruction.value,
            "again": instruction.again,
            "kept": isinstance(target, Buffer) and target.kept,
            f"stage {instruction.stage}": instruction.stage,
            f"({instruction.source})": instruction.source,
        }
        return " ".join(filter(None, [*words, *(flag for flag, holds in flags.items() if holds)]))

    def _view(self, view: View) -> str:
        """As `in1+64[16x32 bf16 /128]`: the space, the offset, the shape, the format and any odd strides."""
        if not view.space.name:
            view.space.name = f"%{next(self._numbers)}"
        strides = view.strides[:-1] if view.has_dense_rows else view.strides
        is_plain = not any(view.strides) or view.strides == View.dense(0, view.shape, view.format).strides
        steps = "" if is_plain else " /" + ",".join(map(str, strides))
        offset = f"{view.address:+}" if view.address else ""
        return f"{view.space.name}{offset}[{'x'.join(map(str, view.shape))} {view.format.name}{steps}]"


def _fields(record: Any) -> str:
    """A command's body, without the fields that are 0 and the dimensions that it does not use."""
    shown = []
    for field in fields(record):
        value = getattr(record, field.name)
        if isinstance(value, tuple):
            value = " ".join(_fields(x) for x in value if any(astuple(x)) and getattr(x, "count", 0) != 1)
        if value:
            shown.append(f"{field.name}={value}")
    return f"{type(record).__name__}({', '.join(shown)})"
