"""What the NIC's transport, its link layer and the chip's pins say to one another."""

from amaranth import Cat
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import flow
from ..parts.logic import Expression
from ..spec.bitfields import width_of
from ..spec.network import Packet

PORT_BITS = 3
HEADER_WORDS = width_of(Packet) // 32

WORD = data.StructLayout({"data": 32, "last": 1})
"""Four bytes of a packet or frame, the first in the low bits. A packet is a `Packet`, then its payload."""

ROUTED_WORD = data.StructLayout({"data": 32, "last": 1, "port": PORT_BITS})
"""All words of a packet name the same port."""

ROUTE = data.StructLayout({"chip": 16, "port": PORT_BITS})
"""As in the register: `port` is the port plus 1, or 0 for no route."""


def swap_bytes(value: Expression) -> Expression:
    """Between the order of bytes in a word and that of a big-endian number."""
    return Cat(value[at : at + 8] for at in reversed(range(0, len(value), 8)))


def events_layout(ports: int) -> data.StructLayout:
    """What to add to each counter in this cycle. Several ports may lose or forward a frame at once."""
    return data.StructLayout(
        {
            "frames": 1,
            "received": 1,
            "damaged": range(ports + 1),
            "rejected": range(ports + 3),
            "dropped": range(3 * ports + 1),
            "forwarded": range(ports + 1),
            "port_bytes": data.ArrayLayout(1, ports),
        }
    )


class Gmii(wiring.Signature):
    """An Ethernet port, as its MAC sees it. Both directions run on the chip's clock."""

    def __init__(self) -> None:
        super().__init__(
            {"txd": Out(8), "tx_en": Out(1), "tx_er": Out(1), "rxd": In(8), "rx_dv": In(1), "rx_er": In(1)}
        )


class Lookup(wiring.Signature):
    """The route table, as its reader sees it.

    From the cycle after a `chip` until the next one, `port` is its port plus 1, or 0 for no route.
    """

    def __init__(self) -> None:
        super().__init__({"chip": Out(flow(16)), "port": In(PORT_BITS)})


class LinkPort(wiring.Signature):
    """The link layer, as the transport sees it. `LinkLayer` has it as `transport`, beside its pins `gmii`.

    A packet may start on `send` while its port has `room`, which counts it from the cycle after its first
    word is taken. Its words may come with gaps, and their number must agree with its `length`. `receive`
    has only whole packets whose tag has passed and whose `length` is right.

    `key` takes the nine words of the `KEY` register once after each reset, and `keyed` then rises. Until
    then, and once the nonces are `spent`, no port has room.
    """

    def __init__(self, ports: int) -> None:
        super().__init__(
            {
                "send": Out(stream.Signature(ROUTED_WORD)),
                "room": In(ports),
                "receive": In(stream.Signature(WORD)),
                "chip": Out(16),
                "generation": Out(16),
                "key": Out(flow(32)),
                "keyed": In(1),
                "spent": In(1),
                "route": Out(flow(ROUTE)),
                "lookup": Out(Lookup()),
                "events": In(events_layout(ports)),
            }
        )
