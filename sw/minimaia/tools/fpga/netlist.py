"""Count a netlist's cells by block.

Registers, carry chains and multipliers keep their line of Verilog through synthesis, and memories their
name, so these belong to the block that holds them. LUTs keep neither: each goes to the block of the nearest
such cell that it feeds.
"""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from minimaia_hw.spec.errors import ToolchainError

from .families import Family, Usage

Place = tuple[str, ...]
"""The names of the instances that lead to a module."""

_MEMORY = re.compile(r"(?:u_\w+\.)*m_\w+\.rows(?:\.\d+)+")
_LINES = re.compile(r"([^:|]+):(\d+)\.\d+-(\d+)")
_INSTANCE = re.compile(r"(?<!\w)u_(\w+)\.")


def usage_by_place(netlist: Path, top: str, family: Family) -> dict[Place, Usage]:
    modules = json.loads(netlist.read_bytes())["modules"]

    def count(module: Any) -> Iterator[tuple[Place, Usage]]:
        cells = {name: cell for name, cell in module["cells"].items() if cell["type"] != "$scopeinfo"}
        places = _places(module, cells, family)
        tally = Counter((places.get(name, ()), cell["type"]) for name, cell in cells.items())
        for (place, kind), number in tally.items():
            if kind in family.cells:
                yield place, family.cells[kind] * number
            elif kind in modules and modules[kind]["cells"] and "blackbox" not in modules[kind]["attributes"]:
                if kind not in counted:
                    counted[kind] = list(count(modules[kind]))
                yield from ((place + inner, usage * number) for inner, usage in counted[kind])
            else:
                raise ToolchainError(f"Yosys has made {kind} cells, whose size minimaia does not know")

    counted: dict[str, list[tuple[Place, Usage]]] = {}
    totals: dict[Place, Usage] = {}
    for place, usage in count(modules[top]):
        totals[place] = totals.get(place, Usage()) + usage
    return totals


def _place(name: str) -> Place:
    """Where something of this flattened name lies."""
    return tuple(_INSTANCE.findall(name))


def _bits(cell: Any, direction: str) -> Iterator[int | str]:
    for port, bits in cell["connections"].items():
        if cell.get("port_directions", {}).get(port) == direction:
            yield from bits


def _origins(module: Any, cells: dict[str, Any]) -> Iterator[tuple[str, Place]]:
    """The cells whose origin is known."""
    scopes = [
        (_place(f"{name}."), lines[1], range(int(lines[2]), int(lines[3]) + 1))
        for name, cell in module["cells"].items()
        if (lines := _LINES.match(cell["attributes"].get("module_src", "")))
    ]

    @cache
    def instances_at(source: str) -> list[Place]:
        at = _LINES.match(source)
        return [place for place, file, lines in scopes if at and at[1] == file and int(at[2]) in lines]

    names = defaultdict(list)
    for name, net in module["netnames"].items():
        for bit in net["bits"]:
            names[bit].append(name)
    for name, cell in cells.items():
        if _MEMORY.fullmatch(name):
            yield name, _place(name)
        elif re.fullmatch(r"(u_\w+\.)*u_[a-z0-9_]+", name):  # A module that was not flattened.
            yield name, _place(f"{name}.")
        elif len(candidates := instances_at(cell["attributes"].get("src", ""))) == 1:
            yield name, candidates[0]
        elif candidates:
            # The module has several instances. The names of the cell's outputs tell them apart.
            hints = {_place(name), *(_place(net) for bit in _bits(cell, "output") for net in names[bit])}
            likeness, place = max((_shared(place, hint), place) for place in candidates for hint in hints)
            if likeness:
                yield name, place


def _shared(a: Place, b: Place) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _places(module: Any, cells: dict[str, Any], family: Family) -> dict[str, Place]:
    drivers = {bit: name for name, cell in cells.items() for bit in _bits(cell, "output")}
    sources = {
        name: [drivers[b] for b in _bits(cell, "input") if b in drivers] for name, cell in cells.items()
    }
    places = dict(_origins(module, cells))
    # Synthesis adds the register of a distributed RAM's read port.
    for name, cell in cells.items():
        if name not in places and family.cells.get(cell["type"], Usage()).flip_flops:
            for source in filter(_MEMORY.fullmatch, sources[name]):
                places[name] = places[source]

    waiting = deque(places)
    while waiting:
        for source in sources[name := waiting.popleft()]:
            if source not in places:
                places[source] = places[name]
                waiting.append(source)
    return places
