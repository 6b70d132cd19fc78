"""Vector programs as text."""

import numpy as np

from minimaia_hw.spec.bitfields import unpack
from minimaia_hw.spec.commands import STREAMS
from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.isa import EXTREMA, INSTRUCTION_BYTES, OPS, REGISTERS, Instruction, Op, Source

from .assembler import Kernel

_NAMES: dict[int, str] = {
    Source.SCALAR: "scalar",
    Source.ONE: "1.0",
    Source.COLUMN: "column",
    Source.ROW: "row",
}
_ON_FLOATS = (Op.FMA, *EXTREMA, Op.LT, Op.LE, Op.EQ, Op.F2I, Op.TRUNC, Op.EXP2, Op.RECIP, Op.RSQRT)


def disassemble(program: Kernel | bytes) -> str:
    """One line for each instruction. `r` is a register and `s` a stream; `r3^8` is swizzled by 8."""
    code = program.code if isinstance(program, Kernel) else program
    if len(code) % INSTRUCTION_BYTES:
        raise ShapeError(f"{len(code)} bytes are not whole instructions of {INSTRUCTION_BYTES}")
    labels = {}
    if isinstance(program, Kernel):  # An empty part loses its label to the next.
        labels = {0: "setup:", program.setup: "body:", program.setup + program.body: "finish:"}

    lines = []
    for index, word in enumerate(np.frombuffer(code, "<u8").tolist()):
        if index in labels:
            lines.append(labels[index])
        lines.append(f"{index:4}  {_line(word)}")
    return "\n".join(lines)


def _line(word: int) -> str:
    instruction = unpack(Instruction, word)
    if instruction.op not in OPS:
        return f"invalid 0x{word:016x}"
    op = Op(instruction.op)
    a, b, c = (_operand(instruction, code) for code in (instruction.a, instruction.b, instruction.c))
    a = "-" * instruction.neg_a + (f"|{a}|" if instruction.abs_a else a)
    if instruction.swizzle and instruction.b < REGISTERS:
        b += f"^{1 << instruction.immediate % 4}"
    c = "-" * instruction.neg_c + c
    store = f" -> s{instruction.store}" if instruction.store < STREAMS else ""
    return f"r{instruction.dst} = {op.name.lower()} {', '.join((a, b, c)[: OPS[op][0]])}{store}"


def _operand(instruction: Instruction, code: int) -> str:
    if code < REGISTERS:
        return f"r{code}"
    if code < Source.STREAM + STREAMS:
        return f"s{code - Source.STREAM}"
    if code != Source.IMMEDIATE:
        return _NAMES.get(code, "0")
    if instruction.op in _ON_FLOATS:
        return str(np.uint32(instruction.immediate).view(np.float32))
    return f"{instruction.immediate:#x}"
