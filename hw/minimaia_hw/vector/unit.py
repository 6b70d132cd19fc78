"""The vector unit: from commands and SRAM to the lanes, and back."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import Pending
from ..parts.logic import Expression, assign, fires
from ..parts.ports import EnginePort, ReadPort, WritePort, first_fault
from ..spec.commands import SRAM_ADDRESS_BITS
from ..spec.config import Config
from ..sram.reader import Reader
from ..sram.writer import Writer
from .lanes import Lanes
from .sequencer import Sequencer, tag_layout

_STORES_IN_FLIGHT = 32


class VectorUnit(wiring.Component):
    """Run `Vector` and `LoadProgram` commands, one issue a cycle while SRAM keeps up."""

    queue: Expression
    read: Expression
    write: Expression
    operations: Signal

    def __init__(self, config: Config, lanes: int | None = None) -> None:
        """It has a tile's lanes, or fewer `lanes`."""
        self._config, self._lanes = config, lanes or config.vector_lanes
        super().__init__(
            {
                "queue": In(EnginePort()),
                "read": Out(ReadPort(SRAM_ADDRESS_BITS, config.word_bytes)),
                "write": Out(WritePort(SRAM_ADDRESS_BITS, config.word_bytes)),
                "operations": Out(range(self._lanes + 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.sequencer = sequencer = Sequencer(self._lanes, config.word_bytes)
        m.submodules.reader = reader = Reader(
            tag=tag_layout(self._lanes), address_bits=SRAM_ADDRESS_BITS, word_bytes=config.word_bytes
        )
        m.submodules.lanes = lanes = Lanes(self._lanes)
        m.submodules.stores = stores = Pending(
            sequencer.o.p.write.shape(), 32 * self._lanes, _STORES_IN_FLIGHT
        )
        m.submodules.writer = writer = Writer(address_bits=SRAM_ADDRESS_BITS, word_bytes=config.word_bytes)
        wiring.connect(m, wiring.flipped(self.queue.command), sequencer.commands)
        wiring.connect(m, reader.port, wiring.flipped(self.read))
        wiring.connect(m, lanes.o, stores.result)
        wiring.connect(m, writer.port, wiring.flipped(self.write))

        access, tag = sequencer.o.p, reader.o.p.tag
        m.d.comb += [
            sequencer.o.ready.eq(reader.i.ready & stores.i.ready),
            reader.i.valid.eq(sequencer.o.valid & stores.i.ready),
            reader.i.payload.eq(access.read),
            stores.i.valid.eq(fires(sequencer.o) & access.read.tag.issue.reports),
            *assign(stores.i.p, note=access.write, expects=1),
            lanes.i.valid.eq(reader.o.valid),
            reader.o.ready.eq(lanes.i.ready),
            *assign(lanes.i.p, data=reader.o.p.data, issue=tag.issue),
            sequencer.program.valid.eq(fires(reader.o) & tag.loads),
            *assign(
                sequencer.program.p, bits=reader.o.p.data, address=tag.issue.column, last=tag.issue.reports
            ),
            writer.i.valid.eq(stores.o.valid),
            stores.o.ready.eq(writer.i.ready),
            *assign(writer.i.p, note=stores.o.p.note, data=stores.o.p.data),
            self.queue.done.eq(self.write.done),
            self.queue.progress.eq(fires(lanes.i)),
            self.queue.fault.eq(first_fault(self.write.fault, self.read.fault, sequencer.fault)),
        ]
        m.d.sync += self.operations.eq(Mux(fires(lanes.i), tag.issue.live, 0))
        return m
