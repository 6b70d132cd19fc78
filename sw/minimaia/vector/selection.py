"""Turns the graph of one pass into instructions, on as many registers as it likes."""

from collections import Counter
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from minimaia_hw.spec.commands import STREAMS
from minimaia_hw.spec.isa import EXTREMA, NO_STORE, Instruction, Op, Source

from .graph import ONE, SIGN, Node, Pseudo, constant, node, walk

SETUP, BODY, FINISH = range(3)
FIRST_VIRTUAL = 32
"""Operand codes from here up are registers that are yet to be allocated."""

_COMMUTATIVE = (Op.FMA, *EXTREMA, Op.EQ, Op.IADD, Op.IMUL, Op.IEQ, Op.AND, Op.OR, Op.XOR)
_FREE_CONSTANTS = {0: Source.ZERO, ONE: Source.ONE}
_INPUTS = (Pseudo.INPUT, Pseudo.ROW_INPUT)


def part_of(item: Node) -> int:
    return BODY if item.varying else FINISH if item.depth else SETUP


def operands(instruction: Instruction) -> tuple[int, int, int]:
    return instruction.a, instruction.b, instruction.c


class _Operand(NamedTuple):
    base: Node
    negated: bool = False
    absolute: bool = False
    swizzle: int | None = None


def _peel(item: Node, slot: int) -> _Operand:
    """Move as much of `item` into modifiers as operand a, b or c (slot 0, 1 or 2) has them for."""
    if slot == 1:
        return _Operand(item.args[0], swizzle=item.value) if item.op is Pseudo.SWIZZLE else _Operand(item)
    if item.op is Pseudo.CONSTANT and item.value ^ SIGN in _FREE_CONSTANTS:
        return _Operand(constant(item.value ^ SIGN), negated=True)
    negated = item.op is Pseudo.NEGATE
    item = item.args[0] if negated else item
    absolute = slot == 0 and item.op is Pseudo.ABSOLUTE
    return _Operand(item.args[0] if absolute else item, negated, absolute)


def _arrange(op: Op, args: tuple[Node, ...]) -> list[_Operand]:
    """The order of the operands that leaves the fewest modifiers to instructions of their own."""
    orders = [args]
    if op is Op.FMA and args[1] is constant(ONE):
        orders.append(args[::-1])
    if op in _COMMUTATIVE:
        orders += [(b, a, *rest) for a, b, *rest in orders]
    left_over = (Pseudo.NEGATE, Pseudo.ABSOLUTE, Pseudo.SWIZZLE)
    peeled = ([_peel(arg, slot) for slot, arg in enumerate(order)] for order in orders)
    return min(peeled, key=lambda order: sum(operand.base.op in left_over for operand in order))


