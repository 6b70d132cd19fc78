"""A profile in Chrome's JSON trace format, which Perfetto reads. A microsecond there is one cycle."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import count
from typing import Any

from .bottleneck import find_bottleneck
from .recording import FORMAT_VERSION, Command, Recording

_LANES = 100
"""Threads set aside for an engine. The slices of one thread must nest, so overlapping ones need several."""


def trace_lines(recording: Recording) -> Iterator[str]:
    """One JSON document, in pieces, so that it is never all in memory."""
    total = recording.total
    about = {
        "format": "minimaia-trace",
        "version": FORMAT_VERSION,
        "config": asdict(recording.config),
        "cycles": total.cycles,
        "estimated": recording.estimated,
        "macs": total.macs,
        "memory_bytes": total.memory_bytes,
        "useful_macs": total.useful_macs,
        "compulsory_bytes": total.compulsory_bytes,
        "operations": [asdict(work) for work in recording.operations()],
        "commands": recording.issued,
        "bottleneck": find_bottleneck(recording).name,
        "engines": [engine._asdict() for engine in recording.public_engines()],
        "links": [
            {"from": one, "to": other, "bytes": sent}
            for (one, other), sent in recording.public_links().items()
        ],
        "dram": recording.dram and recording.dram._asdict(),
        "error": recording.error,
    }
    yield '{"traceEvents": ['
    for index, event in enumerate(_events(recording)):
        yield f"{',' if index else ''}\n{json.dumps(event)}"
    yield f'\n],\n"otherData": {json.dumps(about)}}}\n'


def _events(recording: Recording) -> Iterator[dict[str, Any]]:
    lanes = dict(zip(recording.commands, recording.lanes(), strict=True))
    config, chips = recording.config, recording.chips

    def place(queue: int, lane: int) -> dict[str, int]:
        process = recording.chip_of(queue) if chips else recording.engines[queue].tile
        return {"pid": process + 1, "tid": (queue + 1) * _LANES + lane}

    def at(command: Command) -> dict[str, int]:
        return place(command.queue, lanes[command])

    processes = [chip.prefix.rstrip() for chip in chips] or map(config.node_name, range(config.nodes))
    for process, name in enumerate(processes):
        yield {"ph": "M", "name": "process_name", "pid": process + 1, "args": {"name": name}}
    for queue, lane in sorted({(command.queue, lane) for command, lane in lanes.items()}):
        name = recording.track(queue) if chips else recording.engines[queue].engine
        name += f" +{lane}" if lane else ""
        yield {"ph": "M", "name": "thread_name", **place(queue, lane), "args": {"name": name}}

    for command in recording.commands:
        details = {
            "source": command.source,
            "state": command.state,
            "macs": command.macs,
            "memory_bytes": command.memory_bytes,
            "network_bytes": command.network_bytes,
            "waits": [wait.text for wait in command.waits],
            "signals": command.signals,
        }
        yield {
            "ph": "X",
            "cat": recording.engines[command.queue].engine,
            "name": command.name if command.state == "complete" else f"{command.name} ({command.state})",
            "ts": command.start,
            "dur": command.end - command.start,
            **at(command),
            "args": {key: value for key, value in details.items() if value},
        }

    numbers = count(1)
    for command in recording.commands:
        for text, sender in command.waits:
            if sender is not None:
                # An arrow binds to the slices around its two times, and must not point back in time.
                flow = {"cat": "semaphore", "name": text, "id": next(numbers)}
                yield {"ph": "s", **flow, "ts": min(sender.end - 0.5, command.start + 0.25), **at(sender)}
                yield {"ph": "f", "bp": "e", **flow, "ts": command.start + 0.5, **at(command)}
