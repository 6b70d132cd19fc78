"""A profile as text."""

from ...base.columns import align
from ...driver.energy import describe_energy
from .bottleneck import find_bottleneck
from .dram import dram_summary
from .mesh_map import mesh_map
from .recording import CAUSES, Recording

LISTED_OPERATIONS, LISTED_CHIPS, LISTED_CABLES = 10, 4, 12


def summary(recording: Recording) -> str:
    name, evidence = find_bottleneck(recording)
    parts = ["\n".join([f"Bottleneck: {name}. {evidence}", f"{totals(recording)}.", *troubles(recording)])]
    if recording.total.cycles:
        engines = [
            [chip.prefix + chip.track(queue), *(f"{engine.share(cause):.1%}" for cause in CAUSES)]
            for chip in recording.busiest(LISTED_CHIPS)
            for queue, engine in enumerate(chip.engines)
        ]
        parts.append(align([["engine", *CAUSES], *engines]))
        parts[-1] += _more(len(recording.chips) - LISTED_CHIPS, "chips with less to do")
    if cables := recording.cable_loads():
        listed = ([name, f"{sent:,}", f"{load:.1%}"] for name, sent, load in cables[:LISTED_CABLES])
        parts.append(align([["link", "bytes", "of its time"], *listed]))
        parts[-1] += _more(len(cables) - LISTED_CABLES, "more")
    (busiest,) = recording.busiest(1)
    parts += dram_summary(busiest)
    if recording.energy:
        parts.append(f"Estimated energy: {describe_energy(recording.energy)}.")
    if recording.config.is_cluster:
        parts.append(mesh_map(busiest))
    if lines := recording.inner_lines()[:LISTED_OPERATIONS]:
        listed = ([_printable(line), f"{commands:,}", f"{cycles:,}"] for line, commands, cycles in lines)
        parts.append(align([["line", "commands", "cycles"], *listed]))
    headings, *rows = operation_table(recording)
    if rows:
        listed = ([_printable(op), *cells] for op, *cells in rows[:LISTED_OPERATIONS])
        parts.append(align([headings, *listed]))
    parts[-1] += _more(len(rows) - LISTED_OPERATIONS, "more")
    return "\n".join(map(_printable, "\n\n".join(parts).split("\n")))


def _more(count: int, what: str) -> str:
    return f"\nand {count:,} {what}, in the report" if count > 0 else ""


def _printable(text: str) -> str:
    """A name from the user's script may hold anything, and must not steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def totals(recording: Recording) -> str:
    total, cycles = recording.total, "estimated cycles" if recording.estimated else "cycles"
    cycles += f" on {len(recording.chips):,} chips" if recording.chips else ""
    return (
        f"{total.cycles:,} {cycles}, {recording.issued:,} commands, {total.macs:,} MACs, "
        f"{total.memory_bytes:,} bytes of memory traffic.\n"
        f"Of those bytes, {total.compulsory_bytes:,} are compulsory and {total.excess_bytes:,} are excess"
    )


def troubles(recording: Recording) -> list[str]:
    lines = [] if recording.error is None else [f"The block ended with {recording.error}"]
    if lost := recording.issued - sum(command.state == "complete" for command in recording.commands):
        lines.append(f"{lost:,} of the {recording.issued:,} commands did not complete.")
    return lines


def operation_table(recording: Recording) -> list[list[str]]:
    rows = [["op", "calls", "cycles", "MACs", "bytes", "compulsory", "excess", "of roofline"]]
    for work in recording.operations():
        traffic = work.memory_bytes, work.compulsory_bytes, work.excess_bytes
        counts = (f"{count:,}" for count in (work.calls, work.cycles, work.useful_macs, *traffic))
        share = work.share_of_roofline(recording.config, len(recording.chips) or 1)
        rows.append([work.name, *counts, f"{share:.1%}"])
    return rows
