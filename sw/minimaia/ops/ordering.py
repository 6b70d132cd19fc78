"""Sorting, selecting and running sums."""

import operator

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import I32

from ..graph.scan import scan_rows
from ..graph.sorting import LONGEST_ROW, sort_rows
from ..runtime import Tensor, decoded, empty, viewed
from .checks import check_tensors, is_whole, parse_axis, result_format
from .layout import finished, unblocked


def cumsum(x: Tensor, axis: int = -1, *, format: str | None = None) -> Tensor:
    """Running sums in FP32, or in int32, which wraps."""
    check_tensors("cumsum", [x])
    axis, stored = parse_axis("cumsum", axis, x.shape), result_format("cumsum", format, [x])
    result = empty(x.runtime, x.shape, I32 if x.view.format is I32 else unblocked(stored))
    out, rows = (viewed(own, own.view.swap(axis, -1)) for own in (result, decoded("cumsum", x)))
    scan_rows("cumsum", out, rows, operator.add)
    return finished("cumsum", result, stored)


def sort(x: Tensor, descending: bool = False, *, format: str | None = None) -> tuple[Tensor, Tensor]:
    """The values along the last axis in order, and their indices. Equal ones keep their order."""
    check_tensors("sort", [x])
    return _first("sort", x, x.shape[parse_axis("sort", -1, x.shape)], bool(descending), format)


def topk(x: Tensor, k: int, *, format: str | None = None) -> tuple[Tensor, Tensor]:
    """The first k of a descending `sort`."""
    check_tensors("topk", [x])
    count = x.shape[parse_axis("topk", -1, x.shape)]
    if not is_whole(k) or not 0 <= k <= count:
        raise ShapeError(f"the k of topk must be a whole number from 0 to the rows' {count}, not {k!r}")
    return _first("topk", x, operator.index(k), True, format)


def _first(name: str, x: Tensor, k: int, descending: bool, format: str | None) -> tuple[Tensor, Tensor]:
    if x.shape[-1] > LONGEST_ROW:
        raise ShapeError(f"{name} takes rows of at most {LONGEST_ROW:,} elements, not {x.shape[-1]:,}")
    stored = result_format(name, format, [x])
    written = I32 if x.view.format is I32 else stored
    values, indices = (empty(x.runtime, (*x.shape[:-1], k), own) for own in (written, I32))
    sort_rows(name, values, indices, x, descending=descending)
    return finished(name, values, stored), indices
