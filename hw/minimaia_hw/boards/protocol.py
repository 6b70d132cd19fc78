"""The serial link between a host and a board. No HDL: the driver imports this too.

The line has 8 data bits, no parity, 1 stop bit and no flow control. The host sends one request and waits for
its reply. A frame is a `Request` or a `Reply`, any data, and their CRC-32 as in zlib, between two flags.
Numbers are little-endian. A register's access has a `count` of 4.

The bridge holds a whole frame before it acts. It drops, with no reply, one that has the wrong CRC or length,
pauses for `PATIENCE`, or comes while it is busy. A write with the last sequence number gets its result again
and writes nothing, so the host may always repeat a request.
"""

from dataclasses import dataclass
from enum import IntEnum

from ..spec.bitfields import bits

VERSION = 1
DEFAULT_BAUD = 2_000_000

FLAG = 0x7E
ESCAPE = 0x7D
FLIP = 0x20
"""Inside a frame, a flag or an escape is sent as an escape, and then itself with this bit flipped."""

MAX_DATA = 2048
CRC_BYTES = 4
REGISTER_BYTES = 4
PATIENCE = 1 << 16
"""Bit times after which the board gives up on the rest of a frame, or on a register."""


class Operation(IntEnum):
    HELLO = 1
    """Start a session at this sequence number. The reply holds a `Greeting`."""
    READ_MEMORY = 2
    WRITE_MEMORY = 3
    READ_REGISTER = 4
    WRITE_REGISTER = 5
    WAIT = 6
    """Reply when `irq` is high, or after `count` cycles."""


class Result(IntEnum):
    """No result equals an operation, so an echo cannot pass for a reply."""

    DONE = 0x80
    REFUSED = 0x81
    """The operation is unknown, or its address or count is out of range."""
    OUT_OF_SEQUENCE = 0x82
    """There is no session, or the number is neither the last one nor the next."""
    BUS_ERROR = 0x83
    BUS_TIMEOUT = 0x84
    """The chip did not answer within `PATIENCE`."""


@dataclass(frozen=True, slots=True)
class Request:
    operation: int = bits(8, "An `Operation`")
    sequence: int = bits(32, "One more than the last request's. A repeat is answered, but writes nothing")
    address: int = bits(32, "In device memory, or of a register")
    count: int = bits(16, "Bytes to read, bytes that follow, or cycles to wait")


@dataclass(frozen=True, slots=True)
class Reply:
    result: int = bits(8, "A `Result`. Data follows only `DONE`")
    sequence: int = bits(32, "The request's")


@dataclass(frozen=True, slots=True)
class Greeting:
    version: int = bits(32, "Of this protocol")
    memory_bytes: int = bits(32, "The size of device memory")


REQUEST_BYTES, REPLY_BYTES, GREETING_BYTES = 11, 5, 8
