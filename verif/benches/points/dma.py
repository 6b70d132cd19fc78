"""What a DMA channel must have done, counted as each command's result is found right."""

import numpy as np

from minimaia_hw.spec.commands import DmaMode
from minimaia_hw.spec.formats import BY_CODE
from minimaia_hw.spec.registers import Fault
from verif.benches.kit import pieces
from verif.benches.kit.coverage import Point

_SIDES, _SIZES = ["memory", "sram"], ["less", "equal", "more"]

SHAPES = Point("Each mode moves nothing, and steps in each outer dimension", DmaMode, ["empty", 0, 1, 2])
OFFSETS = Point(
    "Copies and fills have rows at every offset in a word, on each side",
    [DmaMode.COPY, DmaMode.FILL],
    _SIDES,
    pieces.offsets,
)
STRIDES = Point(
    "A stride is negative, zero and the length of a row, on each side", _SIDES, ["negative", "zero", "row"]
)
SQUARES = Point(
    "A transpose of each element size has fewer rows and columns than a square, as many and more",
    [2, 4],
    _SIZES,
    _SIZES,
)
OVERLAP = Point("A command ends with the next one already taken")
STALLS = Point("The source, the destination and the indices stall", ["source", "destination", "indices"])
FAULTS = Point("An index is out of range", [Fault.BAD_INDEX])


def ended(unit, body):
    word, counts = unit.config.word_bytes, [dim.count for dim in body.dims]
    OVERLAP.hit(when=unit.in_flight > 1)
    source, indices = unit.reads
    STALLS.hit_if(
        source=source.requests.waits, indices=indices.requests.waits, destination=unit.writes.requests.waits
    )
    if not (body.length and all(counts)):
        SHAPES.hit(body.mode, "empty")
        return
    SHAPES.hit_each(body.mode, np.flatnonzero(np.array(counts) > 1))
    for side, bits in zip(_SIDES, (32, 21), strict=True):
        stride, format = getattr(body.dims[0], f"{side}_stride"), BY_CODE[getattr(body, f"{side}_format")]
        OFFSETS.hit_each(
            body.mode, side, (getattr(body, f"{side}_address") + stride * np.arange(counts[0])) % word
        )
        kind = {0: "zero", format.row_bytes(body.length): "row"}.get(stride)
        STRIDES.hit(side, "negative" if stride >> bits - 1 else kind, when=counts[0] > 1)
    if body.mode == DmaMode.TRANSPOSE:
        size = BY_CODE[body.sram_format].block_bytes
        SQUARES.hit(size, *(_SIZES[1 + np.sign(count * size - word)] for count in (counts[0], body.length)))
