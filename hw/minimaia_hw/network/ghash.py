"""GCM's hash (NIST SP 800-38D), a word a cycle.

An element of GF(2^128) is four big-endian words, and the top bit of the first is the coefficient of 1. So a
shift to the right multiplies by x.
"""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import flow
from ..parts.logic import Expression, wire
from .aes import BLOCK


def _sum(terms: Sequence[Expression]) -> Expression:
    half = len(terms) // 2
    return _sum(terms[:half]) ^ _sum(terms[half:]) if half else terms[0]


def _times_power(word: Expression, power: int) -> Expression:
    """`word` times x to the `power`, in two words."""
    return Cat(Const(0, 32 - power), word, Const(0, power))


def _reduce(m: Module, words: Sequence[Expression]) -> list[Expression]:
    """Five words as four, since x^128 = 1 + x + x^2 + x^7."""
    folded = wire(m, _sum([_times_power(words[4], power) for power in (0, 1, 2, 7)]))
    return [words[0] ^ folded[32:], words[1] ^ folded[:32], words[2], words[3]]


def _multiply(m: Module, element: Sequence[Expression], digit: Expression) -> list[Expression]:
    """`element` times one word. No value is wider than 64 bits, which keeps its simulation fast."""
    masks = [wire(m, digit[31 - power].replicate(32)) for power in range(32)]
    products = [
        wire(m, _sum([_times_power(word & mask, power) for power, mask in enumerate(masks)]))
        for word in element
    ]
    highs, lows = [product[32:] for product in products], [product[:32] for product in products]
    carried = [wire(m, high ^ low) for high, low in zip([*highs, 0], [0, *lows], strict=True)]
    return _reduce(m, carried)


class Ghash(wiring.Component):
    """`digest` is the hash of the blocks since `clear`, from the cycle after a block's fourth word."""

    subkey: data.View
    i: stream.Interface
    clear: Signal
    digest: list[Signal]

    def __init__(self) -> None:
        super().__init__({"subkey": In(BLOCK), "i": In(flow(32)), "clear": In(1), "digest": Out(32).array(4)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lane = Signal(2)
        # The subkey times x^(32 * lane), and the sum of its products with the block's words so far.
        powers = [Signal(32, name=f"power{at}", reset_less=True) for at in range(4)]
        partial = [Signal(32, name=f"partial{at}") for at in range(4)]
        factor = [wire(m, Mux(lane == 0, self.subkey[at], powers[at])) for at in range(4)]
        digit = wire(m, self.i.payload ^ word_at(self.digest, lane))
        totals = [wire(m, a ^ b) for a, b in zip(partial, _multiply(m, factor, digit), strict=True)]
        shifted = _reduce(m, [0, *factor])
        with m.If(self.i.valid):
            m.d.sync += lane.eq(lane + 1)
            for at in range(4):
                m.d.sync += [powers[at].eq(shifted[at]), partial[at].eq(Mux(lane == 3, 0, totals[at]))]
                with m.If(lane == 3):
                    m.d.sync += self.digest[at].eq(totals[at])
        with m.If(self.clear):
            m.d.sync += [word.eq(0) for word in self.digest]
        return m


def word_at(block: Expression, lane: Expression) -> Expression:
    return Mux(lane[1], Mux(lane[0], block[3], block[2]), Mux(lane[0], block[1], block[0]))
