"""Count a netlist's cells by block.

Flattening loses the cells' origins, but not the names of registers and memories. So these belong to the
block that declares them, and every other cell to the block of the nearest one that it feeds.
"""

import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from minimaia_hw.spec.errors import ToolchainError

from .families import Family, Usage

Place = tuple[str, ...]
"""The names of the instances that lead to a module."""

_STATE = re.compile(r"((?:u_\w+\.)*)[rm]_\w+((?:\.\d+)*)")
_INSTANCE = re.compile(r"(?:u_\w+\.)*u_\w+")


def usage_by_place(netlist: Path, top: str, family: Family) -> dict[Place, Usage]:
    modules = json.loads(netlist.read_bytes())["modules"]

    def count(module: Any) -> Iterator[tuple[Place, Usage]]:
        cells = {name: cell for name, cell in module["cells"].items() if cell["type"] != "$scopeinfo"}
        places = _places(cells, module["netnames"], family)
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


def _place(path: str) -> Place:
    return tuple(name.removeprefix("u_") for name in path.split(".") if name)


def _bits(cell: Any, direction: str) -> Iterator[int | str]:
    for port, bits in cell["connections"].items():
        if cell.get("port_directions", {}).get(port) == direction:
            yield from bits


def _places(cells: dict[str, Any], nets: dict[str, Any], family: Family) -> dict[str, Place]:
    drivers = {bit: name for name, cell in cells.items() for bit in _bits(cell, "output")}
    places: dict[str, Place] = {}
    for name, net in nets.items():
        if match := _STATE.fullmatch(name):
            places |= {drivers[bit]: _place(match[1]) for bit in net["bits"] if bit in drivers}
    for name, cell in cells.items():
        if (match := _STATE.fullmatch(name)) and match[2]:  # A memory's cells have its name and numbers.
            places[name] = _place(match[1])
        elif cell["type"] not in family.cells and _INSTANCE.fullmatch(name):
            places[name] = _place(name)

    waiting = deque(places)
    while waiting:
        name = waiting.popleft()
        for bit in _bits(cells[name], "input"):
            if bit in drivers and drivers[bit] not in places:
                places[drivers[bit]] = places[name]
                waiting.append(drivers[bit])
    return places
