"""Write docs/performance.md from what `make bench` measured: `python -m verif.benchmarks.page JSON JSON`."""

import json
import statistics
import sys
from pathlib import Path
from string import Template

from minimaia.base.files import replacing
from minimaia.cli.bench import JSON_VERSION
from minimaia.tools.bench import jobs, network, tables
from minimaia.tools.bench.general import RANDOM_PREFIX
from verif.docs.reference import table

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
TEMPLATE = Path(__file__).with_name("performance.md.in")
LEFT_OUT = ("check", "cycles/s", "estimate", "algbw", "resent")
"""Columns of the jobs' tables. Every check has passed, and the next two have sections of their own."""


def minilm_table(jobs):
    wide, narrow = jobs.get("minilm"), jobs.get("minilm_mx9")
    if not (wide and narrow and wide["tile"]["equals_model"] and narrow["equals_model"]):
        raise ValueError("the page needs `minilm` and `minilm_mx9`, with the model's bits")
    share = f"{wide['tile']['share_of_peak']:.1%} of peak"
    rows = [
        ["`tile`, BF16", wide["tile"], f": {share}", f"{wide['target']:.0%}", wide["ok"]],
        ["`mx`, `mx9` weights and activations", narrow, "", f"{narrow['target']:,}", narrow["ok"]],
    ]
    return table(
        ["Device", "Cycles", "Target", "Lowest cosine"],
        [
            [name, f"{own['cycles']:,}{note}", target + " MISSED" * (not ok), f"{own['cosine']:.5f}"]
            for name, own, note, target, ok in rows
        ],
    )


def collectives_table(records):
    """The busbw of each collective, with a column for each size."""
    rows = {}
    for record in records:
        rows.setdefault(record["operation"], []).append(f"{record['busbw']:.2f}")
    headings = ["busbw on a quad", *(f"{size // network.KIB} KiB" for size in network.SIZES)]
    return table(headings, [[f"`{operation}`", *cells] for operation, cells in rows.items()])


def random_line(records):
    """The range of the scores of random shapes, which are too many to list."""
    scores = [record["score"] for record in records]
    missed = sum(record["met"] is False for record in records)
    target = f"target {records[0]['target']:.0%} each" + f", {missed} MISSED" * bool(missed)
    span = f"{min(scores):.1%} to {max(scores):.1%}"
    return f"{len(scores)} shapes reach {span} of the padded roofline ({target})"


def render(result, models):
    """`result` is from `minimaia bench all`, and `models` from `verif.benchmarks.pytorch`."""
    if result.get("version") != JSON_VERSION:
        raise ValueError(f"this script reads only version {JSON_VERSION} of the benchmarks' JSON")
    if not result["ok"]:
        raise ValueError("a result was wrong, so its cycles mean nothing")
    groups = jobs.groups(result["seed"])
    measured = {record["name"]: record for record in result["jobs"]}
    missing = [job for members in groups.values() for job in members if job.name not in measured]
    missing += network.network_jobs()[len(result["network"]) :]
    if missing or "triton" not in groups or (result["config"], result["backend"]) != ("tile", "rtl"):
        raise ValueError("the page needs all of `minimaia bench all`, for `tile` on the RTL")

    def markdown(rows):
        columns = [column for column in zip(*rows, strict=True) if column[0] not in LEFT_OUT]
        headings, *body = zip(*columns, strict=True)
        return table([heading[0].upper() + heading[1:] for heading in headings], body)

    records = {group: [measured[job.name] for job in members] for group, members in groups.items()}
    on_tile = records.pop("random")
    on_cluster = [record for record in records["general"] if record["name"].startswith(RANDOM_PREFIX)]
    reads = [record["bytes_read"] / record["input_bytes"] for record in on_cluster]
    sections = {
        group: markdown(tables.job_table([record for record in members if record not in on_cluster]))
        for group, members in records.items()
        if group != "estimate"
    }
    return Template(TEMPLATE.read_text()).substitute(
        **sections,
        **result["host"],
        minilm=minilm_table(models["jobs"]),
        seed=result["seed"],
        mean=tables.nvdla_line(result["nvdla"]),
        random=random_line(on_tile),
        random_mean=f"{statistics.geometric_mean(record['score'] for record in on_tile):.1%}",
        cluster=random_line(on_cluster),
        cluster_reads=f"{min(reads):.2f}x to {max(reads):.2f}x",
        cluster_mean=tables.cluster_line(result["cluster"]),
        estimate=tables.estimate_line(result["estimate"]),
        network=markdown(tables.network_table([x for x in result["network"] if x["target"]])),
        collectives=collectives_table([x for x in result["network"] if not x["target"]]),
        simulator=markdown(tables.simulator_table(result["simulator"])),
    )


if __name__ == "__main__":
    try:
        if len(sys.argv) != 3:
            raise ValueError("it takes the JSON of `minimaia bench all`, and that of the PyTorch models")
        text = render(*(json.loads(Path(name).read_text()) for name in sys.argv[1:]))
    except (OSError, ValueError) as error:
        sys.exit(f"cannot write {PAGE.name}: {error}")
    with replacing(PAGE) as file:
        file.write(text.encode())
