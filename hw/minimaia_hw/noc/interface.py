"""A tile's network interface: it turns the tile's reads and writes of device memory into flits."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..parts.arbiter import Merge, RoundRobin
from ..parts.buffers import Skid
from ..parts.logic import Expression, assign, at_least, copy, fires, one_hot_select, register, wire
from ..parts.ports import ReadPort, WritePort
from ..spec.commands import COMMAND_BYTES, MEMORY_ADDRESS_BITS, Engine
from ..spec.config import Config
from ..spec.registers import PAGE_BYTES, Fault
from .flits import BURST_BITS, Client, Link, Outcome, mesh_of, request_flit

PAGE_COUNT_BITS = MEMORY_ADDRESS_BITS - exact_log2(PAGE_BYTES) + 1
_PATIENCE = 3
"""Idle cycles for which a read burst waits to grow."""
_PATIENCE_WHEN_FULL = 7
"""The same for the second half of a DRAM's access, which would otherwise be read twice.

A full channel asks at the pace of memory's answers, and a DRAM leaves short gaps between those.
"""
_ACCESS_BYTES = 64


class NetworkInterface(wiring.Component):
    """Serve the DMA channels and the queues' fetches, each of which reads a whole command.

    Clients have room for all that they ask for, so responses are never stalled. An access from page
    `pages` up is not sent, and raises its port's fault. After a failure, a client gets no more responses.
    """

    fetches: list[Expression]
    read: Expression
    write: Expression
    pages: Signal
    link: Expression

    def __init__(self, config: Config, queues: int = len(Engine), **members: wiring.Member) -> None:
        self._config = config
        self._offset_bits = exact_log2(config.word_bytes)
        reads = ReadPort(MEMORY_ADDRESS_BITS, config.word_bytes)
        super().__init__(
            {
                "fetches": In(reads).array(queues),
                "read": In(reads),
                "write": In(WritePort(MEMORY_ADDRESS_BITS, config.word_bytes)),
                "pages": In(PAGE_COUNT_BITS),
                "link": Out(Link(config)),
                **members,
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        flit = request_flit(self._config)
        m.submodules.merge = merge = Merge(flit, 3)
        m.submodules.bursts = bursts = Skid(flit)
        fetches, reads, writes = merge.i
        wiring.connect(m, bursts.o, reads)
        wiring.connect(m, merge.o, wiring.flipped(self.link.requests))
        m.d.comb += self.link.responses.ready.eq(1)

        for port in (fetches, bursts.i, writes):
            m.d.comb += [
                port.p.nodes.eq(self._memory()),
                port.p.sender.node.eq(self._own_node()),
            ]
        self._send_reads(m, bursts.i)
        self._send_writes(m, writes)
        for client, port in (*enumerate(self.fetches), (Client.DMA_READ, self.read)):
            answered = self._receive(m, client, port)
            m.d.comb += [
                port.response.valid.eq(answered),
                port.response.payload.eq(self.link.responses.p.data),
            ]
        self._send_fetches(m, fetches)
        return m

    def _send_fetches(self, m: Module, out: stream.Interface) -> None:
        m.submodules.fetch_arbiter = arbiter = RoundRobin(len(self.fetches))
        requests = [port.request for port in self.fetches]
        chosen, client = register(requests[0].payload.shape()), register(range(len(requests)))
        refused = Signal()  # It ends all fetches, since its fault halts every queue.
        free = wire(m, ~out.valid & ~refused)
        m.d.comb += [
            arbiter.requests.eq(Cat(request.valid for request in requests)),
            arbiter.taken.eq(free),
            Cat(request.ready for request in requests).eq(Mux(free, arbiter.grant, 0)),
            *assign(out.p, word=chosen.word, more=COMMAND_BYTES // self._config.word_bytes - 1, tail=1),
            *assign(out.p.sender, client=client, owner=chosen.owner),
        ]
        granted = wire(m, chosen.shape()(one_hot_select(arbiter.grant, [each.payload for each in requests])))
        outside = wire(m, self._past_the_end(granted.word))
        with m.If(free & arbiter.requests.any()):
            m.d.sync += [
                out.valid.eq(~outside),
                refused.eq(outside),
                chosen.eq(granted),
                client.eq(one_hot_select(arbiter.grant, list(range(len(requests))))),
            ]
        with m.Elif(out.ready):
            m.d.sync += out.valid.eq(0)
        # A response may bring a fault of its own. Giving way to it lets all the queues share one detail.
        with m.If(refused & ~self.link.responses.valid):
            for index, port in enumerate(self.fetches):
                m.d.comb += assign(
                    port.fault,
                    cause=Mux(client == index, Fault.MEMORY_RANGE, 0),
                    owner=chosen.owner,
                    detail=chosen.word.shift_left(self._offset_bits),
                )

    def _past_the_end(self, word: Expression) -> Expression:
        return word[exact_log2(PAGE_BYTES) - self._offset_bits :] >= self.pages

    def _send_reads(self, m: Module, out: stream.Interface) -> None:
        request = self.read.request
        reading = Signal(range(2 * self._config.dma_in_flight + 1))
        m.d.sync += reading.eq(reading + fires(request) - self.read.response.valid)
        offered = self._admit_read(m, out, reading)
        is_open, idle = Signal(), register(range(_PATIENCE_WHEN_FULL + 1))
        first, more, following = (
            register(request.payload.shape()),
            register(BURST_BITS),
            register(BURST_BITS + 1),
        )
        overdue = at_least(idle, _PATIENCE)
        if 2 * self._config.word_bytes == _ACCESS_BYTES:
            full = register(1)
            m.d.sync += full.eq(at_least(reading, self._config.dma_in_flight * 7 // 8))
            overdue = Mux(full & following[0], idle == _PATIENCE_WHEN_FULL, overdue)
        extends = wire(
            m,
            (request.p.word[:BURST_BITS] == following)
            & (request.p.word[BURST_BITS:] == first.word[BURST_BITS:])
            & (request.p.owner == first.owner),
        )
        m.d.comb += [
            request.ready.eq(offered & out.ready),
            out.valid.eq(is_open & Mux(offered, ~extends, following[-1] | overdue)),
            *assign(out.p, word=first.word, more=more, tail=1),
            *assign(out.p.sender, client=Client.DMA_READ, owner=first.owner),
        ]
        with m.If(fires(request)):
            m.d.sync += [is_open.eq(1), idle.eq(0), following.eq(request.p.word[:BURST_BITS] + 1)]
            with m.If(is_open & extends):
                m.d.sync += more.eq(more + 1)
            with m.Else():
                m.d.sync += [first.eq(request.payload), more.eq(0)]
        with m.Elif(fires(out)):
            m.d.sync += is_open.eq(0)
        with m.Elif(idle != _PATIENCE_WHEN_FULL):
            m.d.sync += idle.eq(idle + 1)

    def _own_node(self) -> Expression:
        return 0

    def _memory(self) -> Expression:
        """Device memory, as a set of nodes."""
        return 1 << mesh_of(self._config).memory

    def _admit_read(self, m: Module, out: stream.Interface, reading: Signal) -> Expression:
        """Whether the DMA's next read may go, with `reading` words still unanswered."""
        return self._in_range(m, self.read, self.read.request.valid)

    def _send_writes(self, m: Module, out: stream.Interface) -> None:
        request = self.write.request
        offered = self._in_range(m, self.write, request.valid & ~request.p.empty)
        landed = self._receive(m, Client.DMA_WRITE, self.write)
        # A command that writes nothing is done once those before it are.
        unanswered = Signal(len(request.p.owner))
        passes = wire(m, request.valid & request.p.empty & (unanswered == 0))
        m.d.comb += [
            out.valid.eq(offered),
            request.ready.eq(out.ready | passes),
            *copy(out.p, request.p, "data strobe word"),
            *assign(out.p, write=1, tail=request.p.tail | request.p.word[:BURST_BITS].all()),
            *assign(out.p.sender, client=Client.DMA_WRITE, owner=request.p.owner, end=request.p.end),
        ]
        m.d.sync += [
            unanswered.eq(unanswered + (fires(out) & request.p.end) - landed),
            self.write.done.eq(landed | passes & request.p.end),
        ]

    def _in_range(self, m: Module, port: Expression, wanted: Expression) -> Expression:
        request = port.request.p
        address = request.word.shift_left(self._offset_bits)
        outside = wire(m, self._past_the_end(request.word))
        m.d.comb += assign(port.fault, owner=request.owner, detail=address)
        with m.If(wanted & outside):
            m.d.comb += port.fault.cause.eq(Fault.MEMORY_RANGE)
        return wire(m, wanted & ~outside)

    def _receive(self, m: Module, client: int, port: Expression) -> Expression:
        """Report the failures of `client`. Returns whether a good response for it is here."""
        flit = self.link.responses.p
        failed = Signal()
        here = wire(m, self.link.responses.valid & (flit.sender.client == client) & ~failed)
        with m.If(here & (flit.outcome != Outcome.OK)):
            m.d.sync += failed.eq(1)
            m.d.comb += port.fault.cause.eq(
                Mux(flit.outcome == Outcome.ERROR, Fault.BUS_ERROR, Fault.BUS_TIMEOUT)
            )
        with m.If(here if client >= Client.DMA_READ else 1):
            m.d.comb += assign(port.fault, owner=flit.sender.owner, detail=flit.data[:32])
        return wire(m, here & (flit.outcome == Outcome.OK))
