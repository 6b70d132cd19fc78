"""The frames between chips: ESP in UDP with AES-256-GCM, after RFC 3948 and RFC 4106.

```text
Ethernet 14 | IPv4 20 | UDP 8 | SPI, sequence 8 | IV 8 | {packet 24 | payload | trailer 4} | tag 16 | FCS 4
```

The braces are encrypted. Chip n has the MAC address 02:00:00:00:00:00 + n and the IP address 10.1.0.0 + n.
The SPI is the sender's `GENERATION` above its `CHIP`, and the sequence number counts its transmissions
from 1. The IV repeats both.
"""

from dataclasses import dataclass
from enum import IntEnum

from .bitfields import bits

MOST_PORTS = 6
MAC_ADDRESS, IP_ADDRESS = 0x0200_0000_0000, 0x0A01_0000
UDP_PORT = 4500
TRAILER = bytes([1, 2, 2, 253])
"""ESP's padding, its length, and the next header that is set aside for experiments."""
KEY_BYTES = 36
"""Of AES-256's key, and then the nonce's salt."""
UNIT_BYTES = 4
"""What the cipher takes in a cycle. Addresses and lengths are multiples of it."""
MOST_PAYLOAD = 1408
FRAME_OVERHEAD = 106
"""The bytes of a frame beside its payload."""
PREAMBLE_BYTES, GAP_BYTES = 8, 12
WIRE_OVERHEAD = FRAME_OVERHEAD + PREAMBLE_BYTES + GAP_BYTES
LINK_LATENCY = 256
"""The cycles that a simulated cable takes. A port moves a byte a cycle."""
RECEIVE_WINDOW = 64
"""How far past its first missing packet a receiver takes a sender's packets."""


class PacketKind(IntEnum):
    WRITE = 1
    ACK = 2


@dataclass(frozen=True, slots=True)
class Packet:
    """The header inside a frame's encrypted part. Bit 0 is the low bit of its first byte."""

    source: int = bits(16, "The sending chip")
    destination: int = bits(16, "The receiving chip")
    number: int = bits(32, "Counts a pair's writes from 0. In an ACK, all below it have landed")
    kind: int = bits(4, "1 write; 2 ACK")
    urgent: int = bits(1, "A write that asks for an ACK")
    signals: int = bits(1, "A write that adds 1 to `semaphore`, once it and all before it have landed")
    refused: int = bits(2, "An ACK of a write that lay outside the receiver's window: 1")
    semaphore: int = bits(8, "Of the receiver's hub")
    length: int = bits(16, "Bytes of payload")
    address: int = bits(32, "In the receiver's L2. An ACK repeats the `bitmap` of the write that it answers")
    bitmap: int = bits(64, "In an ACK, bit i: packet `number` + i has landed. In a write, when it was sent")


def packet_sizes(length: int) -> list[int]:
    """The payloads that a transfer is cut into. One of no bytes still sends a packet."""
    whole, rest = divmod(length, MOST_PAYLOAD)
    return [MOST_PAYLOAD] * whole + [rest] * (rest > 0 or not whole)
