"""The registers behind the AXI4-Lite port. All are 32 bits; an address with no register reads as zero."""

from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import NamedTuple

from .bitfields import bits, pack
from .commands import AnyEngine
from .config import PAGE_BYTES as PAGE_BYTES
from .config import Config
from .errors import DeviceError
from .network import MOST_PORTS

ADDRESS_BITS = 17
MAGIC = 0x4D41_4941
VERSION = 1
"""Of the registers, the commands and the vector ISA together."""
COUNT_BITS = 16
"""Doorbells and completion counts wrap at this width."""
COUNTER_BITS = 48
MAX_RING_LOG2 = 14
DEFAULT_WATCHDOG = 50_000
ATTRIBUTE_BITS = 7
DEFAULT_ATTRIBUTES = 0b000_0011
"""AxPROT: unprivileged, secure data. AxCACHE: normal memory, bufferable and not cacheable."""
SCRUB_PERIOD = 32
"""Cycles from one row to the next."""

TILE_STRIDE = 0x1000
QUEUE_BASE = 0x100
QUEUE_STRIDE = 0x80
SEMAPHORE_BASE = 0x400


class Register(NamedTuple):
    offset: int
    access: str
    """`r`, `w`, `rw`, or `counter`: read-only, with its high word at the next address."""
    doc: str


class Status(IntFlag):
    IDLE = 1
    """Every command that a doorbell announced is complete."""
    STALLED = 2
    """Work is left, and all of it waits for semaphores: only the host can change that."""
    FAULT = 4
    """A queue has latched a fault, or a node has found an uncorrectable error. No further command starts."""
    RESETTING = 8
    """A soft reset lasts until memory has answered every burst. Until then, writes to tiles get SLVERR."""


class Feature(IntFlag):
    """What later builds have gained within one `VERSION`."""

    ACTIVITY = 1
    """The counters from `SRAM_WORDS` on."""
    MEMORY_BASE = 2
    """The registers `MEMORY_BASE` and `MEMORY_ATTRIBUTES`."""


class Fault(IntEnum):
    NONE = 0
    BAD_COMMAND = 1
    BAD_INSTRUCTION = 2
    SRAM_RANGE = 3
    MEMORY_RANGE = 4
    BAD_INDEX = 5
    BUS_ERROR = 6
    BUS_TIMEOUT = 7
    OVERFLOW = 8
    NO_PROGRESS = 9
    LINK_LOST = 10
    OUTSIDE_WINDOW = 11
    NONCES_SPENT = 12


FAULTS = {
    Fault.BAD_COMMAND: ("the command is corrupt, or not valid for this engine", None),
    Fault.BAD_INSTRUCTION: (
        "the vector program holds an unknown operation or a swizzle in place",
        "instruction",
    ),
    Fault.SRAM_RANGE: ("an access lies outside SRAM", "SRAM address"),
    Fault.MEMORY_RANGE: ("an access lies outside device memory", "memory address"),
    Fault.BAD_INDEX: ("a row index is out of range", "index"),
    Fault.BUS_ERROR: ("device memory answered with a bus error", "memory address"),
    Fault.BUS_TIMEOUT: ("device memory did not answer", "memory address"),
    Fault.OVERFLOW: ("a signal would take a semaphore past 65535", "semaphore"),
    Fault.NO_PROGRESS: ("the engine made no progress", None),
    Fault.LINK_LOST: ("another chip does not answer, or there is no route to it", "chip"),
    Fault.OUTSIDE_WINDOW: ("another chip refused a write outside its window", "chip"),
    Fault.NONCES_SPENT: ("the key's nonces are used up", None),
}
"""What each fault means, and what its `FAULT_DETAIL` holds."""


