"""The kernels that the chips of a pod share between them. K is never split, so the bits are one chip's.

Each rule takes a kernel's arguments, and returns whether it has queued the work.
"""

from collections.abc import Callable
from itertools import product, zip_longest
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from minimaia_hw.spec.commands import MAX_BLOCK
from minimaia_hw.spec.formats import F32, I32
from minimaia_hw.spec.network import MOST_PAYLOAD, WIRE_OVERHEAD

from .. import vector
from ..base.cutting import ceil_div, cuts
from ..base.reshaping import merge_axes
from ..base.roofline import attention_macs, roofline_cycles
from ..base.view import View
from ..encoding.functions import kernel_for
from ..kernels.attention.flash import attend
from ..kernels.maps.copies import convert, gather
from ..kernels.maps.elementwise import map_elements
from ..kernels.operands import distinct
from ..kernels.product.gemm import fold_batch, gemm
from ..runtime import Tensor, copied, empty, temporary, viewed
from ..vector import Expr, Kernel
from .storage import Scattered, storage_of

if TYPE_CHECKING:
    from .runtime import PodRuntime

_SKINNY_ROWS = 16
"""Up to so many rows, a product waits for its weights, and the hub loads them ahead."""
_PREFETCH_SHARE = 3
"""It loads at most one part in this many of the ring at once."""
_COLUMN_STEP = 32
"""Whole MX blocks of any format."""
_BLOCK_MACS = 1 << 23
"""The fewest in a block of rows that is gathered by itself. Each block pays for a product's start and end."""
_GATHER_CYCLES = 2500
"""About what a gather takes beside its bytes."""
_HEAD_CYCLES = 600
"""About what attention takes for each head of keys, beside its roofline."""