class Selector:
    """Fills `parts`. With `hoist`, constants that the body needs in registers are loaded in the setup.

    With `tallest_first`, the operand with the longest computation comes first, so the others hold no
    registers meanwhile. Without, operands are computed as they were written.
    """

    def __init__(self, *, hoist: bool, tallest_first: bool) -> None:
        self.parts: tuple[list[Instruction], ...] = ([], [], [])
        self._hoist, self._tallest_first = hoist, tallest_first
        self._fresh = count(FIRST_VIRTUAL)
        self._registers: dict[Node, int] = {}
        self._constants: dict[tuple[Node, int], int] = {}
        self._uses: Counter[Node] = Counter()

    def start_carry(self, carry: Node, stream: int | None) -> None:
        """Give a carry its first value: from a stream, or else its own."""
        first = carry.args[0] if stream is None else node(Pseudo.INPUT, value=stream)
        self._registers[carry] = self._emit(SETUP, Op.MOV, (first,))

    def compute(self, stores: list[tuple[Node, int]], carries: dict[Node, Node]) -> None:
        """Compute each (node, stream) and the next value of each carry."""
        results = [item for item, _ in stores]
        # Results go last, so that they can be stored as they are computed, after every load.
        args = [arg for item in results for arg in item.args]
        if self._tallest_first:
            args.sort(key=lambda arg: -arg.height)
        order = walk([*args, *carries.values(), *results], tallest_first=self._tallest_first)
        self._uses.update(arg for item in order for arg in item.args)
        for item in order:
            if isinstance(item.op, Op):
                self._registers[item] = self._emit(part_of(item), item.op, item.args)
            elif item.op in (Pseudo.PARTIAL, Pseudo.RESULT):
                self._registers[item] = self._registers[item.args[0]]

        # A result that must be moved may load as well, so none is stored before all are in registers.
        held = [(self._hold(item), item, stream) for item, stream in stores]
        for register, item, stream in held:
            self._store(FINISH if part_of(item) == FINISH else BODY, register, stream)
        for carry, following in carries.items():
            self._close(self._registers[carry], self._registers[following])
        if not self.parts[BODY]:
            self._emit(BODY, Op.MOV, (constant(0),))

    def _hold(self, item: Node) -> int:
        if item not in self._registers and part_of(item) == SETUP:
            return self._emit(BODY, Op.MOV, (item,))
        return self._register(item, part_of(item))

    def _store(self, part: int, register: int, stream: int) -> None:
        instructions = self.parts[part]
        for index, instruction in reversed(list(enumerate(instructions))):
            if instruction.dst == register and instruction.store == NO_STORE:
                instructions[index] = replace(instruction, store=stream)
                return
            if any(0 <= code - Source.STREAM < STREAMS for code in operands(instruction)):
                break
        instructions.append(Instruction(Op.MOV, next(self._fresh), register, store=stream))

    def _close(self, carry: int, following: int) -> None:
        """Leave `following` in `carry`: by computing it there, unless the old value is still needed."""
        body = self.parts[BODY]
        index = next(i for i, instruction in enumerate(body) if instruction.dst == following)
        if any(carry in operands(instruction) for instruction in body[index + 1 :]):
            body.append(Instruction(Op.MOV, carry, following))
            return
        for i, instruction in enumerate(body):
            fields = {
                name: carry for name in ("dst", "a", "b", "c") if getattr(instruction, name) == following
            }
            body[i] = replace(instruction, **fields)

    def _register(self, item: Node, part: int) -> int:
        """A register that holds `item` for an instruction of `part`."""
        if item.op is Pseudo.CONSTANT:
            if part == BODY and not self._hoist:
                return self._emit(BODY, Op.MOV, (item,))
            key = item, SETUP if part == BODY else part
            if key not in self._constants:
                self._constants[key] = self._emit(key[1], Op.MOV, (item,))
            return self._constants[key]
        if item not in self._registers:
            op, args = (Op.OR, (constant(0), item)) if item.op is Pseudo.SWIZZLE else (Op.MOV, (item,))
            self._registers[item] = self._emit(part_of(item), op, args)
        return self._registers[item]

    def _emit(self, part: int, op: Op, args: tuple[Node, ...]) -> int:
        arranged = _arrange(op, args)
        bases = [operand.base for operand in arranged]
        swizzle = next((operand.swizzle for operand in arranged if operand.swizzle is not None), None)

        # One stream and one constant come for free: those least likely to be in a register anyway.
        streams = [x for x in bases if x.op in _INPUTS and x not in self._registers]
        streams = [x for x in streams if x.op is Pseudo.INPUT or part == SETUP]
        constants = [x for x in bases if x.op is Pseudo.CONSTANT and x.value not in _FREE_CONSTANTS]
        stream = min(streams, key=self._uses.__getitem__, default=None)
        immediate = min(constants, key=self._uses.__getitem__, default=None) if swizzle is None else None

        def code(item: Node) -> int:
            if item is stream:
                return Source.STREAM + item.value
            if item is immediate:
                return Source.IMMEDIATE
            if item.op is Pseudo.CONSTANT and item.value in _FREE_CONSTANTS:
                return _FREE_CONSTANTS[item.value]
            return item.value if item.op is Pseudo.SOURCE else self._register(item, part)

        a, b, c = [*map(code, bases), Source.ZERO, Source.ZERO][:3]
        instruction = Instruction(
            op=op,
            dst=next(self._fresh),
            a=a,
            b=b,
            c=c,
            abs_a=arranged[0].absolute,
            neg_a=arranged[0].negated,
            neg_c=len(arranged) == 3 and arranged[2].negated,
            swizzle=swizzle is not None,
            immediate=immediate.value if immediate else swizzle or 0,
        )
        self.parts[part].append(instruction)
        return instruction.dst
