"""Loads each vector program into a tile's instruction memory before its first use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from minimaia_hw.spec.formats import I32

from ...encoding.vector import InstructionMemory, code_view
from ..program import Code, Compilation, Instruction, Op, Round


def load_code(rounds: Iterable[Round], compilation: Compilation) -> Iterator[Round]:
    """Loads go to the start of their task, where nothing holds them up, unless they evict its own code."""
    memories: defaultdict[int | None, InstructionMemory] = defaultdict(InstructionMemory)
    code_of = cache(Code)
    for tasks in rounds:
        for task in tasks:
            memory, instructions, task.instructions = memories[task.tile], task.instructions, []
            done = 0
            for index, instruction in enumerate(instructions):
                if (kernel := instruction.kernel) is None:
                    continue
                if kernel not in memory.starts:
                    if not memory.fits(kernel):
                        task.instructions += instructions[done:index]
                        done = index
                    code, task.source = code_view(0, kernel).at(0, code_of(kernel)), instruction.source
                    task.load(buffer := task.buffer(code.shape, I32), code)
                    task.add(
                        Instruction(Op.PROGRAM, (), (buffer,), kernel=kernel, start=memory.place(kernel))
                    )
                instruction.start = memory.starts[kernel]
            task.instructions += instructions[done:]
        yield tasks
