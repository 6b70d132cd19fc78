"""What the parts of the NIC's transport say to one another."""

from amaranth.lib import data
from amaranth.utils import exact_log2

from ..parts.logic import layout_of
from ..parts.ports import OWNER_BITS
from ..spec.commands import SRAM_ADDRESS_BITS
from ..spec.config import SEMAPHORES
from ..spec.network import MOST_PAYLOAD, RECEIVE_WINDOW, UNIT_BYTES, Packet
from .ports import PORT_BITS

PACKET = layout_of(Packet)
NUMBER_BITS = 32
"""Packet numbers never wrap, as each packet takes a nonce and those end first."""
STAMP_BITS = 28
"""Of the time at which a write was sent. The longest timer is half of its range."""
UNIT_SHIFT = exact_log2(UNIT_BYTES)
UNIT_ADDRESS_BITS = SRAM_ADDRESS_BITS - UNIT_SHIFT

SETTINGS = data.StructLayout(
    {
        "chip": 16,
        "window_start": SRAM_ADDRESS_BITS + 1,
        "window_end": SRAM_ADDRESS_BITS + 1,
        "timeout": 24,
        "retries": 8,
    }
)
"""The registers of the same names."""

EVENTS = data.StructLayout({"resent": 1, "rejected": 1, "duplicates": 2, "dropped": 2})
"""What to add to each counter in this cycle."""


def write_layout(chips: int) -> data.StructLayout:
    """One packet of a `Send`, which may be its `last`. Addresses and length count units of 4 bytes.

    `far_address` has a bit to spare, so that a transfer past the largest L2 is refused and does not wrap.
    """
    return data.StructLayout(
        {
            "chip": range(chips),
            "number": NUMBER_BITS,
            "address": UNIT_ADDRESS_BITS,
            "far_address": UNIT_ADDRESS_BITS + 1,
            "length": range(MOST_PAYLOAD // UNIT_BYTES + 1),
            "signals": 1,
            "semaphore": range(SEMAPHORES),
            "last": 1,
            "owner": OWNER_BITS,
        }
    )


def transmission_layout(chips: int) -> data.StructLayout:
    """A write that is to leave by `port` now."""
    return data.StructLayout(
        {"write": write_layout(chips), "port": PORT_BITS, "urgent": 1, "stamp": STAMP_BITS}
    )


def ack_layout(chips: int) -> data.StructLayout:
    """An ACK to or from `chip`. `echo` is the stamp of the write that it answers."""
    return data.StructLayout(
        {"bitmap": RECEIVE_WINDOW, "number": NUMBER_BITS, "echo": 32, "chip": range(chips), "refused": 1}
    )


def routed_ack_layout(chips: int) -> data.StructLayout:
    return data.StructLayout({"ack": ack_layout(chips), "port": PORT_BITS})
