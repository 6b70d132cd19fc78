"""The commands that the engines run: 64 bytes each, a header and then a body that the opcode selects.

Addresses and strides are in bytes. They wrap at the width of their fields, so a stride may be negative.
"""

from dataclasses import dataclass
from enum import IntEnum

from .bitfields import bits, pack, records, unpack, width_of
from .formats import BY_CODE, SPARSE_FORMATS, Format

COMMAND_BYTES = 64
SRAM_ADDRESS_BITS = 21
MEMORY_ADDRESS_BITS = 32
MAX_BLOCK = 64
"""The most rows that either operand of one `Matmul` may have."""
STREAMS = 6


class Engine(IntEnum):
    """The engines of a tile. Each has a queue of its own. The hub of a cluster has the first two."""

    DMA_IN = 0
    DMA_OUT = 1
    TENSOR = 2
    VECTOR = 3


class HubEngine(IntEnum):
    """With Ethernet ports a hub has four queues too, and this one is in the tensor unit's place."""

    NETWORK = 2


AnyEngine = Engine | HubEngine


class Opcode(IntEnum):
    SYNC = 1
    DMA = 2
    MATMUL = 3
    VECTOR = 4
    LOAD_PROGRAM = 5
    SEND = 6


class WaitMode(IntEnum):
    NONE = 0
    CONSUME = 1
    """Until the semaphore holds `amount`, which is then subtracted."""
    REACH = 2
    """Until (semaphore - `amount`) mod 2**16 < 2**15. Nothing is subtracted."""


@dataclass(frozen=True, slots=True)
class Wait:
    """A condition on a semaphore of the command's own node."""

    mode: int = bits(2, "0 none; 1 consume `amount`; 2 reach the wrapping threshold `amount`")
    semaphore: int = bits(6, "Two waits of one command must name different semaphores")
    amount: int = bits(16, "The amount or threshold")


@dataclass(frozen=True, slots=True)
class Signal:
    """An addition to a semaphore, once the command's reads are done and its writes have landed."""

    semaphore: int = bits(6, "The semaphore to add to")
    amount: int = bits(16, "0 for no signal")
    wrap: int = bits(1, "Wrap at 2^16 and do not fault")
    nodes: int = bits(
        17, "0 for the command's own node, or in a cluster any set of nodes, with bit i for node i"
    )
    chip: int = bits(2, "Reserved for another chip; must be 0")


@dataclass(frozen=True, slots=True)
class Header:
    """What every command starts with."""

    opcode: int = bits(8, "Selects the body")
    parity: int = bits(1, "Makes the number of ones in the 64 bytes odd")
    overlap: int = bits(1, "May start while earlier commands of its queue drain: it reads nothing they write")
    reserved: int = bits(2, "Ignored")
    waits: tuple[Wait, ...] = records(Wait, 2, "Taken both at once or not at all")
    signals: tuple[Signal, ...] = records(Signal, 2, "Sent in order")


@dataclass(frozen=True, slots=True)
class Sync:
    """Only waits and signals. Its signals follow those of the commands before it."""


class DmaMode(IntEnum):
    COPY = 0
    FILL = 1
    """Write `value` and read nothing. Byte i of each row is byte i mod 4 of `value`."""
    TRANSPOSE = 2
    """Swap the row with dimension 0: element j of source row i becomes element i of destination row j.

    The source has `dims[0].count` rows of `length` elements, the destination `length` rows of
    `dims[0].count`, each at its own side's `dims[0]` stride. The formats must be equal and not MX.
    """
    INDEXED = 3
    """Gather or scatter: on the memory side, step i of dimension 0 is at index[i] strides, not i.

    The indices are consecutive int32 at `index_address`. One outside 0 <= index < `value` is a fault.
    """


@dataclass(frozen=True, slots=True)
class Dimension:
    """An outer dimension of a transfer."""

    count: int = bits(16, "Steps; 1 if the dimension is unused, and 0 moves nothing")
    memory_stride: int = bits(MEMORY_ADDRESS_BITS, "Bytes a step in device memory")
    sram_stride: int = bits(SRAM_ADDRESS_BITS, "Bytes a step in SRAM")


