"""The Verilog writer, against Amaranth's own simulator on random designs."""

import operator
import random

import cocotb
import pytest
from amaranth import Array, Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from verif.benches.kit.bench import start

BINARY = [
    getattr(operator, name) for name in ("add", "sub", "mul", "and_", "or_", "xor", "eq", "ne", "lt", "ge")
]
UNARY = ["__neg__", "__invert__", "__abs__", "any", "all", "xor", "bool", "as_signed", "as_unsigned"]
WIDTHS = (1, 3, 8, 13, 33, 70)


class RandomLogic(wiring.Component):
    """Every kind of expression, shared between wires and registers that nested conditions assign in parts."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        super().__init__({"i": In(96), "o": Out(4 * sum(WIDTHS))})

    def elaborate(self, platform):
        m = Module()
        registers = [Signal(width, init=self.random.getrandbits(width)) for width in 2 * WIDTHS]
        self.values = [*registers, self.i[:5], self.i[5:21].as_signed(), self.i[21:]]
        wires = []
        for width in 2 * WIDTHS:
            wires.append(Signal(width, init=self.random.getrandbits(width)))
            self.statements(m, "comb", wires[-1:], 2)
            self.values += self.random.choices([wires[-1], self.expression(2)[:width]])
        self.conditions = [self.expression(1)[0] for _ in range(3)]
        for _ in range(8):
            self.statements(m, "sync", registers, 3)
        m.d.comb += self.o.eq(Cat(registers, wires))
        return ResetInserter(self.i[:5].all())(m)

    def expression(self, depth):
        pick = self.random.choice
        if not depth:
            return pick(self.values)
        a, b = self.expression(depth - 1), self.expression(self.random.randrange(depth))
        small = self.expression(0)[: pick([1, 2, 4])]
        forms = [
            *3 * [lambda: pick(BINARY)(a, pick([b, b, -3, 5]))],
            lambda: getattr(a, pick(UNARY))(),
            lambda: pick([operator.lshift, operator.rshift])(a, small),
            # Past the end, Amaranth's simulator extends rightly only a value that arithmetic has normalised.
            lambda: pick([(a + 0).bit_select, (a + 0).word_select])(small, pick([1, 3, 4])),
            lambda: Mux(small, a, b),
            lambda: Array([a, b, 7])[small].as_value(),
            lambda: Cat(a[len(a) // 2 :], 1, b),
        ]
        value = pick(forms)()
        return value[:80] if len(value) > 80 else value

    def statements(self, m, domain, targets, depth):
        pick = self.random.choice
        for _ in range(pick([1, 2, 3])):
            form = pick(["assign", "if", "switch"]) if depth else "assign"
            if form == "assign":
                target = pick(targets)
                m.d[domain] += pick([target, target[: len(target) // 2 + 1], target[len(target) // 3 :]]).eq(
                    self.expression(2)
                )
            elif form == "if":
                for branch in (m.If, m.Elif)[: pick([1, 2])]:
                    with branch(pick(self.conditions) if domain == "sync" else self.expression(1)[0]):
                        self.statements(m, domain, targets, depth - 1)
                with m.Else():
                    self.statements(m, domain, targets, 0)
            else:
                with m.Switch(Cat(self.expression(1)[0], self.i.word_select(pick(range(8)), 2))):
                    for _ in range(pick([1, 3])):
                        with m.Case(*("".join(self.random.choices("01-", k=3)) for _ in range(pick([1, 2])))):
                            self.statements(m, domain, targets, depth - 1)


def design(config, seed):
    return RandomLogic(seed)


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 20))]
)
def test_writer(simulate, seed):
    simulate(seed=seed)


@cocotb.test()
async def verilator_and_amaranth_agree_in_every_cycle(dut):
    bench = await start(dut)
    inputs, outputs = [bench.random.getrandbits(96) for _ in range(300)], []

    def agent():
        for value in inputs:
            dut.i.value = value
            yield
            outputs.append(int(dut.o.value))

    bench.spawn(agent())
    await bench.until(lambda: len(outputs) == len(inputs), "the outputs")

    model = design(bench.config, **bench.options)

    async def compare(context):
        for cycle, (value, output) in enumerate(zip(inputs, outputs, strict=True)):
            context.set(model.i, value)
            assert context.get(model.o) == output, f"{cycle=}, {value=:#x}"
            await context.tick()

    simulator = Simulator(model)
    simulator.add_clock(1e-6)
    simulator.add_testbench(compare)
    simulator.run()