def product_by_columns(
    pod: "PodRuntime",
    name: str,
    out: Tensor,
    x: Tensor,
    w: Tensor,
    epilogue: Kernel | None,
    *rest: Tensor,
    macs: int | None = None,
    follows: bool = False,
) -> bool:
    """Each chip computes the columns for its rows of w, in blocks that are gathered while the next runs."""
    if not out.view.size or (columns := _rows_held(w)) is None:
        return False
    if any(own.start % out.view.format.block for own in columns if own):
        # DMA quantises FP32 either way.
        pod.run(name, gemm, sums := temporary(pod, out.shape, F32), x, w, epilogue, *rest, follows=follows)
        pod.run(name, convert, out, sums)
        return True
    # An operand of the epilogue may stay scattered, if each chip needs only its own share.
    rest = tuple(
        y
        if _is_scattered_as(pod, y, columns)
        else pod.whole(copied(name, y, F32) if y.view.format.has_blocks else y)
        for y in rest
    )
    x = pod.whole(x)
    folded = fold_batch(out.view, x.view, w.view, [y.view for y in rest])
    out, x, w, *others = map(viewed, (out, x, w, *rest), (*folded[:3], *folded[3]))
    w = w[(0,) * (len(w.shape) - 2)]

    (height, _), depth, width = out.shape[-2:], w.shape[1], max(map(len, columns))
    prefetches = prod(out.shape[:-1]) <= _SKINNY_ROWS and w.view.has_dense_rows and not w.view.format.sparsity
    most = pod.network.hubs[0].ring.size // _PREFETCH_SHARE // max(1, w.view.format.row_bytes(depth))
    prefetches &= most >= _COLUMN_STEP
    count = ceil_div(width, most // _COLUMN_STEP * _COLUMN_STEP) if prefetches else 1
    strips = zip_longest(*(cuts(own, count, _COLUMN_STEP) for own in columns))
    tall = MAX_BLOCK * ceil_div(_BLOCK_MACS, MAX_BLOCK * width * max(1, depth))
    bands = cuts(range(height), max(1, height // tall), MAX_BLOCK)
    pieces: list[dict[int, View]] = []
    for rows, strip in product(bands, strips):
        places = {chip: (..., _sliced(rows), _sliced(own)) for chip, own in enumerate(strip) if own}
        weights = {chip: pod.local(chip, w[place[-1]]) for chip, place in places.items()}
        weights = _prefetched(pod, name, weights) if prefetches else weights
        calls = {
            chip: (
                *pod.local(chip, (out[place], x[..., _sliced(rows), :])),
                weights[chip],
                epilogue,
                *pod.local(chip, tuple(y[place] for y in others)),
            )
            for chip, place in places.items()
        }
        pod.run_on(name, gemm, calls, follows=follows or bool(pieces))
        pieces.append({chip: out[place].view for chip, place in places.items()})
    pod.scattered[storage_of(out)] = Scattered(out.view, columns, pieces)
    return True


def attention_by_heads(
    pod: "PodRuntime", name: str, out: Tensor, *operands: Any, macs: int | None = None, follows: bool = False
) -> bool:
    """Each chip takes some heads of keys with their queries, if that saves more than the gather costs."""
    q, k, v, mask, causal, scale = operands
    group = q.shape[1] // k.shape[1]
    heads = cuts(range(q.shape[1]), pod.chips, group if k.shape[1] > 1 else 1)
    share, work = len(heads[0]) / max(1, q.shape[1]), attention_macs(q.shape, v.shape, causal=causal)
    alone = roofline_cycles(pod.config, work, k.nbytes + v.nbytes) + _HEAD_CYCLES * prod(k.shape[:2])
    gathering = _GATHER_CYCLES + share * out.nbytes * (1 + WIRE_OVERHEAD / MOST_PAYLOAD)
    if not out.view.size or alone * (1 - share) <= gathering:
        return False
    q, k, v, mask = pod.whole((q, k, v, mask))
    mask = None if mask is None else viewed(mask, mask.view.broadcast((*q.shape[:3], k.shape[2])))
    piece = {}
    for chip, own in enumerate(heads):
        if own:
            mine, keys = (
                (slice(None), _sliced(own)),
                (slice(None), slice(own.start // group, ceil_div(own.stop, group))),
            )
            piece[chip] = pod.local(
                chip,
                (out[mine], q[mine], k[keys], v[keys], None if mask is None else mask[mine], causal, scale),
            )
    pod.run_on(name, attend, piece, follows=follows)
    views = {chip: out[:, _sliced(heads[chip])].view for chip in piece}
    pod.scattered[storage_of(out)] = Scattered(out.view, (), [views])
    return True


def lookup_by_owners(pod: "PodRuntime", name: str, out: Tensor, table: Tensor, ids: Tensor, **_: Any) -> bool:
    """Each chip looks every id up in its own rows. All get all of those, and keep the ones of the owners."""
    if not out.view.size or (rows := _rows_held(table)) is None:
        return False
    count, format = ids.shape[1], table.view.format.dense
    found, slots = temporary(pod, (pod.chips * count, table.shape[1]), format), empty(pod, ids.shape, I32)
    pod.upload(slots.storage, np.arange(count, dtype=np.int32).tobytes())
    ids, places, own_ids = pod.whole(ids), *(temporary(pod, ids.shape, I32) for _ in range(2))
    pod.run(name, map_elements, (places,), _outside(found.shape[0]), ids)
    piece = {}
    for chip, own in enumerate(rows):
        if own:
            mine = found[chip * count : (chip + 1) * count]
            pod.run_on(name, map_elements, {chip: pod.local(chip, ((own_ids,), _within(own), ids))})
            pod.run_on(name, gather, {chip: pod.local(chip, (mine, table[_sliced(own)], own_ids))})
            earlier, places, piece[chip] = places, temporary(pod, ids.shape, I32), mine.view
            pod.run(name, map_elements, (places,), _owned(own, chip * count), ids, slots, earlier)
    pod.scattered[storage_of(found)] = Scattered(found.view, (), [piece])
    pod.run(name, gather, out, found, places)
    return True


def _outside(rows: int) -> Kernel:
    """For an id that no chip owns: an index that faults, and is the id itself if that can be."""
    return kernel_for(lambda ids: vector.where((ids >= 0) & (ids < rows), rows, ids), [I32])


def _owned(rows: range, first: int) -> Kernel:
    def places(ids: Expr, slots: Expr, earlier: Expr) -> Expr:
        return vector.where((ids >= rows.start) & (ids < rows.stop), slots + first, earlier)

    return kernel_for(places, [I32] * 3)


def _within(rows: range) -> Kernel:
    return kernel_for(
        lambda ids: vector.where((ids >= rows.start) & (ids < rows.stop), ids - rows.start, 0), [I32]
    )


def _rows_held(matrix: Tensor) -> list[range] | None:
    """The rows that each chip holds, if it is one matrix of which each row lies on one chip."""
    storage, view = storage_of(matrix), matrix.view
    if storage.layout is None or not view.size or any(size > 1 for size in distinct(view).shape[:-2]):
        return None
    view = view.pick((0,) * (len(view.shape) - 2))
    (count, width), pitch, offset = view.shape, view.strides[0], view.address - storage.address
    if pitch <= 0:
        return None
    edges = [
        [min(count, max(0, ceil_div(x - offset, pitch))) for x in (own.start, own.stop)]
        for own in storage.bounds
    ]
    rows = [range(*pair) for pair in edges]
    is_held = all(
        storage.holds(chip, view.block(x.start, len(x), 0, width)) for chip, x in enumerate(rows) if x
    )
    return rows if is_held and sum(map(len, rows)) == count else None


def _prefetched(pod: "PodRuntime", name: str, weights: dict[int, Tensor]) -> dict[int, Tensor]:
    """Copies in each chip's ring. Its hub has nothing else to wait for, and so loads them far ahead."""
    copies = {}
    for chip, w in weights.items():
        hub = pod.network.hubs[chip]
        with pod.network.transfer(f"weights of {name}", {chip: ([w.storage], [])}):
            part = hub.ring.take(w.nbytes).part(0, w.nbytes)
            view = part.view(w.shape, w.view.format)
            hub.load(part, view, w.view)
        copies[chip] = Tensor(hub.runtime, hub.ring.storage, view)
    return copies


def _is_scattered_as(pod: "PodRuntime", x: Tensor, columns: list[range]) -> bool:
    scattered = pod.scattered.get(storage_of(x))
    if scattered is None or scattered.columns != columns or x.view.format.has_blocks:
        return False
    return _canonical(scattered.view) == _canonical(x.view)


def _canonical(view: View) -> tuple[Any, ...]:
    return view.address, view.shape[-1], view.strides[-1], merge_axes(view.shape[:-1], [view.strides[:-1]])


def _sliced(span: range) -> slice:
    return slice(span.start, span.stop)


RULES: dict[Callable[..., Any], Callable[..., bool]] = {
    gemm: product_by_columns,
    attend: attention_by_heads,
    gather: lookup_by_owners,
}
