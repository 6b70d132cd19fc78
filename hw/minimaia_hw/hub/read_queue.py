"""Room in a mesh's hub for every read of device memory that can be in flight."""

from amaranth import Module, Mux
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..noc.flits import request_flit
from ..parts.arbiter import Merge
from ..parts.buffers import Fifo
from ..parts.logic import copy
from ..spec.config import Config

_FIELDS = "word more sender"
_FETCHES_IN_FLIGHT = 16


class ReadQueue(wiring.Component):
    """Pass requests on, with the reads held in order of arrival.

    Left to back up into the mesh, they would block other traffic, and each router on the way would halve
    the share of the tiles beyond it. Here all nodes get the same.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._depth = 1 << ceil_log2(config.nodes * (config.dma_in_flight + _FETCHES_IN_FLIGHT))
        self._flit = request_flit(config)
        super().__init__({"i": In(stream.Signature(self._flit)), "o": Out(stream.Signature(self._flit))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        read = data.StructLayout({name: self._flit[name].shape for name in _FIELDS.split()})
        m.submodules.waiting = waiting = Fifo(read, self._depth)
        m.submodules.merge = merge = Merge(self._flit, 2)
        wiring.connect(m, merge.o, wiring.flipped(self.o))
        reads, writes = merge.i
        m.d.comb += [
            self.i.ready.eq(Mux(self.i.p.write, writes.ready, waiting.i.ready)),
            waiting.i.valid.eq(self.i.valid & ~self.i.p.write),
            *copy(waiting.i.p, self.i.p, _FIELDS),
            reads.valid.eq(waiting.o.valid),
            waiting.o.ready.eq(reads.ready),
            *copy(reads.p, waiting.o.p, _FIELDS),
            reads.p.tail.eq(1),
            writes.valid.eq(self.i.valid & self.i.p.write),
            writes.payload.eq(self.i.payload),
        ]
        return m
