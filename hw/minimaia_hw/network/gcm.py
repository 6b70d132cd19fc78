"""AES-256-GCM with nonces of 96 bits, on whole words."""

from enum import IntEnum

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import flow, output_register
from ..parts.logic import Expression, Stage, fires, register, wire
from .aes import BLOCK, Aes, KeySchedule
from .ghash import Ghash, word_at
from .ports import PORT_BITS, swap_bytes

COUNT_BITS = 9
"""Of a count of a message's words."""


class Part(IntEnum):
    CLEAR = 0
    """Passes unchanged."""
    AAD = 1
    """Passes unchanged, and is authenticated."""
    TEXT = 2
    TAG = 3
    """Four words, to which the tag is added: zeros become the tag, and the right tag becomes zeros."""


CIPHER_WORD = data.StructLayout({"data": 32, "last": 1, "port": PORT_BITS, "part": 2})
"""A message is its AAD, its text and its tag, in that order. The cipher changes only `data`."""

MESSAGE = data.StructLayout({"iv": 64, "words": COUNT_BITS})
"""The nonce after its salt, and the length of the text."""


class Counter(wiring.Component):
    """The counter blocks of each message: those for its text, and then the one that masks its tag."""

    salt: Signal
    i: stream.Interface
    o: stream.Interface

    def __init__(self) -> None:
        super().__init__(
            {"salt": In(32), "i": In(stream.Signature(MESSAGE)), "o": Out(stream.Signature(BLOCK))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        iv, count, last = register(64), register(COUNT_BITS - 1), register(COUNT_BITS - 1)
        m.d.comb += [
            self.i.ready.eq(~self.o.valid),
            self.o.payload.eq(Cat(self.salt, iv, Const(0, 24), count)),
        ]
        with m.If(fires(self.i)):
            words = self.i.p.words
            m.d.sync += [iv.eq(self.i.p.iv), count.eq(Mux(words.any(), 2, 1)), last.eq((words + 7)[2:])]
            m.d.sync += self.o.valid.eq(1)
        with m.If(fires(self.o)):
            m.d.sync += [count.eq(Mux(count == last, 1, count + 1)), self.o.valid.eq(count != 1)]
        return m


class Gcm(wiring.Component):
    """Add the keystream to messages, and hash their ciphertext.

    Latency 1, a word a cycle. A tag waits while the last block is padded, and 5 cycles for the lengths.
    `i.ready` depends combinationally on `o.ready`, `keystream.valid` and the word's `part`.
    """

    subkey: data.View
    keystream: stream.Interface
    i: stream.Interface
    o: stream.Interface

    def __init__(self, *, decrypts: bool) -> None:
        self._decrypts = decrypts
        words = stream.Signature(CIPHER_WORD)
        super().__init__(
            {"subkey": In(BLOCK), "keystream": In(stream.Signature(BLOCK)), "i": In(words), "o": Out(words)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ghash = ghash = Ghash()
        word, keystream = self.i.p, self.keystream
        lane, block_part, summed = Signal(2), Signal(2), Signal()
        aad_words, text_words = Signal(COUNT_BITS), Signal(COUNT_BITS)
        is_clear, is_aad, is_text, is_tag = (word.part == part for part in Part)

        pads = wire(m, self.i.valid & lane.any() & (word.part != block_part))
        sums = wire(m, self.i.valid & is_tag & ~summed & ~pads)
        masked = keystream.valid & (is_text | summed & ~ghash.i.valid)
        can_pass = wire(m, is_clear | ~pads & (is_aad | masked))
        result, free = output_register(m, self.o, self.i.valid & can_pass)
        steps = wire(m, pads | sums | fires(self.i) & ~is_clear)
        uses_keystream = Mux(pads, block_part == Part.TEXT, is_text | summed)
        m.d.comb += [
            self.i.ready.eq(free & can_pass),
            keystream.ready.eq(steps & uses_keystream & lane.all()),
        ]

        crypted = wire(m, word.data ^ word_at(keystream.p, lane))
        with m.If(fires(self.i)):
            m.d.sync += result.eq(word)
            with m.If(is_aad):
                m.d.sync += aad_words.eq(aad_words + 1)
            with m.Elif(is_text):
                m.d.sync += [result.data.eq(crypted), text_words.eq(text_words + 1)]
            with m.Elif(is_tag):
                m.d.sync += result.data.eq(crypted ^ swap_bytes(wire(m, word_at(ghash.digest, lane))))
                m.d.sync += [aad_words.eq(0), text_words.eq(0)]
        with m.If(steps):
            m.d.sync += lane.eq(lane + 1)
            with m.If(~pads):
                m.d.sync += [block_part.eq(word.part), summed.eq(summed ^ (is_tag & lane.all()))]

        sent = wire(m, word.data if self._decrypts else Mux(is_text, crypted, word.data))
        lengths = word_at([0, aad_words, 0, text_words], lane).shift_left(5)
        hashed = Stage(m, steps & ~summed)
        m.d.comb += [
            ghash.subkey.eq(self.subkey),
            ghash.i.valid.eq(hashed.valid),
            ghash.i.payload.eq(hashed(Mux(pads, 0, Mux(is_tag, lengths, swap_bytes(sent))))),
            ghash.clear.eq(steps & summed & lane.all()),
        ]
        return m


class CipherPort(wiring.Signature):
    """One direction of the cipher, as its user sees it.

    Each message is announced on `message`. Its text can pass from 16 cycles later, so an announcement
    during the message before hides that time.
    """

    def __init__(self) -> None:
        words = stream.Signature(CIPHER_WORD)
        super().__init__({"message": Out(stream.Signature(MESSAGE)), "i": Out(words), "o": In(words)})


class Cipher(wiring.Component):
    """An engine for each direction, under one key.

    After a reset, `key` takes eight big-endian words of key and one of salt, and ignores all further ones.
    `keyed` rises within 70 cycles of the last. No message may be announced before that.
    """

    key: stream.Interface
    keyed: Signal
    encrypt: Expression
    decrypt: Expression

    def __init__(self) -> None:
        super().__init__(
            {"key": In(flow(32)), "keyed": Out(1), "encrypt": In(CipherPort()), "decrypt": In(CipherPort())}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.schedule = schedule = KeySchedule()
        wiring.connect(m, wiring.flipped(self.key), schedule.i)
        salt, salted = register(32), Signal()
        with m.If(self.key.valid & schedule.loaded & ~salted):
            m.d.sync += [salt.eq(swap_bytes(self.key.payload)), salted.eq(1)]

        subkey, asked, derived = register(BLOCK), Signal(), Signal()
        m.d.comb += self.keyed.eq(derived & salted)
        for name in ("decrypt", "encrypt"):
            port = getattr(self, name)
            m.submodules[f"{name}_counter"] = counter = Counter()
            m.submodules[f"{name}_aes"] = aes = Aes()
            m.submodules[f"{name}_gcm"] = gcm = Gcm(decrypts=name == "decrypt")
            m.d.comb += [counter.salt.eq(salt), gcm.subkey.eq(subkey)]
            wiring.connect(m, schedule.o, aes.key)
            wiring.connect(m, wiring.flipped(port.message), counter.i)
            wiring.connect(m, counter.o, aes.i)
            wiring.connect(m, aes.o, gcm.keystream)
            wiring.connect(m, wiring.flipped(port.i), gcm.i)
            wiring.connect(m, gcm.o, wiring.flipped(port.o))

        # The hash's subkey is the encryption of zeros, for which it borrows the second engine.
        with m.If(~derived):
            m.d.comb += [aes.i.valid.eq(schedule.expanded & ~asked), aes.i.payload.eq(0), aes.o.ready.eq(1)]
            m.d.sync += [asked.eq(schedule.expanded), derived.eq(aes.o.valid)]
            with m.If(aes.o.valid):
                m.d.sync += [subkey[at].eq(swap_bytes(aes.o.p[at])) for at in range(4)]
        return m
