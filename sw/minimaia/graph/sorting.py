"""Sorting and selecting along rows of any length, as passes of a bitonic network."""

from dataclasses import dataclass

from minimaia_hw.spec.formats import F32, I32, STREAM_FORMATS

from ..base.cutting import ceil_div
from ..base.view import Shape, View
from ..kernels.maps.copies import convert, fill
from ..kernels.maps.elementwise import map_elements
from ..kernels.maps.sorting import LAST, Order, Stage, exchange, leaving, longest_sequence, selection
from ..runtime import Tensor, copied, run_kernel, temporary, viewed
from .steps import Step
from .values import Value

LONGEST_ROW = 1 << 24
Pair = tuple[Tensor, ...]


def sort_rows(name: str, values: Tensor, indices: Tensor, x: Tensor, *, descending: bool) -> None:
    """The first k of each row in order, for results of [..., k]."""
    if not values.view.size:
        return
    if values.view.format not in STREAM_FORMATS:
        sort_rows(name, wide := temporary(x.runtime, values.shape, F32), indices, x, descending=descending)
        run_kernel(name, convert, values, wide)
        return
    x = x if x.view.format in STREAM_FORMATS else copied(name, x, F32, is_temporary=True)
    network = _Network(name, x, Order(x.view.format is not I32, descending))
    sources: Pair = (x,)
    kept, most = _power_of_two(values.shape[-1]), network.most
    while (count := sources[0].shape[-1]) > most >= 2 * kept:
        sources = network.in_blocks(sources, ceil_div(count, most), kept)
    if count <= most:
        length = _power_of_two(count)
        network.run((values, indices), sources, length, selection(length, kept), finishes=True)
        return
    pair = network.in_blocks(sources, _power_of_two(count) // most, most)
    for level in range(most.bit_length(), pair[0].shape[-1].bit_length()):
        pair = network.merged(pair, level)
    firsts = (own[..., : values.shape[-1]] for own in pair)
    x.runtime.run(name, map_elements, (values, indices), leaving(network.order), *firsts)


class _Network:
    def __init__(self, name: str, x: Tensor, order: Order) -> None:
        self._name, self._runtime, self._rows, self.order = name, x.runtime, x.shape[:-1], order
        self.most = longest_sequence(x.runtime.config)

    def run(
        self,
        outs: Pair,
        sources: Pair,
        length: int,
        stages: tuple[Stage, ...],
        *,
        blocks: range = range(0),
        reverses: bool = False,
        finishes: bool = False,
    ) -> None:
        """`blocks` has the number in its row of each sequence along the last axis but one."""
        shape = sources[0].shape
        strides = (*(0,) * len(shape), blocks.step * length * bool(blocks), 1)[-len(shape) :]
        indices = View(blocks.start * length, shape, strides, I32)
        arguments = indices, length, stages, self.order, reverses, finishes
        self._runtime.run(self._name, exchange, outs, sources, *arguments)

    def in_blocks(self, sources: Pair, blocks: int, kept: int) -> Pair:
        """The `kept` first of each block in order. If that is all of them, odd blocks are reversed."""
        most, pair = self.most, self._pair(blocks * kept)
        (whole, rest), step = divmod(sources[0].shape[-1], most), 1 + (kept == most)
        parts = [(range(first, whole, step), most) for first in range(step)] + [
            (range(whole, whole + 1), rest)
        ]
        for own, length in parts:
            if own and length:
                outs = tuple(
                    _split(x, (len(own), kept), (own.step * kept, 1), own.start * kept) for x in pair
                )
                given = tuple(
                    _split(x, (len(own), length), (own.step * most, 1), own.start * most) for x in sources
                )
                self.run(
                    outs, given, most, selection(most, kept), blocks=own, reverses=bool(own.start % step)
                )
        for x in pair if whole + bool(rest) < blocks else ():
            self._runtime.run(self._name, fill, x[..., (whole + bool(rest)) * kept :], LAST)
        return pair

    def merged(self, pair: Pair, level: int) -> Pair:
        """From runs that go up and down in turn, those of twice the length, 2**level."""
        count, run, bits = pair[0].shape[-1], 1 << level, self.most.bit_length() - 1
        for low in reversed(range(0, level, bits)):
            own, following = min(bits, level - low), self._pair(count)
            shape = max(1, count // run // 2), run >> low + own, 1 << low, 1 << own
            for first in range(0, min(count, 2 * run), run):
                outs, sources = (
                    tuple(_split(x, shape, (2 * run, 1 << low + own, 1, 1 << low), first) for x in both)
                    for both in (following, pair)
                )
                stages = tuple(Stage(bit, own) for bit in reversed(range(own)))
                self.run(outs, sources, 1 << own, stages, reverses=bool(first))
            pair = following
        return pair

    def _pair(self, count: int) -> Pair:
        return tuple(temporary(self._runtime, (*self._rows, count), I32) for _ in range(2))


def _split(x: Tensor, shape: Shape, steps: Shape, first: int) -> Tensor:
    """Other axes in place of the last."""
    *outer, step = x.view.strides
    view = x.view.at(x.view.address + first * step)
    return viewed(x, view.laid_out((*x.shape[:-1], *shape), (*outer, *(step * n for n in steps))))


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


@dataclass(eq=False)
class Sort(Step):
    """The first values of each row of the input, in order. A `Sorted` step follows, for their `indices`."""

    indices: Value
    descending: bool

    def run(self, out: Tensor, operands: list[Tensor], *, follows: bool) -> None:
        sort_rows(
            self.name, out, self.indices.on_device(out.runtime), operands[0], descending=self.descending
        )


class Sorted(Step):
    """A step writes one value, so this one stands for the second result of the `Sort` that gave its input."""

    def run(self, out: Tensor, operands: list[Tensor], *, follows: bool) -> None:
        pass
