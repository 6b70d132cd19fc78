"""Resetting a part of the chip, and stopping its clock."""

from amaranth import (
    ClockDomain,
    ClockSignal,
    DomainRenamer,
    Elaboratable,
    Fragment,
    Instance,
    Module,
    ResetSignal,
)

from .logic import Expression

CLOCK_GATE = "clock_gate"
"""The Verilog writer supplies this module."""


class ResetDomain:
    """The chip's clock, with a reset that `reset` raises as well as `rst`.

    Unlike `ResetInserter`, it reaches into repeated blocks, and gives each register only one reset to test.

    `awake` is a promise that while it is low, a clock edge would change nothing that matters. A simulator may
    then skip the domain, wires and all. Hardware keeps its one clock.
    """

    def __init__(self, m: Module, name: str, reset: Expression, *, awake: Expression = None) -> None:
        self._name, domain = name, ClockDomain(name, local=True)
        m.domains += domain
        # Under the usual names, or equal blocks in two domains would be different Verilog modules.
        domain.clk.name, domain.rst.name = "clk", "rst"  # type: ignore[attr-defined]
        if awake is None:
            m.d.comb += ClockSignal(name).eq(ClockSignal())
        else:
            m.submodules[f"{name}_gate"] = Instance(
                CLOCK_GATE,
                i_clock=ClockSignal(),
                i_awake=awake | ResetSignal(name),
                o_gated=ClockSignal(name),
            )
        m.d.comb += ResetSignal(name).eq(ResetSignal() | reset)

    def over(self, block: Elaboratable, platform: object) -> Fragment:
        fragment: Fragment = DomainRenamer(self._name)(Fragment.get(block, platform))
        return fragment
