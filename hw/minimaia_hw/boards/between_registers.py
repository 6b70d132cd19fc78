"""A stand-in for a board, to find a design's highest clock."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..parts.logic import register


class BetweenRegisters(wiring.Component):
    """A design with a register on every port, and so few pins that nothing in it can be optimised away."""

    i: Signal
    o: Signal

    def __init__(self, design: wiring.Component) -> None:
        self._design = design
        super().__init__({"i": In(1), "o": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.design = design = self._design
        ports = [(member.flow, Value.cast(port)) for _, member, port in design.signature.flatten(design)]
        inputs, outputs = (Cat(port for flow, port in ports if flow == wanted) for wanted in (In, Out))
        driven, sampled, folded = register(len(inputs)), register(len(outputs)), register(len(outputs))
        m.d.sync += [driven.eq(Cat(self.i, driven)), sampled.eq(outputs), folded.eq(sampled ^ folded[1:])]
        m.d.comb += [inputs.eq(driven), self.o.eq(folded[0])]
        return m