@dataclass(frozen=True, slots=True)
class Dma:
    """Move rows of contiguous elements: from memory to SRAM on `dma_in`, and back on `dma_out`.

    Where the formats differ, elements are converted in flight. The SRAM side must then be `f32` or
    `bf16`, and the memory side anything but `i32`. Rows are written in order, dimension 0 fastest.
    In a plain copy, rows that abut in memory along dimension 0 read or write their shared word once.

    With `sparsity`, the memory side is sparse `bf16` or `mx9`, and is expanded before any conversion.
    Only copies and gathers on `dma_in` take it. Rows that abut share their word as in a plain copy.

    With `node`, the "memory" side is the SRAM of those nodes, at the same addresses in each. Tiles are nodes
    0, 1, ... row by row, and the hub is the next: its SRAM is L2. A command may name its own node, but must
    not write bytes that it reads.
    """

    mode: int = bits(2, "0 copy; 1 fill; 2 transpose; 3 indexed")
    memory_format: int = bits(4, "Format code. A fill uses only the destination's")
    sram_format: int = bits(4, "Format code")
    memory_address: int = bits(MEMORY_ADDRESS_BITS, "Of the first row; any alignment")
    sram_address: int = bits(SRAM_ADDRESS_BITS, "Of the first row; any alignment")
    length: int = bits(21, "Elements in a row; an MX or sparse row is whole blocks, and 0 moves nothing")
    dims: tuple[Dimension, ...] = records(Dimension, 3, "Innermost first")
    value: int = bits(32, "The fill pattern, or the limit of the indices")
    index_address: int = bits(SRAM_ADDRESS_BITS, "The indices in SRAM; a multiple of 4")
    node: int = bits(17, "0 for device memory, or in a cluster a set of nodes: one to read, any to write")
    chip: int = bits(2, "Reserved for another chip; must be 0")
    sparsity: int = bits(2, "Of the memory side: 0 dense; 1 8:16; 2 4:16")

    @property
    def stored(self) -> Format:
        """The format of the memory side. Raises `KeyError` if there is no such format."""
        return (
            SPARSE_FORMATS[self.memory_format, self.sparsity]
            if self.sparsity
            else BY_CODE[self.memory_format]
        )


@dataclass(frozen=True, slots=True)
class Matmul:
    """C[m, n] = A[m, k] times the transpose of B[n, k], all in SRAM, at any alignment.

    Element (i, j) is summed in accumulator row `accumulator` + (j div cols) * m + i, column j mod cols,
    where cols is the array's width. The rows used must exist.

    With `preload`, a `first` command starts element (i, j) from S[i, j] * scale[i], both `f32`. The product
    is rounded to FP32. Subnormal operands count as zero, and a subnormal or zero result is +0. C may be S.
    """

    m: int = bits(7, "1 to 64")
    n: int = bits(7, "1 to 64")
    k: int = bits(21, "1 or more. A multiple of 16 keeps the bits of a sum that a later command continues")
    first: int = bits(1, "Start from zero, not from the accumulators")
    last: int = bits(1, "Write the sums to C, as `f32`")
    accumulator: int = bits(10, "The first accumulator row")
    a_format: int = bits(4, "Format code: any but `i32` and `f16`")
    a_address: int = bits(SRAM_ADDRESS_BITS, "Of row 0")
    a_stride: int = bits(SRAM_ADDRESS_BITS, "Bytes between rows")
    b_format: int = bits(4, "Format code: any but `i32` and `f16`")
    b_address: int = bits(SRAM_ADDRESS_BITS, "Of row 0")
    b_stride: int = bits(SRAM_ADDRESS_BITS, "Bytes between rows")
    c_address: int = bits(SRAM_ADDRESS_BITS, "Of row 0")
    c_stride: int = bits(SRAM_ADDRESS_BITS, "Bytes between rows")
    preload: int = bits(1, "With `first`: start from S, scaled row by row, and not from zero")
    s_address: int = bits(SRAM_ADDRESS_BITS, "Of row 0")
    s_stride: int = bits(SRAM_ADDRESS_BITS, "Bytes between rows")
    scale_address: int = bits(SRAM_ADDRESS_BITS, "Of row 0's scale")
    scale_stride: int = bits(SRAM_ADDRESS_BITS, "Bytes between scales; 0 repeats one")


@dataclass(frozen=True, slots=True)
class Stream:
    """Rows of contiguous elements in SRAM that a vector program reads or writes, at any alignment."""

    address: int = bits(SRAM_ADDRESS_BITS, "Of row 0")
    stride: int = bits(SRAM_ADDRESS_BITS, "Bytes between rows; 0 repeats one row")
    format: int = bits(2, "Format code: `f32`, `bf16` or `i32`")
    single: int = bits(1, "One element a row: read into every column, written from column 0 alone")


