"""The side band from the hub to a tile. It is no part of the NoC, so registers stay readable in any jam."""

from collections.abc import Mapping

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..noc.interface import PAGE_COUNT_BITS
from ..parts.logic import Expression
from ..spec.commands import Engine
from ..spec.registers import TILE_STRIDE

ACCESS = data.StructLayout({"address": range(TILE_STRIDE), "write": 1, "data": 32})


class Page(wiring.Signature):
    """A page of registers, as the hub sees it.

    `start` pulses to begin an `access`, which holds until `finish` pulses with the `data` read.
    """

    def __init__(self) -> None:
        super().__init__({"start": Out(1), "access": Out(ACCESS), "finish": In(1), "data": In(32)})


class SideBand(wiring.Signature):
    """A tile, as the hub sees it: a `Page`, and the state of its queues.

    No command may start while a tile is `wiping` its RAMs. The tile registers `halt`, `expired` and `pages`.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                **Page().members,
                "reset": Out(1),
                "halt": Out(1),
                "expired": Out(1),
                "pages": Out(PAGE_COUNT_BITS),
                "running": Out(1),
                "started": In(len(Engine)),
                "completed": In(len(Engine)),
                "idle": In(1, init=1),
                "quiet": In(1),
                "faulted": In(1),
                "progress": In(1),
                "wiping": In(1),
            }
        )


def read_mux(m: Module, address: Expression, values: Mapping[int, Expression]) -> Signal:
    """The register at `address`, or zero. A value of over 32 bits also takes the next address."""
    word = Signal(32)
    with m.Switch(address[2:]):
        for offset, value in values.items():
            for low in range(0, len(value), 32):
                with m.Case(offset // 4 + low // 32):
                    m.d.comb += word.eq(value[low : low + 32])
    return word
