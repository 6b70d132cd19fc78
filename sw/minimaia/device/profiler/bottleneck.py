"""What limited a run, in plain words."""

from typing import NamedTuple

from .dram import dram_load, dram_loss
from .recording import Recording

SATURATED = 0.7
"""The share of the cycles from which a resource counts as the limit."""

_UNITS = {"dma_in": "inward DMA", "dma_out": "outward DMA", "tensor": "tensor unit", "vector": "vector unit"}


class Bottleneck(NamedTuple):
    name: str
    evidence: str


def find_bottleneck(recording: Recording) -> Bottleneck:
    """Of a pod: its network, or else what limited its busiest chip."""
    if not recording.total.cycles:
        return Bottleneck("none", "No work ran.")
    (chip,) = recording.busiest(1)
    return _of_network(recording, chip) or _of_chip(chip)


def _of_network(recording: Recording, busiest: Recording) -> Bottleneck | None:
    carried = ""
    for name, _, load in recording.cable_loads()[:1]:
        carried = f" The busiest link, from {name}, carried a byte in {load:.1%} of the cycles."
        if load >= max(SATURATED, _working(recording), busiest.memory_load):
            advice = "Send narrower formats, or overlap transfers with more work."
            return Bottleneck("network", f"{carried.lstrip()} {advice}")
    # A send lasts until it is acknowledged, so its queue also shows the time lost to latency and to drops.
    sending = {
        chip.prefix: engine.occupied
        for chip in recording.chips or [recording]
        for engine in chip.engines
        if engine.engine == "network"
    }
    if max(sending.values(), default=0) >= SATURATED > busiest.highest_load():
        name = max(sending, key=sending.__getitem__)
        share = f"{sending[name]:.1%} of the cycles"
        return Bottleneck("network", f"{name.capitalize()}had sends under way in {share}.{carried}")
    return None


def _of_chip(recording: Recording) -> Bottleneck:
    config, total, port = recording.config, recording.total, recording.memory_load
    used = f"{port:.1%} of memory's {config.memory_bytes_per_cycle} bytes a cycle"

    # A DMA channel that waits for a saturated memory is only a symptom, so memory competes with busy cycles.
    load = max(port, dram_load(recording))
    if load >= SATURATED and load >= max(engine.share("busy", "bank") for engine in recording.engines):
        advice = "Move fewer bytes: use narrower formats, or reuse what is in SRAM."
        who = recording.prefix.capitalize() or "The run "
        return Bottleneck("memory bandwidth", f"{who}used {used}.{dram_loss(recording)} {advice}")

    link = max(recording.links, key=recording.load, default=None)
    if link and recording.load(link) >= max(SATURATED, _working(recording)):
        one, other = (recording.prefix + config.node_name(node) for node in link)
        share = f"{recording.load(link):.1%} of the cycles"
        advice = "Send narrower formats, or multicast what several tiles need."
        return Bottleneck(
            "NoC",
            f"The link from {one} to {other} carried a word in {share}. {advice}",
        )

    engine = max((x for x in recording.engines if x.engine != "network"), key=lambda x: x.occupied)
    unit = f"The {_UNITS[engine.engine]}" + (
        f" of {recording.prefix}{config.node_name(engine.tile)}" if config.has_mesh else ""
    )
    if engine.occupied < SATURATED:
        return Bottleneck(
            "engines waiting for each other",
            f"{unit} had the most to do, and that took only {engine.occupied:.1%} of the cycles. "
            "Overlap the engines with more buffers, or give them more work at a time.",
        )
    if engine.memory > max(engine.busy, engine.bank):
        return Bottleneck(
            "memory latency",
            f"{unit} waited for data or commands in {engine.share('memory'):.1%} of the cycles, yet the run "
            f"used only {used}. Use fewer, larger commands with longer rows.",
        )
    if engine.bank > engine.busy:
        return Bottleneck(
            "SRAM bank conflicts",
            f"{unit} lost {engine.share('bank'):.1%} of the cycles to them. Change strides, or add banks.",
        )
    evidence = f"{unit} was busy in {engine.share('busy'):.1%} of the cycles"
    if engine.engine == "tensor":
        evidence += f", and did {total.share_of_peak(config):.1%} of its peak MACs"
    return Bottleneck(_UNITS[engine.engine], f"{evidence}.")


def _working(recording: Recording) -> float:
    return max(x.share("busy", "bank") for x in recording.engines if x.engine in ("tensor", "vector"))
