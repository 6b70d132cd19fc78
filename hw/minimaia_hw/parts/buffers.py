"""Stream buffers. Each has an input `i` and an output `o`, and under a `Guard` a parity bit for each beat."""

from amaranth import Module, Mux, Shape, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from .guard import Guard
from .logic import Expression, fires, parity, register

_MOST_DISTRIBUTED_BITS = 3072


def ram(shape: Expression, depth: int, *, style: str | None = None) -> Memory:
    """A memory whose user never needs the result of reading a word while it is being written.

    Saying so spares the bypass logic that synthesis would put around a block RAM.
    """
    attrs = {"no_rw_check": "1"} | ({"ram_style": style} if style else {})
    return Memory(shape=Shape.cast(shape), depth=depth, init=[], attrs=attrs)


def flow(shape: Expression) -> stream.Signature:
    """A stream that cannot be stalled: its receiver has reserved room."""
    return stream.Signature(shape, always_ready=True)


def output_register(m: Module, port: stream.Interface, valid: Expression) -> tuple[Expression, Expression]:
    """Drive `port` from a register that is offered a beat when `valid` is high.

    Returns the register, and whether it can take a beat in this cycle. That depends combinationally
    on `port.ready`.
    """
    payload = register(port.payload.shape())
    free = Signal()
    m.d.comb += [port.payload.eq(payload), free.eq(port.ready | ~port.valid)]
    with m.If(free):
        m.d.sync += port.valid.eq(valid)
    return payload, free


class _Buffer(wiring.Component):
    i: stream.Interface
    o: stream.Interface

    def __init__(self, shape: Expression) -> None:
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})


class Skid(_Buffer):
    """Two entries. Latency 1, one beat a cycle, no combinational path."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spare, spare_valid = register(self.i.payload.shape()), Signal()
        payload, free = output_register(m, self.o, self.i.valid | spare_valid)
        m.d.comb += self.i.ready.eq(~spare_valid)
        m.d.sync += spare_valid.eq(~free & (self.i.valid | spare_valid))
        with m.If(free & (self.i.valid | spare_valid)):
            m.d.sync += payload.eq(Mux(spare_valid, spare, self.i.payload))
        with m.If(~free & fires(self.i)):
            m.d.sync += spare.eq(self.i.payload)
        if isinstance(platform, Guard):
            newer, older = register(1), register(1)
            with m.If(fires(self.i)):
                m.d.sync += [newer.eq(parity(self.i.payload)), older.eq(newer)]
            platform.check(m, platform.inspects(self.o), parity(payload) ^ Mux(spare_valid, older, newer))
        return m


class Fifo(_Buffer):
    """`depth` + 1 entries. Latency 2, one beat a cycle, no combinational path."""

    def __init__(self, shape: Expression, depth: int) -> None:
        self._address_bits = exact_log2(depth)
        super().__init__(shape)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth = 1 << self._address_bits
        shape = Shape.cast(self.i.payload.shape())
        # Narrow entries steer handshakes, for which a block RAM's output comes too late in the cycle.
        small = depth <= 32 or depth * shape.width <= _MOST_DISTRIBUTED_BITS
        m.submodules.storage = storage = ram(shape, depth, style="distributed" if small else None)
        write, read = storage.write_port(), storage.read_port()
        level = Signal(self._address_bits + 1)
        free = self.o.ready | ~self.o.valid
        m.d.comb += [
            self.i.ready.eq(~level[-1]),
            write.en.eq(fires(self.i)),
            write.data.eq(self.i.payload),
            read.en.eq(free & level.any()),
            self.o.payload.eq(read.data),
        ]
        with m.If(write.en):
            m.d.sync += write.addr.eq(write.addr + 1)
        with m.If(read.en):
            m.d.sync += read.addr.eq(read.addr + 1)
        with m.If(write.en != read.en):
            m.d.sync += level.eq(level + Mux(write.en, 1, -1))
        with m.If(free):
            m.d.sync += self.o.valid.eq(read.en)
        if isinstance(platform, Guard):
            m.submodules.parities = parities = ram(1, depth, style="distributed")
            mark, marked = parities.write_port(), parities.read_port()
            m.d.comb += [
                *(mark.addr.eq(write.addr), mark.en.eq(write.en), mark.data.eq(parity(write.data))),
                *(marked.addr.eq(read.addr), marked.en.eq(read.en)),
            ]
            platform.check(m, platform.inspects(self.o), parity(read.data) ^ marked.data)
        return m


class Pending(wiring.Component):
    """Pair notes with the results that a pipeline later delivers for them, in order.

    A note with `expects` set reserves room for one result, so the pipeline need never stall. Other notes
    leave with undefined data. `depth` must cover the pipeline's latency for one beat a cycle.
    """

    i: stream.Interface
    result: stream.Interface
    o: stream.Interface

    def __init__(self, note: Expression, width: int, depth: int) -> None:
        self._depth = depth
        super().__init__(
            {
                "i": In(stream.Signature(data.StructLayout({"note": note, "expects": 1}))),
                "result": In(flow(width)),
                "o": Out(stream.Signature(data.StructLayout({"note": note, "data": width}))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.notes = notes = Fifo(self.i.payload.shape(), self._depth)
        m.submodules.results = results = Fifo(self.result.payload.shape(), self._depth)
        wiring.connect(m, wiring.flipped(self.i), notes.i)
        m.d.comb += [
            results.i.valid.eq(self.result.valid),
            results.i.payload.eq(self.result.payload),
            self.o.valid.eq(notes.o.valid & (results.o.valid | ~notes.o.p.expects)),
            self.o.p.note.eq(notes.o.p.note),
            self.o.p.data.eq(results.o.payload),
            notes.o.ready.eq(fires(self.o)),
            results.o.ready.eq(fires(self.o) & notes.o.p.expects),
        ]
        return m