class Site(IntEnum):
    NONE = 0
    SRAM = 1
    ACCUMULATORS = 2
    PANELS = 3
    VECTOR_PROGRAM = 4
    VECTOR_REGISTERS = 5
    SEMAPHORES = 6
    COMMANDS = 7
    DMA_IN = 8
    DMA_OUT = 9
    TENSOR = 10
    VECTOR = 11
    NOC = 12
    MEMORY_PORT = 13
    NETWORK = 14


SITES = {
    Site.SRAM: ("SRAM", "address"),
    Site.ACCUMULATORS: ("the accumulators", "number"),
    Site.PANELS: ("the tensor unit's panels", "entry"),
    Site.VECTOR_PROGRAM: ("the vector program", "instruction"),
    Site.VECTOR_REGISTERS: ("the vector registers", "entry"),
    Site.SEMAPHORES: ("the semaphores", "semaphore"),
    Site.COMMANDS: ("a queued command", None),
    Site.DMA_IN: ("a buffer of dma_in", None),
    Site.DMA_OUT: ("a buffer of dma_out", None),
    Site.TENSOR: ("a buffer of the tensor unit", None),
    Site.VECTOR: ("a buffer of the vector unit", None),
    Site.NOC: ("a flit on the NoC", None),
    Site.MEMORY_PORT: ("a buffer of the memory port", None),
    Site.NETWORK: ("a buffer or table of the NIC", None),
}
"""Where an error can be found, and what the address of its `Place` is."""


@dataclass(frozen=True, slots=True)
class Place:
    """The `LAST_CORRECTED` and `LAST_UNCORRECTABLE` registers."""

    address: int = bits(24, "By site. An accumulator's number is its row times the columns, plus its column")
    site: int = bits(4, "One of the sites below, or 0 before the first error")


@dataclass(frozen=True, slots=True)
class Geometry:
    """The `GEOMETRY` register."""

    mesh_rows: int = bits(3, "Rows of tiles")
    mesh_cols: int = bits(3, "Columns of tiles")
    tensor_rows: int = bits(5, "Rows of cells")
    tensor_cols: int = bits(5, "Columns of cells")
    vector_lanes: int = bits(5, "FP32 lanes")
    sram_banks: int = bits(5, "SRAM banks")
    sram_ecc: int = bits(1, "Memories have ECC or parity")
    tensor_narrow: int = bits(1, "The tensor unit has lanes for narrow formats")


def geometry(config: Config) -> int:
    return pack(Geometry(**{name: getattr(config, name) for name in Geometry.__dataclass_fields__}))


class Hub:
    """The hub's registers, at their offsets. A soft reset leaves them alone."""

    ID = Register(0x00, "r", f"0x{MAGIC:08X}")
    VERSION = Register(0x04, "r", f"The version of this reference: {VERSION}")
    GEOMETRY = Register(0x08, "r", "The sizes that the hardware was built with")
    SRAM_KIB = Register(0x0C, "r", "The SRAM of one tile")
    RESET = Register(0x10, "w", "1 starts a soft reset, which ends when `STATUS` clears its bit 3")
    STATUS = Register(0x14, "r", "Bit 0 idle, 1 stalled on semaphores, 2 fault, 3 resetting")
    IRQ_ENABLE = Register(0x18, "rw", "`irq` is high while `STATUS` and this have a bit in common")
    WATCHDOG = Register(
        0x1C, "rw", f"Cycles between the watchdog's ticks; 24 bits, {DEFAULT_WATCHDOG} at first"
    )
    MEMORY_PAGES = Register(0x20, "rw", "The size of device memory in units of 4 KiB; 4 GiB at first")
    L2_KIB = Register(0x24, "r", "The hub's SRAM; 0 on a device of one tile and no ports")
    FENCED = Register(
        0x28,
        "rw",
        "In a cluster, a bit for each tile that may start no command, and that `STATUS` leaves out",
    )
    DMA_IN_FLIGHT = Register(0x2C, "r", "Words of reads that a node may have under way; 0 means 64")
    FEATURES = Register(
        0x30,
        "r",
        "Bit 0: the counters from `SRAM_WORDS` on exist. Bit 1: `MEMORY_BASE` and `MEMORY_ATTRIBUTES`",
    )
    NETWORK_PORTS = Register(0x34, "r", "Ethernet ports; 0 if there is no NIC")
    NETWORK_CHIPS = Register(0x38, "r", "With a NIC, the most chips in a pod")
    MEMORY_BASE = Register(
        0x3C, "rw", "Device memory's bus address in units of 4 KiB; 0 at first. Memory ends by 4 GiB"
    )
    CYCLES = Register(0x40, "counter", "Cycles in which the device was not idle")
    BYTES_READ = Register(0x48, "counter", "Whole beats at the memory port, command fetch included")
    BYTES_WRITTEN = Register(0x50, "counter", "Whole beats at the memory port")
    MEMORY_ATTRIBUTES = Register(
        0x58, "rw", f"Bits 3:0 are AxCACHE and 6:4 AxPROT; {DEFAULT_ATTRIBUTES} at first. Write it while idle"
    )


