"""The area of a configuration by block, and its highest clock."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minimaia_hw.spec.config import Config
from minimaia_sim.rtl.cache import Cache, cache_directory

from ...base.columns import align
from ...driver.progress import busy
from .families import ECP5, NAMES, Family, Usage
from .netlist import Place, usage_by_place
from .routing import route
from .synthesis import NETLIST, synthesise
from .tools import NEXTPNR, YOSYS

if TYPE_CHECKING:
    from amaranth.lib import wiring

TARGET_MHZ = 55
"""What a design between registers is routed for: a tenth above the board's clock."""
_MOST_FLAT_BYTES = 16
"""Of a word times the tiles, which area and the memory for flattening follow. A NIC counts as a tile."""
_UNDIVIDED = "read_queue"
_GROUPS = {r"\w+_queue": "queues", r"\w+_meter": "registers", r"\w+_router|network|junction": "noc"}


@dataclass(frozen=True)
class Area:
    family: Family
    blocks: Mapping[str, Usage]
    fmax_mhz: float | None = None

    @property
    def total(self) -> Usage:
        return sum(self.blocks.values(), Usage())

    @property
    def shortages(self) -> list[str]:
        return self.family.shortages(self.total)

    def as_json(self) -> dict[str, Any]:
        return {
            "part": self.family.part,
            "blocks": {name: asdict(usage) for name, usage in self.blocks.items()},
            "total": asdict(self.total),
            "capacity": asdict(self.family.capacity),
            "fits": not self.shortages,
            "fmax_mhz": self.fmax_mhz and round(self.fmax_mhz, 2),
        }

    def table(self) -> str:
        total, capacity = asdict(self.total), asdict(self.family.capacity)
        rows = {**self.blocks, "total": self.total, self.family.part: self.family.capacity}
        return align(
            [
                ["block", *NAMES.values()],
                *(
                    [name, *(f"{count:,}" for count in asdict(usage).values())]
                    for name, usage in rows.items()
                ),
                ["used", *(f"{total[kind] / capacity[kind]:.0%}" for kind in NAMES)],
            ]
        )


def by_block(usages: Mapping[Place, Usage]) -> dict[str, Usage]:
    """A block is at most two instances deep, as `tile0.tensor` is. Small ones of a kind are added up."""
    blocks: dict[str, Usage] = {}
    for place, usage in usages.items():
        name, *inner = place or ("top",)
        if inner and name != _UNDIVIDED:
            name += "." + next((g for like, g in _GROUPS.items() if re.fullmatch(like, inner[0])), inner[0])
        blocks[name] = blocks.get(name, Usage()) + usage
    in_order = sorted(blocks, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(4), name))
    return {name: blocks[name] for name in in_order if blocks[name] != Usage()}


def area(config: Config, family: Family = ECP5, *, routed: bool = False) -> Area:
    """Of the whole chip. It takes minutes, once for each Verilog text and family."""
    from minimaia_hw.chip import Chip  # Amaranth is slow to import.

    YOSYS.command()
    flat = (config.tiles + bool(config.network_ports)) * config.word_bytes <= _MOST_FLAT_BYTES
    return routed_area(Chip(config), flat=flat) if routed else area_of(Chip(config), family, flat=flat)


def _files(design: "wiring.Component") -> tuple[dict[str, str], str]:
    from minimaia_hw.export import TOP, to_verilog

    with busy("writing Verilog"):
        return {f"{TOP}.v": to_verilog(design, TOP)}, TOP


def _count(directory: Path, top: str, family: Family) -> dict[Place, Usage]:
    with busy("counting cells"):
        return usage_by_place(directory / NETLIST, top, family)


def area_of(design: "wiring.Component", family: Family, *, flat: bool = True) -> Area:
    files, top = _files(design)
    with synthesise(files, top, family, flat=flat) as entry:
        return Area(family, by_block(_count(entry.path, top, family)))


def routed_area(design: "wiring.Component", *, flat: bool = True) -> Area:
    """On the ECP5, with a register on every port. `fmax_mhz` is None if the design does not fit."""
    from minimaia_hw.boards.between_registers import BetweenRegisters

    files, top = _files(BetweenRegisters(design))
    key = re.sub(r"\W+", "-", NEXTPNR.version())[:80]
    with synthesise(files, top, ECP5, flat=flat) as entry:
        usages = _count(entry.path, top, ECP5)
        result = Area(ECP5, by_block({place[1:]: usage for place, usage in usages.items() if place}))
        if result.shortages:
            return result

        def make(directory: Path) -> None:
            (directory / "fmax").write_text(
                str(route(entry.path / NETLIST, directory, TARGET_MHZ, 1).fmax_mhz)
            )

        routes = Cache(cache_directory() / "routes", limit=1 << 26)
        with routes.get(f"{entry.path.name}-{TARGET_MHZ}-{key}", make) as routed:
            return replace(result, fmax_mhz=float((routed.path / "fmax").read_text()))
