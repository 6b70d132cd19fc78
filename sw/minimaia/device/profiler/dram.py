"""What a profile says of a DRAM."""

from typing import Any

from minimaia_hw.spec.dram import DRAM_CAUSES

from ...base.columns import align
from .recording import Recording


def dram_shares(recording: Recording) -> dict[str, float]:
    """The share of the channels' cycles that went to each cause. Empty with no DRAM, or no cycles."""
    if recording.dram is None:
        return {}
    cycles = {cause.replace("_", " "): getattr(recording.dram, cause) for cause in DRAM_CAUSES}
    total = sum(cycles.values())
    return {cause: count / total for cause, count in cycles.items()} if total else {}


def dram_load(recording: Recording) -> float:
    """The share of its cycles in which the DRAM had work."""
    return 1 - dram_shares(recording).get("idle", 1)


def dram_loss(recording: Recording) -> str:
    """A sentence, with a space before it, on what kept the DRAM from moving data the most."""
    lost = {cause: share for cause, share in dram_shares(recording).items() if cause not in ("data", "idle")}
    if not lost:
        return ""
    cause = max(lost, key=lost.__getitem__)
    return f" The DRAM had work in {dram_load(recording):.1%} of its cycles, and lost most to {cause}."


def dram_report(recording: Recording) -> dict[str, Any] | None:
    counts, shares = recording.dram, dram_shares(recording)
    if counts is None or not shares:
        return None
    totals = (
        f"{counts.row_hits / max(counts.accesses, 1):.1%} of {counts.accesses:,} accesses were row hits. "
        f"{counts.bytes:,} bytes, {counts.activations:,} activations, {counts.refreshes:,} refreshes."
    )
    return {"shares": shares, "totals": totals}


def dram_summary(recording: Recording) -> list[str]:
    """One paragraph, or none."""
    if not (report := dram_report(recording)):
        return []
    cells = (f"{share:.1%}" for share in report["shares"].values())
    table = align([[f"{recording.prefix}memory", *report["shares"]], [recording.config.memory_model, *cells]])
    return [f"{table}\n{report['totals']}"]
