"""The vector unit's instructions: 64 bits each, applied to 16 columns of a row.

Values are 32 bits with no type. A `bf16` stream is widened as it is read, and rounded to nearest even as
it is written. Registers hold nothing defined when a row starts. Floating operations follow IEEE 754
binary32, round to nearest even, keep subnormals, and give `CANONICAL_NAN` for every NaN.
"""

from dataclasses import dataclass
from enum import IntEnum

from .bitfields import bits

INSTRUCTION_BYTES = 8
PROGRAM_WORDS = 256
"""The size of instruction memory."""
REGISTERS = 16
NO_STORE = 7


class Op(IntEnum):
    FMA = 1
    MOV = 2
    MIN = 3
    MAX = 4
    LT = 5
    LE = 6
    EQ = 7
    SELECT = 8
    IADD = 9
    ISUB = 10
    IMUL = 11
    ILT = 12
    IEQ = 13
    AND = 14
    OR = 15
    XOR = 16
    SHL = 17
    SHR = 18
    SAR = 19
    I2F = 20
    F2I = 21
    TRUNC = 22
    EXP2 = 23
    RECIP = 24
    RSQRT = 25
    MINNUM = 26
    MAXNUM = 27


OPS: dict[Op, tuple[int, str]] = {
    Op.FMA: (3, "a * b + c, rounded once"),
    Op.MOV: (1, "The bits of a"),
    Op.MIN: (2, "The smaller float; -0 is below +0, and NaN if either is NaN"),
    Op.MAX: (2, "The larger float, likewise"),
    Op.LT: (2, "1.0 if a < b as floats, else 0.0"),
    Op.LE: (2, "1.0 if a <= b as floats, else 0.0"),
    Op.EQ: (2, "1.0 if a = b as floats, else 0.0"),
    Op.SELECT: (3, "b if any of the low 31 bits of a is set, else c"),
    Op.IADD: (2, "a + b, wrapping"),
    Op.ISUB: (2, "a - b, wrapping"),
    Op.IMUL: (2, "a * b, wrapping"),
    Op.ILT: (2, "1.0 if a < b as int32, else 0.0"),
    Op.IEQ: (2, "1.0 if the bits are equal, else 0.0"),
    Op.AND: (2, "Bitwise and"),
    Op.OR: (2, "Bitwise or"),
    Op.XOR: (2, "Bitwise exclusive or"),
    Op.SHL: (2, "a shifted left by b mod 32"),
    Op.SHR: (2, "a shifted right by b mod 32, filling with zeros"),
    Op.SAR: (2, "a shifted right by b mod 32, filling with its sign"),
    Op.I2F: (1, "int32 to float"),
    Op.F2I: (1, "Float to the nearest int32, ties to even; saturates, and NaN gives 0"),
    Op.TRUNC: (1, "Float to int32 toward zero; saturates, and NaN gives 0"),
    Op.EXP2: (1, "2 to the power a, from a table"),
    Op.RECIP: (1, "1 / a, from a table"),
    Op.RSQRT: (1, "1 / sqrt(a), from a table"),
    Op.MINNUM: (2, "As `MIN`, but NaN only if both are: one NaN gives the other operand"),
    Op.MAXNUM: (2, "As `MAX`, likewise"),
}
"""How many of a, b and c each operation reads, and what it gives."""
EXTREMA = (Op.MIN, Op.MAX, Op.MINNUM, Op.MAXNUM)


class Source(IntEnum):
    """Operand codes past the registers, which are 0 to 15. Codes not listed read as zero."""

    STREAM = 16
    """Streams 0 to 5 are 16 to 21. An instruction reads one stream: the first that a, b or c names."""
    IMMEDIATE = 24
    SCALAR = 25
    """The command's `scalar` field."""
    ZERO = 26
    ONE = 27
    """1.0"""
    COLUMN = 28
    """The column within the command, as an int32. 0 to 15 outside the body."""
    ROW = 29
    """The row within the command, as an int32."""


@dataclass(frozen=True, slots=True)
class Instruction:
    """One vector instruction."""

    op: int = bits(5, "The operation")
    dst: int = bits(4, "The register that takes the result")
    a: int = bits(5, "Operand code", Source.ZERO)
    b: int = bits(5, "Operand code", Source.ZERO)
    c: int = bits(5, "Operand code", Source.ZERO)
    abs_a: int = bits(1, "Clear the top bit of a")
    neg_a: int = bits(1, "Then flip the top bit of a")
    neg_c: int = bits(1, "Flip the top bit of c")
    swizzle: int = bits(1, "Column j reads b, not `dst`, from column j xor 2^(`immediate` mod 4)")
    store: int = bits(3, "The stream that also takes the result; 6 or 7 for none", NO_STORE)
    reserved: int = bits(1, "Ignored")
    immediate: int = bits(32, "The bits that the `immediate` operand reads")
