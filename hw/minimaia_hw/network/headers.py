"""The words of a frame before its encrypted part, as the MACs align them."""

from enum import IntEnum, auto

from amaranth import Cat, Const, Value

from ..parts.logic import Expression
from ..spec.network import FRAME_OVERHEAD, MAC_ADDRESS, MOST_PAYLOAD, TRAILER, UNIT_BYTES
from .mac import FCS_BYTES, LEAD_BYTES
from .ports import HEADER_WORDS, swap_bytes

ETHERNET_BYTES, IP_BYTES = 14, 20
TAG_WORDS = 4
MOST_FRAME_WORDS = (LEAD_BYTES + FRAME_OVERHEAD - FCS_BYTES + MOST_PAYLOAD) // UNIT_BYTES
IP_OVERHEAD = FRAME_OVERHEAD - ETHERNET_BYTES - FCS_BYTES
"""A frame's IP length, less its payload."""
TEXT_OVERHEAD = HEADER_WORDS + len(TRAILER) // UNIT_BYTES
"""The encrypted words of a frame, less its payload."""

MAC_PREFIX = MAC_ADDRESS >> 32, MAC_ADDRESS >> 16 & 0xFFFF
ETHERTYPE, IP_VERSION, DONT_FRAGMENT, TIME_TO_LIVE, UDP = 0x0800, 0x45, 0x4000, 64, 17
TRAILER_WORD = int.from_bytes(TRAILER, "little")


class At(IntEnum):
    """Each word, named after the field that matters most in it."""

    PREFIX = 0
    DESTINATION = auto()
    SOURCE_PREFIX = auto()
    ETHERTYPE = auto()
    IP_LENGTH = auto()
    FRAGMENT = auto()
    PROTOCOL = auto()
    IP_SOURCE = auto()
    IP_DESTINATION = auto()
    UDP_PORTS = auto()
    UDP_LENGTH = auto()
    SPI = auto()
    SEQUENCE = auto()
    IV_HIGH = auto()
    IV_LOW = auto()
    TEXT = auto()


def halves(word: Expression) -> tuple[Expression, Expression]:
    """A word's two big-endian fields of 16 bits, in their order on the wire."""
    return swap_bytes(word[:16]), swap_bytes(word[16:])


def word_of(first: Expression, second: Expression) -> Expression:
    """The inverse of `halves`."""
    return Cat(swap_bytes((Value.cast(half) | Const(0, 16))[:16]) for half in (first, second))
