"""The tasks of a sweep, and the table that their rows make."""

import hashlib
import json
from collections.abc import Container, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from minimaia_hw.spec.config import Config, canonical, hardware_only
from minimaia_hw.spec.errors import Error, ToolchainError

from ....device import Device
from ....device.config_file import FIELDS
from ....driver.counters import counted_rate
from ....driver.energy import Events, joules
from ....timing.backend import EstimateBackend
from ...fpga.area import area
from ...fpga.families import FAMILIES, NAMES
from ..store import Row
from ..tasks import Task
from ..workloads import Workload
from .grid import Point

MEASURES = ("cycles", "utilisation", "macs", "bytes_read", "bytes_written", "result_hash")
ENERGY = "estimated_joules"
ESTIMATED, CONFIRMED = "estimated", "rtl_cycles"
AREA = (*NAMES, "fits")


class SweepPlan:
    """One task for each different run, then with a `family` one for the area of each different design."""

    def __init__(self, points: Sequence[Point], family: str | None, *, estimated: bool = False) -> None:
        self.points, self.family, self.estimated = points, family, estimated
        self.runs = list(dict.fromkeys((p.workload, canonical(p.config)) for p in points if p.config))
        self.designs = list(dict.fromkeys(hardware_only(config) for _, config in self.runs))

    @property
    def tasks(self) -> list[Task]:
        areas = [partial(measure_area, design, self.family) for design in self.designs] if self.family else []
        return [*(partial(measure_run, *run, estimated=self.estimated) for run in self.runs), *areas]

    @property
    def settings(self) -> dict[str, Any]:
        workloads = list(dict.fromkeys(point.workload for point in self.points))
        fields = [FIELDS[key] for key in self.points[0].settings]
        order = [
            [workloads.index(workload), {name: getattr(config, name) for name in fields}]
            for workload, config in self.runs
        ]
        return {
            "command": "sweep",
            "workload": {str(number): each.identity for number, each in enumerate(workloads, 1)},
            "area": self.family,
            "backend": "estimate" if self.estimated else None,
            **{
                key: list(dict.fromkeys(p.settings[key] for p in self.points))
                for key in self.points[0].settings
            },
            "order of points": hashlib.sha256(json.dumps(order).encode()).hexdigest()[:12],
        }

    def limited_to(self, known: Container[str]) -> "SweepPlan":
        """Without the keys that an earlier release did not know, where they have their defaults."""
        kept = [
            key
            for key, name in FIELDS.items()
            if key in known or any(point.settings[key] != getattr(Config, name) for point in self.points)
        ]
        points = [replace(p, settings={key: p.settings[key] for key in kept}) for p in self.points]
        return SweepPlan(points, self.family, estimated=self.estimated)

    def table(self, results: Sequence[Row], prices: Events) -> list[Row]:
        """One row for each point, from the tasks' rows. Those of an earlier release give no energy."""
        runs = dict(zip(self.runs, results, strict=False))
        areas = dict(zip(self.designs, results[len(self.runs) :], strict=False))
        energy = [ENERGY] * any("activity" in result for result in results)
        blank = dict.fromkeys(("macs_per_cycle", *MEASURES, *energy, *(AREA if self.family else ())))
        rows = []
        for number, point in enumerate(self.points, 1):
            row = {"point": number, "workload": str(point.workload), **point.settings, **blank}
            row |= {ESTIMATED: True} if self.estimated else {}
            row |= {"pareto": False, "error": point.error}
            if config := point.config:
                row["macs_per_cycle"] = config.macs_per_cycle
                row |= runs[point.workload, canonical(config)] | areas.get(hardware_only(config), {})
            if activity := row.pop("activity", None):
                row[ENERGY] = float(f"{sum(joules(activity, prices).values()):.6g}")
            rows.append(row)
        return rows


def measure_run(workload: Workload, config: Config, *, estimated: bool = False) -> list[Row]:
    has_results = workload.needs_arithmetic or not estimated
    with Device(config, EstimateBackend(config, arithmetic=has_results) if estimated else "rtl") as dev:
        try:
            results, used = workload(dev), dev.counters()
        except Error as error:
            # These are faults of the host. Stored as the point's, they would outlast their remedy.
            if isinstance(error.__cause__, ImportError | OSError | MemoryError):
                raise
            return [{"error": " ".join(str(error).split())}]
    if not used.cycles:
        return [{"error": "the workload ran nothing on the device"}]
    digest = hashlib.sha256()
    for array in results:
        digest.update(array.tobytes())
    utilisation = round(used.macs / (used.cycles * counted_rate(used) * config.macs_per_cycle), 6)
    # The prefix keeps a spreadsheet from reading a hash such as 1234e567 as a number.
    measured = asdict(used) | {"utilisation": utilisation, "result_hash": f"h{digest.hexdigest()[:12]}"}
    measured |= {} if has_results else {"result_hash": None}
    # The store holds counts, not joules, so that other prices need no new run.
    return [{name: measured[name] for name in MEASURES} | {"activity": used.activity}]


def measure_area(design: Config, family: str) -> list[Row]:
    try:
        result = area(design, FAMILIES[family])
    except ToolchainError as error:
        raise ToolchainError(f"no area for a design of {design.macs_per_cycle} MAC/cycle: {error}") from None
    return [{**asdict(result.total), "fits": not result.shortages}]