@dataclass(frozen=True, slots=True)
class Vector:
    """Run a program from instruction memory over `rows` by `cols` elements.

    For each row: `setup` instructions once, `body` instructions for every 16 columns, then `finish`
    instructions once. Each register holds 16 values, one for each column mod 16. In the body, columns
    past `cols` write neither registers nor SRAM. In the other two parts, columns 0 to 15 are all live.
    """

    rows: int = bits(16, "1 or more")
    cols: int = bits(16, "1 or more")
    start: int = bits(8, "The first instruction. The program must end within instruction memory")
    setup: int = bits(8, "Instructions before the loop")
    body: int = bits(8, "Instructions in the loop; 1 or more")
    finish: int = bits(8, "Instructions after the loop")
    scalar: int = bits(32, "The bits that the `scalar` operand reads")
    streams: tuple[Stream, ...] = records(Stream, STREAMS, "Operands and results")


@dataclass(frozen=True, slots=True)
class LoadProgram:
    """Copy instructions from SRAM into the vector unit's instruction memory."""

    address: int = bits(SRAM_ADDRESS_BITS, "Of the first instruction in SRAM")
    start: int = bits(8, "Where it goes")
    count: int = bits(9, "1 or more. They must end within instruction memory")


@dataclass(frozen=True, slots=True)
class Send:
    """Write bytes of L2 into another chip's L2. It is complete once that chip has acknowledged them all.

    Lost packets are read from L2 again, so the bytes must not change until then. Both addresses and the
    length are multiples of 4.
    """

    chip: int = bits(16, "Another chip, below `network.chips`")
    address: int = bits(SRAM_ADDRESS_BITS, "In this chip's L2")
    far_address: int = bits(SRAM_ADDRESS_BITS, "In that chip's L2, within its window")
    length: int = bits(SRAM_ADDRESS_BITS, "Bytes; 0 only signals")
    signals: int = bits(1, "Add 1, wrapping, once this and all earlier sends to that chip have landed")
    semaphore: int = bits(6, "The semaphore to add to, in that chip's hub")


Body = Sync | Dma | Matmul | Vector | LoadProgram | Send

BODIES: dict[Opcode, type[Body]] = {
    Opcode.SYNC: Sync,
    Opcode.DMA: Dma,
    Opcode.MATMUL: Matmul,
    Opcode.VECTOR: Vector,
    Opcode.LOAD_PROGRAM: LoadProgram,
    Opcode.SEND: Send,
}
_ENGINE_OPCODES = {
    Engine.DMA_IN: (Opcode.SYNC, Opcode.DMA),
    Engine.DMA_OUT: (Opcode.SYNC, Opcode.DMA),
    Engine.TENSOR: (Opcode.SYNC, Opcode.MATMUL),
    Engine.VECTOR: (Opcode.SYNC, Opcode.VECTOR, Opcode.LOAD_PROGRAM),
}
HEADER_BITS = width_of(Header)
_OPCODES = {body: opcode for opcode, body in BODIES.items()}
_PARITY = pack(Header(parity=1))


def opcodes_of(engine: AnyEngine) -> tuple[Opcode, ...]:
    return (Opcode.SYNC, Opcode.SEND) if isinstance(engine, HubEngine) else _ENGINE_OPCODES[engine]


def members(nodes: int) -> list[int]:
    """The nodes in a set."""
    return [node for node in range(nodes.bit_length()) if nodes >> node & 1]


def encode(
    body: Body, waits: tuple[Wait, ...] = (), signals: tuple[Signal, ...] = (), *, overlap: bool = False
) -> bytes:
    header = Header(opcode=_OPCODES[type(body)], overlap=overlap, waits=waits, signals=signals)
    packed = pack(header) | pack(body) << HEADER_BITS
    if packed.bit_count() % 2 == 0:
        packed |= _PARITY
    return packed.to_bytes(COMMAND_BYTES, "little")


def decode(command: bytes) -> tuple[Header, Body | None]:
    """The header and the body, which is `None` if the parity is wrong or the opcode unknown."""
    packed = int.from_bytes(command, "little")
    header = unpack(Header, packed)
    if packed.bit_count() % 2 == 0 or header.opcode not in BODIES:
        return header, None
    return header, unpack(BODIES[Opcode(header.opcode)], packed >> HEADER_BITS)
