"""The benchmarks' JSON as rows of text, for the terminal and the manual alike."""

from collections.abc import Sequence

from . import baselines
from .runner import Record

NETWORK_NOTE = (
    "Bandwidths are in bytes a cycle. A bound is the most that a chip can take in: the frame format's\n"
    "ceiling on each cabled port in use, but for net-quad a whole byte on each."
)
_MEASURES = {
    "peak": ("{:.2%} of peak", "{:.0%}"),
    "roofline": ("{:.1%} of roofline", "{:.0%}"),
    "padded_roofline": ("{:.1%} of padded roofline", "{:.0%}"),
    "elements_per_cycle": ("{:.2f} elements a cycle", "{:.3g}"),
    "library": ("{:.1%} of the library", "{:.0%}"),
    "one_tile": ("{:.2f}x one tile", "{:.3g}x"),
}


def job_table(records: Sequence[Record]) -> list[list[str]]:
    """Headings, then a row for each job. Columns with nothing in them are left out."""
    return _table([_job_cells(record) for record in records])


def network_table(records: Sequence[Record]) -> list[list[str]]:
    return _table([_network_cells(record) for record in records])


def nvdla_line(mean: Record) -> str:
    target = "" if mean["target"] is None else f" (target {mean['target']}x{_missed(mean)})"
    return f"NVDLA takes {mean['speedup']:.2f}x our cycles, as a geometric mean{target}."


def cluster_line(mean: Record) -> str:
    target = f"target {mean['target']:.0%}{_missed(mean)}"
    return (
        f"The random shapes reach {mean['score']:.1%} of the padded roofline, as a geometric mean ({target})."
    )


def estimate_line(errors: Record) -> str:
    return (
        f"The estimate is off by {errors['mean']:.1%} on average and {errors['worst']:.1%} at worst "
        f"(targets {errors['mean_target']:.0%} and {errors['worst_target']:.0%}{_missed(errors)}), "
        f"and is {errors['speedup']:.0f}x as fast as the RTL."
    )


def simulator_table(records: Sequence[Record]) -> list[list[str]]:
    rows = [["benchmark", "measures", "result", "target", "from"]]
    for record in records:
        style, target = record["style"], ""
        if record["target"] is not None:
            side = "at most" if record["lower_is_better"] else "at least"
            target = f"{side} {style.format(record['target'])}{_missed(record)}"
        value = _text(style, record["value"]) or "skipped"
        rows.append([record["name"], record["title"], value, target, record["detail"]])
    return rows


def _table(rows: Sequence[dict[str, str]]) -> list[list[str]]:
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    return [headings, *([row[heading] for heading in headings] for row in rows)]


def _network_cells(record: Record) -> dict[str, str]:
    reaches, target = "{:.1%} of " + _text("{:.3g}", record["bound"]), "{:.0%}"
    if record["overlap"]:
        reaches, target = f"{{:+.1%}} on a GEMM {1 / record['overlap']:.2f}x as long", "{:+.0%}"
    return {
        "job": record["name"],
        "chips": str(record["chips"]),
        "bytes": f"{record['bytes']:,}",
        "cycles": _text("{:,}", record["cycles"]),
        "algbw": _text("{:.3f}", record["algbw"]),
        "busbw": _text("{:.3f}", record["busbw"]),
        "resent": _text("{:,}", record["resent"] or None),
        "reaches": _text(reaches, record["score"]),
        "target": _text(target, record["cycles"] and record["target"]) + _missed(record),
        "check": "ok" if record["ok"] else "FAIL: differs from numpy",
    }


def _job_cells(record: Record) -> dict[str, str]:
    score, target = _MEASURES[record["measure"]]
    peers, cycles = record["baselines"], record["cycles"]
    return {
        "job": record["name"],
        "cycles": _text("{:,}", cycles),
        "reaches": _text(score, record["score"]),
        "target": _text(target, record["target"]) + _missed(record),
        "reads": f"{record['bytes_read'] / record['input_bytes']:.2f}x" * (record.get("group") == "general"),
        **{title: _text("{:,}", peers.get(key)) for key, title in baselines.NAMES.items()},
        "NVDLA/ours": f"{peers['nvdla'] / cycles:.2f}x" if cycles and "nvdla" in peers else "",
        "estimate": f"{record['estimated_cycles'] / cycles - 1:+.1%}" if "estimated_cycles" in record else "",
        "cycles/s": _text("{:,.0f}", record["cycles_per_second"] and round(record["cycles_per_second"], -2)),
        "check": _verdict(record),
    }


def _verdict(record: Record) -> str:
    if record["ok"]:
        return "ok"
    return "FAIL: differs from the model" if record["equals_model"] is False else "FAIL: too far from float64"


def _text(style: str, value: float | None) -> str:
    return "" if value is None else style.format(value)


def _missed(record: Record) -> str:
    return " MISSED" if record["met"] is False else ""
