"""Fair arbitration."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from .buffers import output_register
from .guard import Guard
from .logic import Expression, any_of, bundle, one_hot_select, parity, register, wire


class RoundRobin(wiring.Component):
    """Grant one of the requests, combinationally. Once a grant is `taken`, its holder comes last."""

    requests: Signal
    taken: Signal
    grant: Signal

    def __init__(self, count: int) -> None:
        super().__init__({"requests": In(count), "taken": In(1), "grant": Out(count)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        count = len(self.requests)
        after_last = Signal(count)
        preferred = wire(m, self.requests & after_last)
        eligible = wire(m, Mux(preferred.any(), preferred, self.requests))
        behind = wire(m, any_of([Const(0), *(eligible.shift_left(i) for i in range(1, count))])[:count])
        m.d.comb += self.grant.eq(eligible & ~behind)
        with m.If(self.taken & self.requests.any()):
            m.d.sync += after_last.eq(behind)
        return m


class Merge(wiring.Component):
    """Merge streams of packets fairly. A packet ends with the beat whose field `end` is set.

    Latency 1, one beat a cycle. Each `ready` depends combinationally on `o.ready` and every `valid`.
    """

    i: list[stream.Interface]
    o: stream.Interface

    def __init__(self, shape: Expression, count: int, end: str = "tail") -> None:
        self._end = end
        super().__init__({"i": In(stream.Signature(shape)).array(count), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.arbiter = arbiter = RoundRobin(len(self.i))
        locked_out = Signal(len(self.i))
        offered = arbiter.requests.any()
        payload, free = output_register(m, self.o, offered)
        chosen = bundle(self.o.payload.shape())
        m.d.comb += [
            arbiter.requests.eq(Cat(port.valid for port in self.i) & ~locked_out),
            arbiter.taken.eq(free),
            chosen.eq(one_hot_select(arbiter.grant, [port.payload for port in self.i])),
        ]
        m.d.comb += [port.ready.eq(free & arbiter.grant[index]) for index, port in enumerate(self.i)]
        with m.If(free & offered):
            m.d.sync += [payload.eq(chosen), locked_out.eq(Mux(chosen[self._end], 0, ~arbiter.grant))]
        if isinstance(platform, Guard):
            expected = register(1)
            with m.If(free & offered):
                m.d.sync += expected.eq(parity(chosen))
            platform.check(m, platform.inspects(self.o), parity(payload) ^ expected)
        return m
