"""Cuts a copy into parts that fit the ring."""

from collections.abc import Iterator
from itertools import chain, repeat

from minimaia_hw.spec.network import MOST_PAYLOAD

from ...base.cutting import ceil_div
from ...base.reshaping import merge_axes
from ...base.view import View, subscript

MOST_PACKETS = 16
"""Of one command. The NIC holds several, so that all its ports are busy."""
_GROWTH = 4
_FEWEST_PARTS = 11
"""With so many, stages overlap, and memory is used evenly."""

Copy = tuple[View, View]
"""A source and a target of the same shape and format."""


def part_sizes(total: int, most: int) -> Iterator[int]:
    """Bytes, without end. The first and last parts are short, as nothing hides their way through memory."""
    most = min(most, max(2 * MOST_PAYLOAD, total // _FEWEST_PARTS))
    most = most // MOST_PAYLOAD * MOST_PAYLOAD or most
    ramp, size = list[int](), MOST_PAYLOAD
    while size < most and _GROWTH * (sum(ramp) + size) <= total:
        ramp.append(size)
        size *= _GROWTH
    whole, rest = divmod(total - 2 * sum(ramp), most)
    packets, odd = divmod(rest, MOST_PAYLOAD) if ramp else (0, rest)
    sizes = [*ramp, *[most] * whole, packets * MOST_PAYLOAD, *ramp[::-1], 0]
    sizes[-2 if ramp else -1] += odd
    return chain(filter(None, sizes), repeat(most))


class Cutter:
    """It is true while anything is left."""

    def __init__(self, source: View, target: View) -> None:
        self._left = [_merged(source, target)] if source.size else []

    def __bool__(self) -> bool:
        return bool(self._left)

    def take(self, most: int) -> Copy:
        """The next part: of at most so many bytes, or of one block."""
        source, target = self._left.pop()
        format = source.format
        for axis, size in enumerate(source.shape):
            unit = format.block if axis == len(source.shape) - 1 else 1
            units = ceil_div(size, unit)
            if (count := max(1, most // (source.nbytes // units))) < units:
                head, tail = (
                    (*[slice(None)] * axis, x) for x in (slice(count * unit), slice(count * unit, None))
                )
                self._left.append((subscript(source, tail), subscript(target, tail)))
                source, target = subscript(source, head), subscript(target, head)
        return source, target


def _merged(source: View, target: View) -> Copy:
    """With as few axes as can be, and whole blocks."""
    format, views = source.format, (source, target)
    *outer, length = source.shape or (1,)
    shape, strides = merge_axes((*outer, ceil_div(length, format.block)), [x.strides or (0,) for x in views])
    if not shape or (format.has_blocks and any(steps[-1] != format.block_bytes for steps in strides)):
        shape, strides = (*shape, 1), [(*steps, format.block_bytes) for steps in strides]
    shape = (*shape[:-1], shape[-1] * format.block)
    return source.laid_out(shape, strides[0]), target.laid_out(shape, strides[1])