class Tile:
    """A tile's registers, from 0x1000 * (tile + 1). A soft reset clears only `FAILED`.

    The hub of a cluster has such a page too, after the last tile. Only a cluster counts words on links, and
    only a device with ECC finds errors.
    """

    MACS = Register(0x00, "counter", "Useful multiply-accumulates: masked ones do not count")
    COMMANDS = Register(0x08, "counter", "Completed commands")
    BANK_CONFLICTS = Register(0x10, "counter", "Cycles in which an SRAM port had to wait")
    WORDS_LOCAL = Register(0x18, "counter", "Words of data and commands that the router gave its own node")
    WORDS_NORTH = Register(0x20, "counter", "Words that it sent north: from the hub, to device memory")
    WORDS_EAST = Register(0x28, "counter", "Words that it sent east")
    WORDS_SOUTH = Register(0x30, "counter", "Words that it sent south: from the hub, to tile 0")
    WORDS_WEST = Register(0x38, "counter", "Words that it sent west")
    CORRECTED = Register(0x40, "r", "Cycles in which a read found a correctable error")
    UNCORRECTABLE = Register(0x44, "r", "Cycles in which a check found an uncorrectable one")
    LAST_CORRECTED = Register(0x48, "r", "The place of the last corrected error")
    LAST_UNCORRECTABLE = Register(0x4C, "r", "The place of the last uncorrectable one")
    FAILED = Register(0x50, "r", "1 from an uncorrectable error until a soft reset, which then zeroes SRAM")
    SRAM_WORDS = Register(0x58, "counter", "Words that SRAM's ports read or wrote")
    VECTOR_OPS = Register(0x60, "counter", "Vector instructions times their live elements")
    MACS_2X = Register(0x68, "counter", "Those of `MACS` in formats of twice the rate")
    MACS_4X = Register(0x70, "counter", "Those at four times")


ACTIVITY_COUNTERS = (Tile.MACS, Tile.MACS_2X, Tile.MACS_4X, Tile.VECTOR_OPS, Tile.SRAM_WORDS)
LINK_COUNTERS = (Tile.WORDS_LOCAL, Tile.WORDS_NORTH, Tile.WORDS_EAST, Tile.WORDS_SOUTH, Tile.WORDS_WEST)


