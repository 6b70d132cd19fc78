"""What limited a run, in plain words."""

from typing import NamedTuple

from .dram import dram_load, dram_loss
from .recording import EngineCycles, Recording

SATURATED = 0.7
"""The share of the cycles from which a resource counts as the limit."""

_UNITS = {"dma_in": "inward DMA", "dma_out": "outward DMA", "tensor": "tensor unit", "vector": "vector unit"}


class Bottleneck(NamedTuple):
    name: str
    evidence: str


def find_bottleneck(recording: Recording) -> Bottleneck:
    config, total = recording.config, recording.total
    if not total.cycles:
        return Bottleneck("none", "No work ran.")
    port = total.memory_bytes / (total.cycles * config.memory_bytes_per_cycle)
    used = f"{port:.1%} of memory's {config.memory_bytes_per_cycle} bytes a cycle"

    # A DMA channel that waits for a saturated memory is only a symptom, so memory competes with busy cycles.
    load = max(port, dram_load(recording))
    if load >= SATURATED and load >= max(engine.share("busy", "bank") for engine in recording.engines):
        advice = "Move fewer bytes: use narrower formats, or reuse what is in SRAM."
        return Bottleneck("memory bandwidth", f"The run used {used}.{dram_loss(recording)} {advice}")

    link = max(recording.links, key=recording.load, default=None)
    working = max(
        engine.share("busy", "bank") for engine in recording.engines if engine.engine in ("tensor", "vector")
    )
    if link and recording.load(link) >= max(SATURATED, working):
        one, other = map(config.node_name, link)
        share = f"{recording.load(link):.1%} of the cycles"
        advice = "Send narrower formats, or multicast what several tiles need."
        return Bottleneck(
            "NoC",
            f"The link from {one} to {other} carried a word in {share}. {advice}",
        )

    engine = max(recording.engines, key=_occupied)
    unit = f"The {_UNITS[engine.engine]}" + (
        f" of {config.node_name(engine.tile)}" if config.has_mesh else ""
    )
    if _occupied(engine) < SATURATED:
        return Bottleneck(
            "engines waiting for each other",
            f"{unit} had the most to do, and that took only {_occupied(engine):.1%} of the cycles. "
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


def _occupied(engine: EngineCycles) -> float:
    return engine.share("busy", "bank", "memory")
