"""The bridge from the NoC to device memory."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..noc.flits import BURST_BITS, Link, Outcome, response_flit, sender
from ..noc.interface import PAGE_COUNT_BITS
from ..parts.arbiter import Merge
from ..parts.buffers import Fifo, Skid
from ..parts.logic import Expression, assign, copy, fires, register, wire
from ..spec.config import Config
from .axi import INCR, Axi


class MemoryPort(wiring.Component):
    """Turn request flits into AXI4 bursts, all with one ID, and their answers into response flits.

    Addresses on the bus are `base` pages higher than those in flits.

    Every word read is answered, and of the writes those that fail or end a command. A burst that gets no
    answer from one `tick` to the next is reported, and its direction then sends nothing more. While
    `draining`, no request is taken and answers are dropped, however late. `idle` means that every burst has
    had its answer, and only then may the port be reset apart from the bus. No path from AXI input to AXI
    output is combinational.
    """

    link: Expression
    axi: Expression
    base: Signal
    tick: Signal
    draining: Signal
    idle: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        self._offset_bits = exact_log2(config.word_bytes)
        super().__init__(
            {
                "link": In(Link(config)),
                "axi": Out(Axi(config.word_bytes)),
                "base": In(PAGE_COUNT_BITS - 1),
                "tick": In(1),
                "draining": In(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axi, requests, flit = self.axi, self.link.requests, self.link.requests.p
        m.submodules.responses = responses = Merge(response_flit(self._config), 2)
        m.d.comb += [
            self.link.responses.valid.eq(responses.o.valid),
            self.link.responses.payload.eq(responses.o.payload),
            responses.o.ready.eq(self.link.responses.ready | self.draining),
        ]

        page = wire(m, (flit.word[-len(self.base) :] + self.base)[: len(self.base)])
        read, reads = self._address_channel(m, "ar", page)
        write, writes = self._address_channel(m, "aw", page)
        beat = data.StructLayout({"data": len(flit.data), "strobe": len(flit.strobe), "tail": 1})
        m.submodules.beats = beats = Fifo(beat, 2 << BURST_BITS)

        offered = wire(m, requests.valid & ~self.draining)
        earlier = Signal(BURST_BITS)  # Words of the write burst so far.
        m.d.comb += [
            requests.ready.eq(~self.draining & Mux(flit.write, write.ready & beats.i.ready, read.ready)),
            read.valid.eq(offered & ~flit.write),
            *copy(read.p, flit, "word more sender"),
            beats.i.valid.eq(offered & flit.write & write.ready),
            *copy(beats.i.p, flit, "data strobe tail"),
            write.valid.eq(offered & flit.write & flit.tail & beats.i.ready),
            *assign(write.p, word=flit.word, more=earlier, sender=flit.sender),
            write.p.word[:BURST_BITS].eq(flit.word[:BURST_BITS] - earlier),
        ]
        with m.If(fires(beats.i)):
            m.d.sync += earlier.eq(Mux(flit.tail, 0, earlier + 1))

        # Only whole bursts go out, so that a reset of the tiles cannot leave half of one on the bus.
        whole = Signal(range((2 << BURST_BITS) + 2))
        m.d.sync += whole.eq(whole + fires(write) - (fires(beats.o) & beats.o.p.tail))
        m.d.comb += [
            axi.wvalid.eq(beats.o.valid & whole.any()),
            beats.o.ready.eq(axi.wready & whole.any()),
            axi.wdata.eq(beats.o.p.data),
            axi.wstrb.eq(beats.o.p.strobe),
            axi.wlast.eq(beats.o.p.tail),
        ]

        self._answer(m, "r", reads, responses.i[0], axi.rdata, axi.rlast)
        self._answer(m, "b", writes, responses.i[1], Const(0, len(flit.data)), Const(1))
        outstanding = Signal(range(2 * self._config.bursts_in_flight + 3))
        m.d.sync += outstanding.eq(outstanding + (fires(read) | fires(write)) - fires(reads) - fires(writes))
        m.d.comb += self.idle.eq(outstanding == 0)
        return m

    def _address_channel(
        self, m: Module, name: str, page: Expression
    ) -> tuple[stream.Interface, stream.Interface]:
        """Returns a stream that starts bursts, in the bus's `page`, and one with the oldest unanswered."""
        flit = self.link.requests.p
        place = {"word": len(flit.word), "more": BURST_BITS}
        bursts = stream.Signature(data.StructLayout(place | {"sender": sender(self._config)})).create()
        m.submodules[name] = channel = Skid(data.StructLayout(place))
        m.submodules[f"{name}_outstanding"] = outstanding = Fifo(
            data.StructLayout({"word": len(flit.word), "sender": sender(self._config)}),
            self._config.bursts_in_flight,
        )
        signals = {
            "valid": channel.o.valid,
            "addr": channel.o.p.word.shift_left(self._offset_bits),
            "len": channel.o.p.more,
            "size": self._offset_bits,
            "burst": INCR,
        }
        m.d.comb += [getattr(self.axi, name + signal).eq(value) for signal, value in signals.items()]
        m.d.comb += [
            channel.o.ready.eq(getattr(self.axi, name + "ready")),
            bursts.ready.eq(channel.i.ready & outstanding.i.ready),
            channel.i.valid.eq(fires(bursts)),
            outstanding.i.valid.eq(fires(bursts)),
            *assign(channel.i.p, word=Cat(bursts.p.word[: -len(page)], page), more=bursts.p.more),
            *copy(outstanding.i.p, bursts.p, "word sender"),
        ]
        return bursts, outstanding.o

    def _answer(
        self,
        m: Module,
        name: str,
        oldest: stream.Interface,
        out: stream.Interface,
        word: Expression,
        last: Expression,
    ) -> None:
        valid, ready, response = (getattr(self.axi, name + signal) for signal in ("valid", "ready", "resp"))
        m.submodules[name] = answers = Skid(data.StructLayout({"data": len(word), "failed": 1, "last": 1}))
        m.d.comb += [
            answers.i.valid.eq(valid),
            ready.eq(answers.i.ready),
            *assign(answers.i.p, data=word, failed=response[1], last=last),
        ]

        answer = answers.o.p
        waited, timed_out, given_up = Signal(), Signal(), Signal()
        with m.If(~oldest.valid | answers.o.valid):
            m.d.sync += waited.eq(0)
        with m.Elif(self.tick):
            m.d.sync += [waited.eq(1), timed_out.eq(timed_out | waited)]
        with m.If(timed_out & out.ready):
            m.d.sync += given_up.eq(1)

        beat = register(BURST_BITS)
        answered = wire(m, answers.o.valid & oldest.valid)
        reported = wire(m, (name == "r") | answer.failed | oldest.p.sender.end)
        address = (oldest.p.word + beat).shift_left(self._offset_bits)
        m.d.comb += [
            out.valid.eq(~given_up & (timed_out | answered & reported)),
            answers.o.ready.eq(answered & (given_up | ~timed_out & (out.ready | ~reported))),
            oldest.ready.eq(answers.o.ready & answer.last),
            *assign(out.p, data=answer.data, sender=oldest.p.sender, nodes=1 << oldest.p.sender.node, tail=1),
        ]
        with m.If(timed_out | answer.failed):
            m.d.comb += [
                out.p.data[:32].eq(address),
                out.p.outcome.eq(Mux(timed_out, Outcome.TIMEOUT, Outcome.ERROR)),
            ]
        with m.If(~oldest.valid | oldest.ready):
            m.d.sync += beat.eq(0)
        with m.Elif(answers.o.ready):
            m.d.sync += beat.eq(beat + 1)
