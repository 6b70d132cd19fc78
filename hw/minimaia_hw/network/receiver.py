"""From arriving packets to writes of L2, signals and ACKs."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..parts.buffers import flow
from ..parts.logic import Expression, assign, at_least, copy, fires, register, wire
from ..parts.ports import WritePort
from ..spec.commands import SRAM_ADDRESS_BITS
from ..spec.config import SEMAPHORES, Config
from ..spec.network import UNIT_BYTES, PacketKind
from ..sync.semaphores import Action, SemaphorePort
from .ports import HEADER_WORDS, WORD
from .records import PACKET, SETTINGS, UNIT_SHIFT, ack_layout
from .window import Verdict, Window


class Receiver(wiring.Component):
    """Take a packet at a time: a word a cycle, and about 20 cycles more for a write.

    Other chips' ACKs leave by `acks`, and ours by `answers`, after the write has landed and its signal has
    been added. A write that is fresh, in order and not urgent gets no answer. Only SRAM and the turn at the
    semaphores can hold the receiver up.
    """

    settings: data.View
    i: stream.Interface
    write: Expression
    semaphores: Expression
    acks: stream.Interface
    answers: stream.Interface
    rejected: Signal
    duplicate: Signal
    dropped: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "settings": In(SETTINGS),
                "i": In(stream.Signature(WORD)),
                "write": Out(WritePort(SRAM_ADDRESS_BITS, config.word_bytes)),
                "semaphores": Out(SemaphorePort()),
                "acks": Out(flow(ack_layout(config.network_chips))),
                "answers": Out(flow(ack_layout(config.network_chips))),
                "rejected": Out(1),
                "duplicate": Out(1),
                "dropped": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.window = window = Window(self._config.network_chips)
        words = [register(32) for _ in range(HEADER_WORDS)]
        header, index = PACKET(Cat(words)), Signal(range(HEADER_WORDS))
        allowed, has_more, storing = register(1), register(1), Signal()
        m.d.comb += [
            *copy(window.arrival.p, header, "number signals semaphore"),
            *assign(window.arrival.p, chip=header.source, allowed=allowed),
            window.landed.eq(self.write.done),
            self.semaphores.valid.eq(window.signal.valid),
            *assign(
                self.semaphores.steps[0],
                action=Action.ADD_WRAPPING,
                semaphore=window.signal.payload,
                amount=1,
            ),
            window.signal.ready.eq(self.semaphores.done),
            *copy(self.acks.p, header, "number bitmap"),
            *assign(self.acks.p, chip=header.source, echo=header.address, refused=header.refused.any()),
            *copy(self.answers.p, window.record, "number bitmap"),
            *assign(
                self.answers.p,
                chip=header.source,
                echo=header.bitmap,
                refused=window.verdict == Verdict.REFUSED,
            ),
        ]
        m.d.sync += [self.rejected.eq(0), self.duplicate.eq(0), self.dropped.eq(0)]
        with m.If(fires(self.i)):
            m.d.sync += has_more.eq(~self.i.p.last)

        with m.FSM() as fsm:
            with m.State("HEADER"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += [
                        word.eq(after) for word, after in zip(words, [*words[1:], self.i.p.data], strict=True)
                    ]
                    m.d.sync += index.eq(index + 1)
                    with m.If(index == HEADER_WORDS - 1):
                        m.d.sync += index.eq(0)
                        m.next = "CHECK"
            with m.State("CHECK"):
                m.d.sync += allowed.eq(self._is_allowed(header))
                m.next = "SKIP"
                with m.If(~self._is_for_us(header)):
                    m.d.sync += self.rejected.eq(1)
                with m.Elif(header.kind == PacketKind.ACK):
                    m.d.comb += self.acks.valid.eq(1)
                with m.Else():
                    m.next = "WRITE"
            with m.State("WRITE"):
                m.d.comb += [window.arrival.valid.eq(1), self.i.ready.eq(storing)]
                with m.If(window.arrival.ready):
                    verdict = window.verdict
                    wants_answer = header.urgent | window.has_hole | (verdict != Verdict.DELIVERED)
                    m.d.comb += self.answers.valid.eq(wants_answer & (verdict != Verdict.TOO_EARLY))
                    m.d.sync += [
                        self.rejected.eq(verdict == Verdict.REFUSED),
                        self.duplicate.eq(verdict == Verdict.DUPLICATE),
                        self.dropped.eq(verdict == Verdict.TOO_EARLY),
                    ]
                    m.next = "SKIP"
            with m.State("SKIP"):
                m.d.comb += self.i.ready.eq(has_more)
                with m.If(~has_more):
                    m.next = "HEADER"
        m.d.comb += storing.eq(self._store(m, header, fsm.ongoing("CHECK"), window.deliver, has_more))
        return m

    def _is_for_us(self, header: Expression) -> Expression:
        return (
            (header.destination == self.settings.chip)
            & (header.source != self.settings.chip)
            & ~at_least(header.source, self._config.network_chips)
            & header.kind.matches(*PacketKind)
            & ~at_least(header.semaphore, SEMAPHORES)
        )

    def _is_allowed(self, header: Expression) -> Expression:
        start, end = header.address, header.address[:SRAM_ADDRESS_BITS] + header.length
        return ~header.length.any() | (
            ~Cat(start[:UNIT_SHIFT], header.length[:UNIT_SHIFT], start[SRAM_ADDRESS_BITS:]).any()
            & (start[:SRAM_ADDRESS_BITS] >= self.settings.window_start)
            & (end <= self.settings.window_end)
            & (end <= self._config.l2_bytes)
        )

    def _store(
        self, m: Module, header: Expression, begins: Expression, deliver: Expression, has_more: Expression
    ) -> Expression:
        """Gather the payload into words of SRAM, and write each once. Returns whether it takes a unit."""
        request, count = self.write.request, self._config.word_bytes // UNIT_BYTES
        lanes, marks = [register(32) for _ in range(count)], register(count)
        lane, word, ended = register(exact_log2(count)), register(len(request.p.word)), register(1)
        m.d.comb += assign(
            request.p,
            data=Cat(lanes),
            strobe=Cat(mark.replicate(UNIT_BYTES) for mark in marks),
            word=word,
            tail=ended,
            end=ended,
            empty=~marks.any(),
        )
        with m.If(begins):
            m.d.sync += [Cat(lane, word).eq(header.address[UNIT_SHIFT:]), marks.eq(0), ended.eq(0)]
        with m.If(fires(request)):
            m.d.sync += [request.valid.eq(0), word.eq(word + 1), marks.eq(0)]

        takes = wire(m, deliver & has_more & (request.ready | ~request.valid))
        with m.If(takes & self.i.valid):
            for place, unit in enumerate(lanes):
                with m.If(lane == place):
                    m.d.sync += unit.eq(self.i.p.data)
            m.d.sync += [
                marks.eq(Mux(request.valid, 0, marks) | 1 << lane),
                lane.eq(lane + 1),
                ended.eq(self.i.p.last),
                request.valid.eq(lane.all() | self.i.p.last),
            ]
        with m.Elif(deliver & ~has_more & ~ended):
            m.d.sync += [ended.eq(1), request.valid.eq(1)]
        return takes
