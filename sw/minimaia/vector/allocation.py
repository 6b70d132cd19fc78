"""Register allocation: one linear scan over the setup, the body and the finish."""

from collections.abc import Sequence
from dataclasses import replace

from minimaia_hw.spec.isa import REGISTERS, Instruction

from .selection import BODY, FIRST_VIRTUAL, SETUP, operands


def allocate(parts: Sequence[Sequence[Instruction]]) -> list[Instruction] | None:
    """The whole program on real registers, or `None` if there are too few."""
    program = [instruction for part in parts for instruction in part]
    loop = range(len(parts[SETUP]), len(parts[SETUP]) + len(parts[BODY]))

    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for index, instruction in enumerate(program):
        for register in (*operands(instruction), instruction.dst):
            if register >= FIRST_VIRTUAL:
                # What the loop takes from the setup must last through all of its iterations.
                enters_loop = first.setdefault(register, index) < loop.start and index in loop
                last[register] = loop.stop if enters_loop else index

    real: dict[int, int] = {}
    busy_until = [0] * REGISTERS
    allocated = []
    for index, instruction in enumerate(program):
        if instruction.dst not in real:
            # A swizzle must not overwrite the register that its other columns have yet to read.
            swizzled = real.get(instruction.b) if instruction.swizzle else None
            free = next((r for r, end in enumerate(busy_until) if end <= index and r != swizzled), None)
            if free is None:
                return None
            real[instruction.dst] = free
            busy_until[free] = last[instruction.dst]
        a, b, c = (real.get(code, code) for code in operands(instruction))
        allocated.append(replace(instruction, dst=real[instruction.dst], a=a, b=b, c=c))
    return allocated
