"""Converting `f32` or `bf16` on its way out to memory."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..mx.decode import NAN_SCALE, by_format, is_one_of
from ..mx.encode import grid_of, normalise_fp32, place, round_magnitude, saturate
from ..parts.buffers import Skid
from ..parts.floats import round_to_bf16, round_to_f16, widen_bf16
from ..parts.logic import Expression, Stage, register, wire
from ..spec.formats import F16, Kind
from .steps import GROUP, beat_layout, converter_lanes

_LOWEST_KEY = 1
"""That of 2**-127, where the scale stops."""


class Quantiser(wiring.Component):
    """An MX block comes twice: the first pass gives its header, the second a beat for every 8 elements.

    The other float formats take a beat for a beat. Latency 7, one beat in a cycle.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, word_bytes: int) -> None:
        self._lanes = converter_lanes(word_bytes)
        super().__init__(
            {"i": In(stream.Signature(beat_layout(word_bytes))), "o": Out(stream.Signature(32 * self._lanes))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes, bits, tag = self._lanes, self.i.p.data, self.i.p.tag
        m.submodules.output = output = Skid(32 * lanes)
        wiring.connect(m, output.o, wiring.flipped(self.o))
        advances, valid = output.i.ready, Signal(6)
        m.d.comb += self.i.ready.eq(advances)
        with m.If(advances):
            m.d.sync += valid.eq(Cat(self.i.valid, valid))

        widened = Stage(m, advances & self.i.valid)
        values = [
            widened(
                Mux(
                    tag.count > lane,
                    Mux(tag.narrow, widen_bf16(bits.word_select(lane, 16)), bits.word_select(lane, 32)),
                    0,
                )
            )
            for lane in range(lanes)
        ]
        tag = widened(tag)

        normalised = Stage(m, advances & valid[0])
        halves = Cat(round_to_f16(m, value) for value in values)
        other = wire(m, Mux(tag.narrow, Cat(values), Cat(round_to_bf16(value) for value in values)))
        # Only the bytes of a piece are written, so the rest need no multiplexer.
        plain = normalised(
            Cat(Mux(tag.format == F16.code, halves, other[: len(halves)]), other[len(halves) :])
        )
        # A key orders magnitudes by binade, down to the one of 2**-127.
        keys = [wire(m, Cat(value[22:31].any(), value[23:31])) for value in values]
        pairs = [normalised(Mux(a < b, b, a)) for a, b in zip(keys[::2], keys[1::2], strict=True)]
        values = [normalised(normalise_fp32(m, value)) for value in values]
        tag = normalised(tag)

        scanned = Stage(m, advances & valid[1])
        is_mx = wire(m, is_one_of(tag.format, lambda format: format.is_mx))
        top, at_top, lowered = self._scan(m, pairs, tag, advances & valid[1] & is_mx)
        values = [scanned(value) for value in values]
        grid, emax = (
            scanned(grid_of(m, tag.format)),
            scanned(by_format(m, tag.format, lambda format: format.emax)),
        )
        plain, lowered, tag, is_mx = map(scanned, (plain, lowered, tag, is_mx))

        placed = Stage(m, advances & valid[2])
        scale, special = wire(m, Mux(top > emax, top - emax, 0)[:8]), wire(m, top.all())
        places = [place(m, value, scale - lowered[lane // 2], grid) for lane, value in enumerate(values)]
        places = [(placed(shift), placed(binade)) for shift, binade in places]
        values = [placed(value) for value in values]
        ready_made = placed(Mux(is_mx, Mux(special, NAN_SCALE, Cat(scale, ~at_top)), plain))
        grid, special, tag, is_mx = map(placed, (grid, special, tag, is_mx))

        rounded = Stage(m, advances & valid[3])
        magnitudes = [
            rounded(round_magnitude(m, value, *where, grid))
            for value, where in zip(values, places, strict=True)
        ]
        signs = rounded(Cat(value.sign for value in values))
        ready_made, grid, special, tag, is_mx = map(rounded, (ready_made, grid, special, tag, is_mx))

        gathered = Stage(m, advances & valid[4])
        encodes, part, group = (
            wire(m, is_mx & ~tag.leading),
            Signal(range(GROUP // lanes)),
            register(8 * GROUP),
        )
        with m.If(advances & valid[4] & encodes):
            codes = Cat(
                saturate(magnitude, sign, grid) for magnitude, sign in zip(magnitudes, signs, strict=True)
            )
            m.d.sync += [group.eq(Cat(group[8 * lanes :], Mux(special, 0, codes))), part.eq(part + 1)]
        emits = gathered(Mux(encodes, part.all(), ~is_mx | tag.closes))
        ready_made, encodes, code = map(gathered, (ready_made, encodes, tag.format))

        codes = [group.word_select(i, 8) for i in range(GROUP)]
        packed = by_format(
            m, code, lambda format: Cat(Cat(each[: format.element_bits - 1], each[7]) for each in codes)
        )
        m.d.comb += [
            output.i.valid.eq(valid[5] & emits),
            output.i.payload.eq(Mux(encodes, packed, ready_made)),
        ]
        return m

    def _scan(
        self, m: Module, pairs: list[Expression], tag: Expression, enabled: Expression
    ) -> tuple[Expression, Expression, Expression]:
        """Track the block's largest exponent, and which of its last 8 pairs reach it.

        Also returns which of the pairs at hand have a microexponent, in the second pass.
        """
        best, at_top, opens = register(len(pairs[0])), register(8), Signal(init=1)
        before = wire(m, Mux(opens, _LOWEST_KEY, best))
        leaders = list(pairs)
        while len(leaders) > 1:
            leaders = [wire(m, Mux(a < b, b, a)) for a, b in zip(leaders[::2], leaders[1::2], strict=True)]
        rises = wire(m, leaders[0] > before)
        largest = wire(m, Mux(rises, leaders[0], before))
        reaching = wire(m, Cat(pair == largest for pair in pairs))
        with m.If(enabled):
            m.d.sync += [best.eq(largest), opens.eq(tag.closes & ~tag.leading)]
            with m.If(tag.leading):
                m.d.sync += at_top.eq(Cat(Mux(rises, 0, at_top[len(pairs) :]), reaching))
        has_micro = is_one_of(tag.format, lambda format: format.kind is Kind.MICROEXPONENT)
        return best[1:], at_top, Mux(has_micro, ~reaching, 0)
