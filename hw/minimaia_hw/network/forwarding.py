"""The crossbar that takes received frames to the cipher, or on to another port."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.arbiter import Merge, RoundRobin
from ..parts.buffers import flow
from ..parts.guard import Guard
from ..parts.logic import Expression, any_of, copy, fires, one_hot_select, parity, register, wire
from . import headers
from .headers import halves
from .ports import PORT_BITS, ROUTED_WORD, WORD, Lookup

_NOWHERE, _HERE = 0, (1 << PORT_BITS) - 1
"""Where a frame goes, if not to the port one below the number."""


class Steering(wiring.Component):
    """Mark the words of each frame with where it goes.

    That is `_HERE` unless its MAC address is another chip's. It then `asks` for the route to `wanted`, which
    is `found` in the cycle after it is `granted`.
    """

    chip: Signal
    i: stream.Interface
    o: stream.Interface
    asks: Signal
    wanted: Signal
    granted: Signal
    found: Signal

    def __init__(self) -> None:
        lookup = {"asks": Out(1), "wanted": Out(16), "granted": In(1), "found": In(PORT_BITS)}
        streams = {"i": In(stream.Signature(WORD)), "o": Out(stream.Signature(ROUTED_WORD))}
        super().__init__({"chip": In(16)} | streams | lookup)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # With a frame's first word held and its second at the input, the whole address is in view.
        word, held, decided, answered = register(WORD), Signal(), Signal(), Signal()
        target = register(PORT_BITS)
        prefix, destination = halves(self.i.p.data)
        m.d.comb += [
            self.o.valid.eq(held & decided),
            *copy(self.o.p, word, "data last"),
            self.o.p.port.eq(target),
            self.i.ready.eq(~held | fires(self.o)),
            self.wanted.eq(destination),
        ]
        with m.If(self.i.ready):
            m.d.sync += held.eq(self.i.valid)
        with m.If(fires(self.i)):
            m.d.sync += word.eq(self.i.payload)
        with m.If(fires(self.o) & word.last):
            m.d.sync += decided.eq(0)

        m.d.sync += answered.eq(self.granted)
        with m.If(answered):
            m.d.sync += [target.eq(self.found), decided.eq(1)]
        with m.Elif(self.asks):
            m.d.sync += self.asks.eq(~self.granted)
        with m.Elif(held & ~decided):
            of_a_chip = (halves(word.data)[1] == headers.MAC_PREFIX[0]) & (prefix == headers.MAC_PREFIX[1])
            passes = wire(m, of_a_chip & (destination != self.chip))
            m.d.sync += [target.eq(_HERE), decided.eq(~passes), self.asks.eq(passes)]

        if isinstance(platform, Guard):
            expected = register(1)
            with m.If(fires(self.i)):
                m.d.sync += expected.eq(parity(self.i.payload))
            platform.check(m, platform.inspects(self.o), parity(word) ^ expected)
        return m


class Crossbar(wiring.Component):
    """Take each port's frames to the port of their route, or `here`. Each output serves the ports in turn.

    A frame with no route, or one to a `congested` port, is thrown away at once so as not to hold up the
    frames behind it. Its own port's bit of `dropped` then pulses.
    """

    chip: Signal
    i: list[stream.Interface]
    o: list[stream.Interface]
    here: stream.Interface
    lookup: Expression
    congested: Signal
    dropped: Signal

    def __init__(self, ports: int) -> None:
        super().__init__(
            {
                "chip": In(16),
                "i": In(stream.Signature(WORD)).array(ports),
                "o": Out(flow(WORD)).array(ports),
                "here": Out(stream.Signature(WORD)),
                "lookup": Out(Lookup()),
                "congested": In(ports),
                "dropped": Out(ports),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ports = len(self.i)
        merges = {target: Merge(WORD, ports, end="last") for target in (_HERE, *range(1, ports + 1))}
        for (target, merge), output in zip(merges.items(), [self.here, *self.o], strict=True):
            m.submodules[f"merge{target}"] = merge
            m.d.comb += [output.valid.eq(merge.o.valid), output.payload.eq(merge.o.payload)]
            m.d.comb += merge.o.ready.eq(output.ready)

        m.submodules.arbiter = arbiter = RoundRobin(ports)
        steerings = [Steering() for _ in range(ports)]
        m.d.comb += [
            arbiter.requests.eq(Cat(steering.asks for steering in steerings)),
            arbiter.taken.eq(1),
            self.lookup.chip.valid.eq(arbiter.requests.any()),
            self.lookup.chip.payload.eq(one_hot_select(arbiter.grant, [each.wanted for each in steerings])),
        ]
        found = self.lookup.port
        target_found = wire(m, Mux(self.congested.shift_left(1).bit_select(found, 1), _NOWHERE, found))
        for port, steering in enumerate(steerings):
            m.submodules[f"steering{port}"] = steering
            wiring.connect(m, wiring.flipped(self.i[port]), steering.i)
            words, inputs = steering.o, {target: merge.i[port] for target, merge in merges.items()}
            for target, merged in inputs.items():
                m.d.comb += merged.valid.eq(words.valid & (words.p.port == target))
                m.d.comb += copy(merged.p, words.p, "data last")
            m.d.comb += [
                steering.chip.eq(self.chip),
                steering.granted.eq(arbiter.grant[port]),
                steering.found.eq(target_found),
                words.ready.eq((words.p.port == _NOWHERE) | any_of(each.ready for each in inputs.values())),
                self.dropped[port].eq(words.valid & words.p.last & (words.p.port == _NOWHERE)),
            ]
        return m
