"""What engines, memories and queues say to one another."""

from amaranth import Mux
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..spec.commands import COMMAND_BYTES, HEADER_BITS
from .buffers import flow

OWNER_BITS = 4
"""Work carries the low bits of its command's number, so that a fault can name the command."""

FAULT = data.StructLayout({"cause": 4, "owner": OWNER_BITS, "detail": 32})
"""No fault while `cause` is zero."""

COMMAND = data.StructLayout({"opcode": 3, "owner": OWNER_BITS, "body": 8 * COMMAND_BYTES - HEADER_BITS})


class EnginePort(wiring.Signature):
    """An engine, as its queue sees it. `done` pulses once for each command, in order."""

    def __init__(self) -> None:
        super().__init__(
            {
                "command": Out(stream.Signature(COMMAND)),
                "done": In(1),
                "progress": In(1),
                "fault": In(FAULT),
            }
        )


class ReadPort(wiring.Signature):
    """Reads of whole words, answered in order. A request that faults is never answered."""

    def __init__(self, address_bits: int, word_bytes: int) -> None:
        request = data.StructLayout({"word": address_bits - exact_log2(word_bytes), "owner": OWNER_BITS})
        super().__init__(
            {
                "request": Out(stream.Signature(request)),
                "response": In(flow(8 * word_bytes)),
                "fault": In(FAULT),
            }
        )


class WritePort(wiring.Signature):
    """Writes of words under a byte mask.

    `tail` says that the next word does not follow this one. `end` marks a command's last word: `done`
    pulses once that has landed. An `empty` word writes nothing, and only carries `end`.
    """

    def __init__(self, address_bits: int, word_bytes: int) -> None:
        request = data.StructLayout(
            {
                "data": 8 * word_bytes,
                "strobe": word_bytes,
                "word": address_bits - exact_log2(word_bytes),
                "owner": OWNER_BITS,
                "tail": 1,
                "end": 1,
                "empty": 1,
            }
        )
        super().__init__({"request": Out(stream.Signature(request)), "done": In(1), "fault": In(FAULT)})


def first_fault(*faults: data.View) -> data.View:
    """The first of `faults` that is raised."""
    *others, chosen = (fault.as_value() for fault in faults)
    for fault in reversed(others):
        chosen = Mux(FAULT(fault).cause.any(), fault, chosen)
    return FAULT(chosen)
