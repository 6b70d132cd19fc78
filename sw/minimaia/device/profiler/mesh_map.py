"""A cluster's traffic, as a map in text."""

from .recording import Recording

_NODE, _LINK = 9, 22
"""Widths."""


def mesh_map(recording: Recording) -> str:
    config = recording.config
    cols, hub = config.mesh_cols, config.tiles

    def traffic(one: int, other: int) -> str:
        return f"{recording.links[one, other]:,} {recording.load((one, other)):.0%}"

    def between(pairs: list[tuple[int, int]]) -> list[str]:
        down = (f"  v {traffic(upper, lower)}" for upper, lower in pairs)
        up = (f"  ^ {traffic(lower, upper)}" for upper, lower in pairs)
        return ["".join(cell.ljust(_NODE + _LINK) for cell in cells) for cells in (down, up)]

    title = (
        f"Bytes on each link inside {recording.prefix}".rstrip() if recording.prefix else "Bytes on each link"
    )
    lines = [f"{title}, and their share of a word a cycle:", "[hub]", *between([(hub, 0)])]
    for first in range(0, hub, cols):
        row, last = range(first, first + cols - 1), first + cols - 1
        east = (f"[tile {n}]".ljust(_NODE) + f"{traffic(n, n + 1)} >".center(_LINK) for n in row)
        lines.append("".join(east) + f"[tile {last}]")
        if row:
            lines.append("".join(" " * _NODE + f"< {traffic(n + 1, n)}".center(_LINK) for n in row))
        if last + 1 < hub:
            lines += between([(n, n + cols) for n in range(first, last + 1)])
    return "\n".join(line.rstrip() for line in lines)
