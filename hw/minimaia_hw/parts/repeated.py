"""Large blocks of which a design has many."""

from collections.abc import Callable

from amaranth import ClockSignal, Instance, Module, ResetSignal, Signal, Value
from amaranth.lib import wiring


def flat_ports(component: wiring.Component) -> dict[str, tuple[Signal, bool]]:
    """Each port under a name such as `m_axi_rdata`, and whether it is an input."""
    return {
        "_".join(map(str, path)): (signal, member.flow == wiring.In)
        for path, member, port in component.signature.flatten(component)
        # A stream that is always ready has a constant there, which is no port.
        if isinstance(signal := Value.cast(port), Signal)
    }


class Library(dict[str, wiring.Component]):
    """A platform that elaborates each kind of `Repeated` block once, by itself."""


class Repeated(wiring.Component):
    """What `make` gives. All that have the same `kind` must be alike."""

    def __init__(self, kind: str, make: Callable[[], wiring.Component]) -> None:
        self._kind, self._block = kind, make()
        super().__init__(self._block.signature)

    def elaborate(self, platform: object) -> Module | Instance:
        if not isinstance(platform, Library):
            m = Module()
            m.submodules.block = self._block
            wiring.connect(m, wiring.flipped(self), self._block)
            return m
        if platform.setdefault(self._kind, self._block) is not self._block:
            self._block._MustUse__used = True  # type: ignore[attr-defined]
        ports = [
            ("i" if is_input else "o", name, signal) for name, (signal, is_input) in flat_ports(self).items()
        ]
        return Instance(self._kind, ("i", "clk", ClockSignal()), ("i", "rst", ResetSignal()), *ports)
