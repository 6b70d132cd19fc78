"""From runs to rates."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import NormalDist, median

from minimaia_sim.rtl import Site

from ..experiments import Row
from .outcomes import OUTCOMES

LARGE = 0.01
"""A silent error is large above this share of the result's RMS."""
ALL = "all"
FAILURES = ("detected", "hang", "silent", "large")
_Z = NormalDist().inv_cdf(0.975)


def wilson(count: int, trials: int) -> tuple[float, float]:
    """The 95% score interval of a rate. Unlike the normal one, it says something of a count of 0."""
    if not trials:
        return 0.0, 1.0
    centre, scale = count + _Z**2 / 2, trials + _Z**2
    spread = _Z * math.sqrt(count * (trials - count) / trials + _Z**2 / 4)
    return (centre - spread) / scale if count else 0.0, (centre + spread) / scale if count < trials else 1.0


def rates(sites: Sequence[Site], runs: Sequence[Row], raw_fit: float | None) -> list[Row]:
    """A row for each block of each kind and for each whole kind, and last one for everything."""

    def groups(kind: str, block: str) -> set[tuple[str, str]]:
        return {(kind, block), (kind, ALL), (ALL, ALL)}

    bits: Counter[tuple[str, str]] = Counter()
    for site in sites:
        bits.update(dict.fromkeys(groups(site.kind, site.block), site.bits))
    members = defaultdict(list)
    for run in runs:
        for group in groups(run["kind"], run["block"]):
            members[group].append(run)
    if len({site.kind for site in sites}) == 1:
        del bits[ALL, ALL]
    order = sorted(bits, key=lambda group: [(name == ALL, name) for name in group])
    return [
        {"kind": kind, "block": block, **_rates(bits[kind, block], members[kind, block], raw_fit)}
        for kind, block in order
    ]


def _rates(bits: int, runs: Sequence[Row], raw_fit: float | None) -> Row:
    errors = [run["error"] for run in runs if run["outcome"] == "silent"]
    counts = Counter(run["outcome"] for run in runs)
    counts["large"] = sum(error > LARGE for error in errors)
    row: Row = {
        "bits": bits,
        "injections": len(runs),
        **{name: counts[name] for name in (*OUTCOMES, "large")},
    }
    row |= {
        "median_error": _rounded(median(errors)) if errors else None,
        "max_error": max(errors, default=None),
    }

    def add(column: str, count: int, scale: float) -> None:
        low, high = wilson(count, len(runs))
        row[column] = _rounded(scale * count / len(runs)) if runs else None
        row[f"{column}_low"], row[f"{column}_high"] = _rounded(scale * low), _rounded(scale * high)

    for name in (*OUTCOMES, "large"):
        add(f"{name}_rate", counts[name], 1)
    if raw_fit is not None:
        for name in FAILURES:
            add(f"{name}_fit", counts[name], raw_fit * bits / 1e6)
    return row


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
