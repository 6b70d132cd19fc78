"""Gives a recording's allocations new, compact addresses, and links its blocks again for those."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from minimaia_sim.golden import ModelBackend

from ...base.allocator import Allocator
from ...base.view import View
from ...driver.driver import Driver
from ...scheduler import Linker
from ...scheduler.linker import first_free_semaphore
from .file import Compiled, Identity, Phase
from .recording import Explicit, Recording, Region
from .relocation import moved

PHASE_COMMANDS = 8192
"""A phase ends with the block that takes it past this, so no threshold is near where 16 bits wrap."""

Named = Mapping[str, tuple[Region, View]]


def build(recording: Recording, inputs: Named, outputs: Named) -> Compiled:
    given, kept = ({region for region, _ in named.values()} for named in (inputs, outputs))
    places: dict[Region, int] = {}
    constants: dict[bytes, int] = {}
    end = 0
    for region in recording.regions:
        if region.contents is not None and not region.is_written and region not in given:
            places[region] = constants.setdefault(region.contents, end)
            end = max(end, places[region] + region.size)

    covered = {region for region, view in inputs.values() if view.nbytes == region.used}
    variables = [region for region in recording.regions if region not in places]
    initial = {x: _without(inputs, x) for x in variables if x.contents is not None and x not in covered}
    lives = {
        x: (-1 if x in initial or x in given else x.first, len(recording.steps) if x in kept else x.last)
        for x in variables
    }
    places |= {region: end + offset for region, offset in _pack(lives)}

    def placed(named: Named) -> dict[str, View]:
        return {
            name: view.at(places[region] + (view.address - region.address if view.size else 0))
            for name, (region, view) in named.items()
        }

    return Compiled(
        Identity.of(recording.config),
        sum(1 << tile for tile in recording.tiles),
        max((address + region.size for region, address in places.items()), default=0),
        placed(inputs),
        placed(outputs),
        list(_link(recording, places)),
        [(places[region], contents) for region, contents in initial.items()],
        b"".join(constants),
    )


def _without(inputs: Named, region: Region) -> bytes:
    """Its contents, with zeros in place of the examples of any inputs."""
    raw: Any = bytearray(region.contents or b"")
    for view in (view for own, view in inputs.values() if own is region and view.size):
        view.blocks(raw, region.address)[...] = 0
    return bytes(raw)


def _pack(lives: Mapping[Region, tuple[int, int]]) -> Iterator[tuple[Region, int]]:
    """Offsets at which no two regions meet, from the first step of each to its last."""
    events: defaultdict[tuple[int, bool], list[Region]] = defaultdict(list)
    for region, (first, last) in lives.items():
        events[first, False].append(region)
        events[last, True].append(region)
    space = Allocator(sum(region.size for region in lives))
    offsets: dict[Region, int] = {}
    for (_, ends), regions in sorted(events.items()):
        for region in regions:
            if ends:
                space.free(offsets[region], region.size)
            else:
                offset = space.allocate(region.size)
                assert offset is not None
                offsets[region] = offset
                yield region, offset


def _link(recording: Recording, places: Mapping[Region, int]) -> Iterator[Phase]:
    """Nothing runs on this driver. Its linker counts on no wait of the host's but the end of a phase."""
    config = replace(recording.config, memory_mib=1)
    driver = Driver(ModelBackend(config), config)
    linker, queues = Linker(driver, recording.tiles, paced=False), driver.queues
    nodes = [*recording.tiles, *range(config.tiles, config.nodes)]
    counts = [(node, number, 0) for node in nodes for number in range(first_free_semaphore(config))]

    def finish() -> Phase:
        phase = Phase(counts, [list(queue.entries.values()) for queue in queues])
        for queue in queues:
            queue.start()
        linker.restart()
        return phase

    def distance(region: Region | None) -> int:
        return places[region] - region.address if region else 0

    for step in recording.steps:
        issued = sum(queue.issued for queue in queues)
        if issued >= (1 if isinstance(step, Explicit) else PHASE_COMMANDS):
            yield finish()
        if isinstance(step, Explicit):
            commands = [step.commands.get(index, ()) for index in range(len(queues))]
            yield Phase(
                step.semaphores,
                [[x._replace(command=moved(x.command, distance(at))) for x, at in own] for own in commands],
            )
        else:
            addresses = [x + distance(at) for x, at in zip(step.addresses, step.regions, strict=True)]
            linker.submit(step.block, addresses, step.source)
    if not recording.steps or not isinstance(recording.steps[-1], Explicit):
        yield finish()
