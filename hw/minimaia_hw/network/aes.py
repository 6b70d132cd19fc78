"""AES-256 (FIPS 197), forwards only, as counter mode needs. A block's first byte is in its low bits."""

from functools import cache

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ..parts.buffers import flow, output_register, ram
from ..parts.guard import Guard
from ..parts.logic import Expression, assign, fires, parity, register, wire
from .ports import swap_bytes

BLOCK = data.ArrayLayout(32, 4)
ROUND_KEY = data.StructLayout({"key": BLOCK, "round": 4})

_ROUNDS, _KEY_WORDS = 14, 8
_PASSES = 4
"""The rounds that a stage does, and so the cycles from one block to the next."""


@cache
def _substitutions() -> list[int]:
    """The S-box: each byte's inverse in GF(2^8), then an affine map."""
    powers = [1]
    for _ in range(254):
        last = powers[-1]
        powers.append(last ^ last << 1 ^ 0x11B * (last >> 7))
    inverses = {power: powers[-exponent] for exponent, power in enumerate(powers)} | {0: 0}
    spread = [(x := inverses[byte]) ^ x << 1 ^ x << 2 ^ x << 3 ^ x << 4 for byte in range(256)]
    return [bits & 0xFF ^ bits >> 8 ^ 0x63 for bits in spread]


def _sbox() -> Memory:
    return Memory(shape=8, depth=256, init=_substitutions(), attrs={"rom_style": "logic"})


def _mix_column(m: Module, column: Expression) -> Expression:
    pairs = wire(m, column ^ column.rotate_right(8))
    carries = wire(m, (pairs & 0x8080_8080).shift_right(7))
    reduction = carries ^ carries.shift_left(1) ^ carries.shift_left(3) ^ carries.shift_left(4)
    doubled = (pairs & 0x7F7F_7F7F).shift_left(1)[:32] ^ reduction
    return doubled ^ column.rotate_right(8) ^ pairs.rotate_right(16)


class Rounds(wiring.Component):
    """One round's logic, through which a block goes four times. The `final` stage does the last two.

    It keeps the round keys that it is given. `i.ready` depends combinationally on `o.ready`.
    """

    key: stream.Interface
    i: stream.Interface
    o: stream.Interface

    def __init__(self, *, final: bool) -> None:
        self._final = final
        blocks = stream.Signature(BLOCK)
        super().__init__({"key": In(flow(ROUND_KEY)), "i": In(blocks), "o": Out(blocks)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.keys = keys = ram(BLOCK.size + isinstance(platform, Guard), _PASSES, style="distributed")
        m.submodules.sbox = sbox = _sbox()
        store, fetch = keys.write_port(), keys.read_port(domain="comb")
        done, advance = Signal(range(_PASSES)), Signal()
        m.d.comb += [
            store.en.eq(self.key.valid),
            store.addr.eq(self.key.p.round),
            store.data.eq(Cat(self.key.p.key, parity(self.key.p.key))),
            fetch.addr.eq(done),
        ]
        key = BLOCK(fetch.data[: BLOCK.size])
        if isinstance(platform, Guard):
            platform.check(m, advance | (done != 0), parity(fetch.data))

        # The S-boxes' output registers hold the state.
        boxes = [sbox.read_port() for _ in range(16)]
        state = [Cat(box.data for box in boxes[4 * column : 4 * column + 4]) for column in range(4)]
        mixed = [wire(m, _mix_column(m, wire(m, column))) for column in state]
        keyed = [wire(m, Mux(done == 0, self.i.p[at], mixed[at]) ^ key[at]) for at in range(4)]
        for index, box in enumerate(boxes):
            column, row = divmod(index, 4)
            m.d.comb += [box.en.eq(advance), box.addr.eq(keyed[(column + row) % 4].word_select(row, 8))]
        with m.If(advance):
            m.d.sync += done.eq(done + 1)

        if self._final:
            finished = done == _ROUNDS % _PASSES
            result, free = output_register(m, self.o, finished)
            m.d.comb += [self.i.ready.eq(done == 0), advance.eq(fires(self.i) | (done == 1))]
            with m.If(finished & free):
                m.d.sync += [done.eq(0), *(result[at].eq(state[at] ^ key[at]) for at in range(4))]
        else:
            m.d.comb += [
                self.i.ready.eq((done == 0) & (self.o.ready | ~self.o.valid)),
                advance.eq(fires(self.i) | (done != 0)),
                self.o.payload.eq(Cat(mixed)),
            ]
            m.d.sync += self.o.valid.eq((done == _PASSES - 1) | self.o.valid & ~self.o.ready)
        return m


class Aes(wiring.Component):
    """Encrypt a block every 4 cycles, with a latency of 15. It holds up to five while `o` is stalled."""

    key: stream.Interface
    i: stream.Interface
    o: stream.Interface

    def __init__(self) -> None:
        blocks = stream.Signature(BLOCK)
        super().__init__({"key": In(flow(ROUND_KEY)), "i": In(blocks), "o": Out(blocks)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        blocks: Expression = wiring.flipped(self.i)
        final = _ROUNDS // _PASSES
        for index in range(final + 1):
            m.submodules[f"stage{index}"] = stage = Rounds(final=index == final)
            m.d.comb += [
                stage.key.valid.eq(self.key.valid & (self.key.p.round[2:] == index)),
                stage.key.payload.eq(self.key.payload),
            ]
            wiring.connect(m, blocks, stage.i)
            blocks = stage.o
        wiring.connect(m, blocks, wiring.flipped(self.o))
        return m


class KeySchedule(wiring.Component):
    """Expand the first eight big-endian words after a reset into round keys, at a word a cycle.

    `loaded` rises after the eighth, and `expanded` with the last round key, 52 cycles later.
    """

    i: stream.Interface
    o: stream.Interface
    loaded: Signal
    expanded: Signal

    def __init__(self) -> None:
        super().__init__({"i": In(flow(32)), "o": Out(flow(ROUND_KEY)), "loaded": Out(1), "expanded": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.sbox = sbox = _sbox()
        count = Signal(range(4 * (_ROUNDS + 1) + 1))
        recent = [Signal(32, name=f"recent{age}", reset_less=True) for age in range(_KEY_WORDS)]
        boxes = [sbox.read_port(domain="comb") for _ in range(4)]
        number = register(4)
        m.d.comb += [
            Cat(box.addr for box in boxes).eq(recent[0]),
            self.loaded.eq(count >= _KEY_WORDS),
            self.expanded.eq(count == 4 * (_ROUNDS + 1)),
            *assign(self.o.p, key=Cat(reversed(recent[:4])), round=number),
        ]
        m.d.sync += self.o.valid.eq(0)
        with m.If(Mux(self.loaded, ~self.expanded, self.i.valid)):
            substituted = Cat(box.data for box in boxes)
            turned = substituted.rotate_right(8) ^ (1 << count[3:])[1:]
            change = Mux(count[:2].any(), recent[0], Mux(count[2], substituted, turned))
            newest = Mux(self.loaded, recent[-1] ^ change, swap_bytes(self.i.payload))
            m.d.sync += [word.eq(newer) for word, newer in zip(recent, [newest, *recent[:-1]], strict=True)]
            m.d.sync += [count.eq(count + 1), number.eq(count[2:]), self.o.valid.eq(count[:2].all())]
        return m
