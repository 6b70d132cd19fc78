"""A profile as one HTML file that needs no network."""

import json
from dataclasses import asdict
from importlib.resources import files
from string import Template
from typing import Any

from ...driver.energy import in_units
from .bottleneck import find_bottleneck
from .dram import dram_report
from .recording import CAUSES, FORMAT_VERSION, Recording
from .summary import operation_table, troubles

_SCRIPTS = ("page.js", "pod.js", "roofline.js", "mesh.js", "bars.js", "timeline.js")


def report(recording: Recording) -> str:
    """All text reaches the page as JSON, and the scripts set it only as text."""
    assets = files(__package__) / "page"
    return Template((assets / "report.html").read_text("utf-8")).substitute(
        style=(assets / "report.css").read_text("utf-8"),
        # With no "<" in it, nothing in the data can end its element.
        data=json.dumps(_data(recording), separators=(",", ":")).replace("<", "\\u003c"),
        script="\n".join((assets / name).read_text("utf-8") for name in _SCRIPTS),
    )


def _data(recording: Recording) -> dict[str, Any]:
    strings: dict[str, int] = {}

    def shared(text: str) -> int:
        return strings.setdefault(text, len(strings))

    numbers = {command: number for number, command in enumerate(recording.commands)}
    commands = [
        [
            *(command.queue, lane, command.start, command.end, command.operation),
            *map(shared, (command.name, command.source, command.state)),
            [[shared(text), sender and numbers[sender]] for text, sender in command.waits],
            [shared(text) for text in command.signals],
        ]
        for command, lane in zip(recording.commands, recording.lanes(), strict=True)
    ]
    config, (busiest,) = recording.config, recording.busiest(1)
    chips = recording.chips or [recording]
    return {
        "format": "minimaia-report",
        "version": FORMAT_VERSION,
        "config": asdict(config) | {"macs_per_cycle": config.macs_per_cycle},
        "total": asdict(recording.total) | {"commands": recording.issued},
        "bottleneck": find_bottleneck(recording)._asdict(),
        "estimated": recording.estimated,
        "troubles": troubles(recording),
        "engines": [
            {"name": chip.prefix + chip.track(queue), "cycles": {x: getattr(engine, x) for x in CAUSES}}
            for chip in chips
            for queue, engine in enumerate(chip.engines)
        ],
        "chips": len(chips),
        "busiest": busiest.prefix.rstrip(),
        "cables": recording.cable_loads(),
        "links": [
            [*link, sent, busiest.load(link)] for link, sent in busiest.links.items() if config.is_cluster
        ],
        "dram": dram_report(busiest),
        "estimated_energy": [[block, x, in_units(x)] for block, x in recording.energy.items() if x],
        "operations": [asdict(work) for work in recording.operations()],
        "table": operation_table(recording),
        "calls": [shared(call.name) for call in recording.calls],
        "commands": commands,
        "strings": list(strings),
    }
