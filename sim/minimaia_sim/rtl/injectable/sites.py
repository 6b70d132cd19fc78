"""The chip's state, read from the Verilog that minimaia writes."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

_MODULE = re.compile(r"^module (\w+) \(\n(.*?)^endmodule", re.MULTILINE | re.DOTALL)
_REGISTER = re.compile(r"^  reg (?:\[(\d+):0\] )?(r\w*);", re.MULTILINE)
_INSTANCE = re.compile(r"^  (\w+) u_(\w+) \($", re.MULTILINE)
_MEMORY = re.compile(r"^  \w+_(ram|rom)_(\d+)x(\d+)\w* (m\w*) \(\n(.*?)^  \);", re.MULTILINE | re.DOTALL)
_READ_REGISTER = re.compile(r"\.(read\d+)_data\((r\w*)\)")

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


def find_sites(verilog: str) -> dict[Site, str]:
    """Every register and RAM, sorted by name, with the path of its variable in the Verilog."""
    modules = {name: (list(_state(text)), _INSTANCE.findall(text)) for name, text in _MODULE.findall(verilog)}

    def within(module: str, path: str, scope: str) -> Iterator[tuple[Site, str]]:
        state, instances = modules[module]
        block = next(match.expand(name) for start, name in _BLOCKS if (match := re.match(start, path)))
        for site, variable in state:
            yield site._replace(name=path + site.name, block=block), scope + variable
        for inner, name in instances:
            yield from within(inner, f"{path}{name}.", f"{scope}u_{name}.")

    return dict(sorted(within("minimaia", "", "")))


def _state(module: str) -> Iterator[tuple[Site, str]]:
    """The sites of one module. The register of a read port is named after the wire that it drives."""
    for top_bit, name in _REGISTER.findall(module):
        yield Site(name, "", "flip-flop", int(top_bit or 0) + 1, 1), name
    for kind, depth, width, memory, connections in _MEMORY.findall(module):
        if kind == "ram":
            yield Site(memory, "", "memory", int(width), int(depth)), f"{memory}.rows"
        for port, name in _READ_REGISTER.findall(connections):
            yield Site(name, "", "flip-flop", int(width), 1), f"{memory}.r_{port}"
