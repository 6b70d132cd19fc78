"""The far end of other nodes' transfers: it reads and writes this node's SRAM for them."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.arbiter import Merge
from ..parts.buffers import Pending
from ..parts.logic import Expression, assign, copy, fires
from ..parts.ports import ReadPort, WritePort
from ..spec.commands import SRAM_ADDRESS_BITS
from ..spec.config import Config
from .flits import BURST_BITS, request_flit, response_flit, sender

_WORDS_IN_FLIGHT = 16
_ENDS_IN_FLIGHT = 4


class Server(wiring.Component):
    """Answer every word read, and the last write of each command once it has landed.

    A word a cycle. Senders have checked the addresses. `requests.ready` depends combinationally on SRAM's.
    """

    requests: stream.Interface
    responses: stream.Interface
    read: Expression
    write: Expression

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "requests": In(stream.Signature(request_flit(config))),
                "responses": Out(stream.Signature(response_flit(config))),
                "read": Out(ReadPort(SRAM_ADDRESS_BITS, config.word_bytes)),
                "write": Out(WritePort(SRAM_ADDRESS_BITS, config.word_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        flit, read, write = self.requests.p, self.read.request, self.write.request
        m.submodules.words = words = Pending(sender(self._config), len(flit.data), _WORDS_IN_FLIGHT)
        m.submodules.ends = ends = Pending(sender(self._config), 1, _ENDS_IN_FLIGHT)
        m.submodules.merge = merge = Merge(response_flit(self._config), 2)
        wiring.connect(m, wiring.flipped(self.read.response), words.result)
        wiring.connect(m, merge.o, wiring.flipped(self.responses))

        beat = Signal(BURST_BITS)
        m.d.comb += [
            read.valid.eq(self.requests.valid & ~flit.write & words.i.ready),
            read.p.word.eq(flit.word + beat),
            words.i.valid.eq(fires(read)),
            write.valid.eq(self.requests.valid & flit.write & ends.i.ready),
            *copy(write.p, flit, "data strobe word"),
            write.p.end.eq(flit.sender.end),
            ends.i.valid.eq(fires(write) & flit.sender.end),
            ends.result.valid.eq(self.write.done),
            self.requests.ready.eq(fires(write) | fires(read) & (beat == flit.more)),
        ]
        with m.If(fires(read)):
            m.d.sync += beat.eq(Mux(self.requests.ready, 0, beat + 1))

        for pending, out in zip((words, ends), merge.i, strict=True):
            asker = pending.o.p.note
            m.d.comb += [
                *assign(pending.i.p, note=flit.sender, expects=1),
                out.valid.eq(pending.o.valid),
                pending.o.ready.eq(out.ready),
                *assign(out.p, data=words.o.p.data, sender=asker, nodes=1 << asker.node, tail=1),
            ]
        return m
