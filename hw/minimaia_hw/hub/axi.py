"""The chip's AXI ports, with the signal names of the AMBA specification."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..spec.commands import MEMORY_ADDRESS_BITS
from ..spec.registers import ADDRESS_BITS

INCR = 1

ATTRIBUTES = {
    f"m_axi_{channel}{name}": width
    for channel in ("aw", "ar")
    for name, width in {"lock": 1, "cache": 4, "prot": 3, "qos": 4, "region": 4}.items()
}
"""The chip's outputs that are the same for every burst, with their widths. A design may leave them out."""


def _channels(
    forward: dict[str, dict[str, int]], backward: dict[str, dict[str, int]]
) -> dict[str, wiring.Member]:
    members: dict[str, wiring.Member] = {}
    for channels, sender, receiver in ((forward, Out, In), (backward, In, Out)):
        for channel, signals in channels.items():
            members |= {channel + name: sender(width) for name, width in (signals | {"valid": 1}).items()}
            members[channel + "ready"] = receiver(1)
    return members


class AxiLite(wiring.Signature):
    """AXI4-Lite, as its manager sees it."""

    def __init__(self) -> None:
        address = {"addr": ADDRESS_BITS}
        forward = {"aw": address, "w": {"data": 32, "strb": 4}, "ar": address}
        super().__init__(_channels(forward, {"b": {"resp": 2}, "r": {"data": 32, "resp": 2}}))


class Axi(wiring.Signature):
    """AXI4, as its manager sees it."""

    def __init__(self, word_bytes: int) -> None:
        address = {"id": 1, "addr": MEMORY_ADDRESS_BITS, "len": 8, "size": 3, "burst": 2}
        forward = {"aw": address, "w": {"data": 8 * word_bytes, "strb": word_bytes, "last": 1}, "ar": address}
        backward = {"b": {"id": 1, "resp": 2}, "r": {"id": 1, "data": 8 * word_bytes, "resp": 2, "last": 1}}
        super().__init__(_channels(forward, backward))
