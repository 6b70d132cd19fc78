"""The chip's state, read from the Verilog that minimaia writes."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

_MODULE = re.compile(r"^module (\w+) \(\n(.*?)^endmodule", re.MULTILINE | re.DOTALL)
_STATE = re.compile(r"^  (?:\(\*.*\*\) )?reg (?:\[(\d+):0\] )?([rm]\w*)(?: \[0:(\d+)\])?;", re.MULTILINE)
_INSTANCE = re.compile(r"^  (\w+) u_(\w+) \($", re.MULTILINE)
_ROM = re.compile(r"^  initial begin : (m\w*)_contents", re.MULTILINE)

_BLOCKS = (
    (r"\w+\.junction\.", "junction"),
    (r"hub_node\.nic\.", "nic"),
    (r"tile\d+\.tensor\.array\.", "tensor.array"),
    (r"tile\d+\.\w+_(queue|meter|router)\.", r"\1s"),
    (r"tile\d+\.(\w+)\.", r"\1"),
    (r"([a-z_]+)\d*\.", r"\1"),
    ("", "chip"),
)
"""The first pattern that a site's name starts with gives its block."""


class Site(NamedTuple):
    """A register, or a RAM of `depth` rows."""

    name: str
    """Such as `tile0.sram.bank3.m_storage`. In waves, each instance on the way has the prefix `u_`."""
    block: str
    """The same in every tile."""
    kind: Literal["flip-flop", "memory"]
    width: int
    depth: int

    @property
    def bits(self) -> int:
        return self.width * self.depth


def find_sites(verilog: str) -> dict[str, Site]:
    """Every register and RAM, sorted by name. In a simulator's Verilog only ROMs have contents."""
    modules = {
        name: (_STATE.findall(text), _ROM.findall(text), _INSTANCE.findall(text))
        for name, text in _MODULE.findall(verilog)
    }

    def within(module: str, path: str) -> Iterator[Site]:
        state, roms, instances = modules[module]
        block = next(match.expand(name) for start, name in _BLOCKS if (match := re.match(start, path)))
        for top_bit, name, last_row in state:
            if name not in roms:
                width, depth = int(top_bit or 0) + 1, int(last_row or 0) + 1
                yield Site(path + name, block, "memory" if last_row else "flip-flop", width, depth)
        for inner, name in instances:
            yield from within(inner, f"{path}{name}.")

    return {site.name: site for site in sorted(within("minimaia", ""))}