class Queue:
    """A queue's registers, from 0x100 + 0x80 * engine in its tile. A soft reset spares only the counters.

    The five counters add up to the hub's `CYCLES`.
    """

    RING_BASE = Register(0x00, "rw", "The ring's address in device memory; a multiple of 64")
    RING_LOG2 = Register(0x04, "rw", f"The ring holds 2^n commands; n is at most {MAX_RING_LOG2}")
    DOORBELL = Register(0x08, "rw", "Commands written so far, mod 2^16. Command i is in slot i mod 2^n")
    COMPLETED = Register(0x0C, "r", "Commands complete so far, mod 2^16. Their slots are free")
    FAULT_CAUSE = Register(0x10, "r", "The queue's first fault, or 0")
    FAULT_COMMAND = Register(0x14, "r", "The number of the command at fault, mod 2^16")
    FAULT_DETAIL = Register(0x18, "r", "An address or number, by cause")
    BUSY_CYCLES = Register(0x20, "counter", "Cycles at work on a command, its pipeline's latency included")
    SEMAPHORE_STALLS = Register(0x28, "counter", "Cycles with no command running and the next at its waits")
    BANK_STALLS = Register(0x30, "counter", "Cycles without work that follow from SRAM bank conflicts")
    MEMORY_STALLS = Register(
        0x38, "counter", "Cycles of waiting for the NoC or memory, for data or a command"
    )
    EMPTY_CYCLES = Register(0x40, "counter", "Cycles with an empty queue while the device was not idle")


class Network:
    """The NIC's registers, in the page after the hub's node. A soft reset spares only the counters.

    The NIC sends and takes nothing of its own until it has a key.
    """

    CHIP = Register(0x00, "rw", "This chip's number")
    GENERATION = Register(0x04, "rw", "The high half of the SPI: 1 or more, and another for each key")
    KEY = Register(0x08, "w", "Nine big-endian words of key and salt, once after each reset. It reads as 0")
    WINDOW_START = Register(0x0C, "rw", "The first byte of L2 that other chips may write")
    WINDOW_END = Register(0x10, "rw", "The byte after the last")
    TIMEOUT = Register(0x14, "rw", "Cycles until an urgent write is resent; others wait 8x. 24 bits")
    RETRIES = Register(0x18, "rw", "How often one may time out before that is a fault; 8 bits")
    ROUTE = Register(0x1C, "w", "Bits 15:0 a chip, and bits 18:16 its port plus 1, or 0 for no route")
    FRAMES = Register(0x40, "counter", "Frames that this chip made, ACKs and resent ones included")
    RESENT = Register(0x48, "counter", "Writes that it sent again")
    RECEIVED = Register(0x50, "counter", "Frames for this chip whose tag passed")
    DAMAGED = Register(0x58, "counter", "Frames with a wrong FCS or size")
    REJECTED = Register(0x60, "counter", "Frames with a wrong tag or header, and writes outside the window")
    DUPLICATES = Register(0x68, "counter", "Writes that had landed before, and ACKs with no news")
    DROPPED = Register(0x70, "counter", "Frames and ACKs with no room or route, and writes too far ahead")
    FORWARDED = Register(0x78, "counter", "Frames for other chips that it passed on")
    PORT_BYTES = Register(0x80, "counter", "Bytes of the frames that port 0 sent. Port p's is 8 * p further")


PORT_COUNTERS = tuple(
    Network.PORT_BYTES._replace(offset=Network.PORT_BYTES.offset + 8 * port) for port in range(MOST_PORTS)
)


def registers_of(block: type) -> dict[str, Register]:
    return {name: value for name, value in vars(block).items() if isinstance(value, Register)}


def refused_write(address: int) -> DeviceError:
    return DeviceError(f"the write of register {address:#x} was refused: a soft reset is under way")


def tile_address(tile: int, register: Register) -> int:
    return TILE_STRIDE * (tile + 1) + register.offset


def network_address(config: Config, register: Register) -> int:
    return tile_address(config.nodes, register)


def queue_address(tile: int, engine: AnyEngine, register: Register) -> int:
    return tile_address(tile, register) + QUEUE_BASE + QUEUE_STRIDE * engine


def semaphore_address(tile: int, semaphore: int) -> int:
    """Semaphores can be read and written while commands run. A soft reset clears them."""
    return TILE_STRIDE * (tile + 1) + SEMAPHORE_BASE + 4 * semaphore
