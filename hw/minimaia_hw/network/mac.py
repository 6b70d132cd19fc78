"""Ethernet MACs for GMII, full duplex.

On their streams a frame has no FCS, and starts with two bytes that are not on the wire. That puts all that
follows Ethernet's 14 bytes of header on whole words.
"""

from enum import IntEnum
from functools import reduce
from operator import xor

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import flow
from ..parts.logic import Expression, assign, register, wire
from ..spec.network import GAP_BYTES, PREAMBLE_BYTES
from .ports import WORD

LEAD_BYTES, FCS_BYTES = 2, 4
_SHORTEST, _LONGEST = 64, 1518
_PREAMBLE, _DELIMITER = 0x55, 0xD5
_CRC_START, _CRC_POLYNOMIAL, _CRC_RESIDUE = 0xFFFF_FFFF, 0xEDB8_8320, 0xDEBB_20E3


def _next_crc(m: Module, crc: Expression, byte: Expression) -> Expression:
    """Unlike `amaranth.lib.crc`, this works on whole words, which simulates many times faster."""
    remainders = [_CRC_POLYNOMIAL]
    for _ in range(7):
        remainders.append(remainders[-1] >> 1 ^ _CRC_POLYNOMIAL * (remainders[-1] & 1))
    leaving = wire(m, crc[:8] ^ byte)
    terms = (leaving[7 - age].replicate(32) & remainder for age, remainder in enumerate(remainders))
    return reduce(xor, terms, crc[8:])


class _Phase(IntEnum):
    IDLE = 0
    PREAMBLE = 1
    FRAME = 2
    FCS = 3
    GAP = 4


class Transmitter(wiring.Component):
    """Send frames with their preamble and FCS, back to back with the shortest gap.

    Once a frame is offered, each of its words must be there when it is due. `counted` is high with each
    byte after the preamble.
    """

    i: stream.Interface
    txd: Signal
    tx_en: Signal
    counted: Signal

    def __init__(self) -> None:
        super().__init__({"i": In(stream.Signature(WORD)), "txd": Out(8), "tx_en": Out(1), "counted": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        phase, count = Signal(range(len(_Phase))), Signal(range(GAP_BYTES))
        word, last, crc = register(32), register(1), register(32)

        def enter(following: Expression) -> None:
            m.d.sync += [phase.eq(following), count.eq(0)]

        with m.If(phase != _Phase.IDLE):
            m.d.sync += count.eq(count + 1)
        with m.Switch(phase):
            with m.Case(_Phase.IDLE):
                with m.If(self.i.valid):
                    m.d.sync += [self.txd.eq(_PREAMBLE), self.tx_en.eq(1), crc.eq(_CRC_START)]
                    enter(_Phase.PREAMBLE)
            with m.Case(_Phase.PREAMBLE):
                with m.If(count == PREAMBLE_BYTES - 2):
                    m.d.comb += self.i.ready.eq(1)
                    m.d.sync += [word.eq(self.i.p.data[8 * LEAD_BYTES :]), last.eq(self.i.p.last)]
                    m.d.sync += [self.txd.eq(_DELIMITER), phase.eq(_Phase.FRAME), count.eq(LEAD_BYTES)]
            with m.Case(_Phase.FRAME):
                m.d.sync += [self.txd.eq(word), word.eq(word[8:]), crc.eq(_next_crc(m, crc, word[:8]))]
                m.d.sync += self.counted.eq(1)
                with m.If(count == 3):
                    m.d.comb += self.i.ready.eq(~last)
                    m.d.sync += [word.eq(self.i.p.data), last.eq(self.i.p.last)]
                    enter(Mux(last, _Phase.FCS, _Phase.FRAME))
            with m.Case(_Phase.FCS):
                m.d.sync += [self.txd.eq(~crc), crc.eq(crc[8:])]
                with m.If(count == FCS_BYTES - 1):
                    enter(_Phase.GAP)
            with m.Default():
                m.d.sync += [self.txd.eq(0), self.tx_en.eq(0), self.counted.eq(0)]
                with m.If(count == GAP_BYTES - 1):
                    enter(_Phase.IDLE)
        return m


class Receiver(wiring.Component):
    """Turn each burst of `rx_dv` into a frame. A preamble may have any length, and a gap be one cycle.

    With the last word, `size` is the frame's bytes, FCS included, and `intact` says that its preamble, size
    and FCS are legal and `rx_er` was low. The last word has the frame's own bytes only if they fill it.
    """

    rxd: Signal
    rx_dv: Signal
    rx_er: Signal
    o: stream.Interface
    size: Signal
    intact: Signal

    def __init__(self) -> None:
        pins = {"rxd": In(8), "rx_dv": In(1), "rx_er": In(1)}
        super().__init__(pins | {"o": Out(flow(WORD)), "size": Out(range(_LONGEST + 1)), "intact": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        byte, valid, error = register(8), Signal(), register(1)
        m.d.sync += [byte.eq(self.rxd), valid.eq(self.rx_dv), error.eq(self.rx_er), self.o.valid.eq(0)]
        busy, framed, spoiled = Signal(), Signal(), Signal()
        # A word is held until the one after it proves not to be the FCS.
        word, held, crc, result = register(32), register(32), register(32), register(WORD)
        m.d.comb += self.o.payload.eq(result)

        with m.If(valid):
            m.d.sync += busy.eq(1)
            with m.If(error | Mux(framed, self.size == _LONGEST, ~byte.matches(_PREAMBLE, _DELIMITER))):
                m.d.sync += spoiled.eq(1)
            with m.Elif(~framed):
                m.d.sync += [framed.eq(byte == _DELIMITER), self.size.eq(0), crc.eq(_CRC_START)]
            with m.Else():
                m.d.sync += [word.eq(Cat(word[8:], byte)), crc.eq(_next_crc(m, crc, byte))]
                m.d.sync += self.size.eq(self.size + 1)
                with m.If(self.size[:2] == 4 - LEAD_BYTES):
                    m.d.sync += [held.eq(word), *assign(result, data=held, last=0)]
                    m.d.sync += self.o.valid.eq(self.size[2:].any())
        with m.Elif(busy):
            m.d.sync += [self.o.valid.eq(1), *assign(result, data=held, last=1)]
            m.d.sync += self.intact.eq(framed & ~spoiled & (self.size >= _SHORTEST) & (crc == _CRC_RESIDUE))
            m.d.sync += [busy.eq(0), framed.eq(0), spoiled.eq(0)]
        return m
