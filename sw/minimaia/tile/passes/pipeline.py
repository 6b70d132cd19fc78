"""Software pipelining: orders instructions by iteration, with those of stage s so many iterations late.

Each engine runs its queue in order. Without this, one that has work in two stages would wait in the second
for other engines, when it could have begun the first stage of the next iteration.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..program import Compilation, Instruction, Round, Task


def pipeline(rounds: Iterable[Round], compilation: Compilation) -> Iterator[Round]:
    """A tile's iterations run on from one task into the next."""
    late: defaultdict[int | None, list[Instruction]] = defaultdict(list)
    for tasks in rounds:
        for task in tasks:
            if late[task.tile] or task.iteration or task.stage:
                ordered, end = sorted(late[task.tile] + task.instructions, key=queued_at), task.iteration + 1
                task.instructions = [x for x in ordered if queued_at(x)[0] < end]
                late[task.tile] = ordered[len(task.instructions) :]
                for instruction in late[task.tile]:
                    instruction.iteration -= end
        yield tasks

    last = []
    for tile, instructions in late.items():
        if instructions:
            last.append(Task(compilation.machine, tile))
            last[-1].instructions = instructions
    if last:
        yield last


def queued_at(instruction: Instruction) -> tuple[int, int]:
    return instruction.iteration + instruction.stage, instruction.stage
