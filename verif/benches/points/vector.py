"""What the vector unit must have done, counted as each command's result is found right."""

from minimaia_hw.spec.bitfields import unpack
from minimaia_hw.spec.commands import STREAMS, LoadProgram
from minimaia_hw.spec.config import VECTOR_WIDTH
from minimaia_hw.spec.formats import BY_CODE
from minimaia_hw.spec.isa import INSTRUCTION_BYTES, OPS, PROGRAM_WORDS, REGISTERS, Instruction, Op, Source
from minimaia_hw.spec.registers import Fault
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.memories import to_int
from verif.commands import PLAIN

STORED = Point("The result of every operation is stored", Op)
OPERANDS = Point(
    "Each operand is every register, a stream and every constant", "abc", [*range(REGISTERS), *Source]
)
MODIFIERS = Point("Each change of sign is used", ["abs_a", "neg_a", "neg_c"])
SWIZZLES = Point("A swizzle over each distance", range(4))
TRAFFIC = Point(
    "Each stream is read and written in each format, as rows and as single elements",
    ["read", "write"],
    range(STREAMS),
    [format.name for format in PLAIN],
    BOTH,
)
PARTS = Point("A program with and without a setup, and a finish", BOTH, BOTH)
COLUMNS = Point("A row ends at every column of a register", range(VECTOR_WIDTH))
ROWS = Point("One to five rows", range(1, 6))
LAST_WORD = Point("The last word of instruction memory is run")
OVERLAP = Point("A program ends with the next load already taken")
STALLS = Point("Reads and writes stall", ["read", "write"])
FAULTS = Point("An instruction is refused", [Fault.BAD_INSTRUCTION])


class Programs:
    """Follows instruction memory, to know what each command ran."""

    def __init__(self):
        self._words = {}

    def ended(self, unit, body):
        if isinstance(body, LoadProgram):
            for index in range(body.count):
                raw = unit.sram[body.address + index * INSTRUCTION_BYTES :][:INSTRUCTION_BYTES]
                self._words[body.start + index] = unpack(Instruction, to_int(raw))
            return
        end = body.start + body.setup + body.body + body.finish
        for address in range(body.start, end):
            _ran(self._words[address], body.streams)
        PARTS.hit(body.setup > 0, body.finish > 0)
        COLUMNS.hit(body.cols % VECTOR_WIDTH)
        ROWS.hit(body.rows)
        LAST_WORD.hit(when=end == PROGRAM_WORDS)
        OVERLAP.hit(when=unit.in_flight > 1)
        STALLS.hit_if(read=unit.reads[0].requests.waits, write=unit.writes.requests.waits)


def _ran(instruction, streams):
    used, read = [("write", instruction.store)], OPS[instruction.op][0]
    for name in "abc"[:read]:
        OPERANDS.hit(name, getattr(instruction, name))
        used.append(("read", getattr(instruction, name) - Source.STREAM))
    for way, index in used:
        if index in range(len(streams)):
            TRAFFIC.hit(way, index, BY_CODE[streams[index].format].name, streams[index].single)
    STORED.hit(instruction.op, when=instruction.store < STREAMS)
    MODIFIERS.hit_if(abs_a=instruction.abs_a, neg_a=instruction.neg_a, neg_c=instruction.neg_c and read == 3)
    SWIZZLES.hit(instruction.immediate % 4, when=instruction.swizzle and read > 1)
