"""Write docs/performance.md from what `make bench` measured: `python -m verif.benchmarks.page JSON`."""

import json
import sys
from pathlib import Path
from string import Template

from minimaia.base.files import replacing
from minimaia.cli.bench import JSON_VERSION
from minimaia.tools.bench import jobs, tables
from verif.docs.reference import table

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
TEMPLATE = Path(__file__).with_name("performance.md.in")


def render(result):
    """`result` is from `minimaia bench all`."""
    if result.get("version") != JSON_VERSION:
        raise ValueError(f"this script reads only version {JSON_VERSION} of the benchmarks' JSON")
    if not result["ok"]:
        raise ValueError("a result was wrong, so its cycles mean nothing")
    groups = jobs.groups(result["seed"])
    measured = {record["name"]: record for record in result["jobs"]}
    missing = [job for members in groups.values() for job in members if job.name not in measured]
    if missing or "triton" not in groups or (result["config"], result["backend"]) != ("tile", "rtl"):
        raise ValueError("the page needs all of `minimaia bench all`, for `tile` on the RTL")

    def markdown(rows):
        return table([heading[0].upper() + heading[1:] for heading in rows[0]], rows[1:])

    # The last column says only that each result is right.
    sections = {
        group: markdown([row[:-1] for row in tables.job_table([measured[job.name] for job in members])])
        for group, members in groups.items()
    }
    return Template(TEMPLATE.read_text()).substitute(
        **sections,
        **result["host"],
        seed=result["seed"],
        mean=tables.nvdla_line(result["nvdla"]),
        cluster=tables.cluster_line(result["cluster"]),
        simulator=markdown(tables.simulator_table(result["simulator"])),
    )


if __name__ == "__main__":
    try:
        text = render(json.loads(Path(sys.argv[1]).read_text()))
    except (OSError, ValueError) as error:
        sys.exit(f"cannot write {PAGE.name}: {error}")
    with replacing(PAGE) as file:
        file.write(text.encode())
