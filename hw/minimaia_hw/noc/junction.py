"""A node's routers in a mesh: one for each plane."""

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..parts.logic import Expression, fires
from ..spec.config import Config
from .flits import Client, Planes, place_layout
from .mesh import Direction, Turns
from .router import Router


class Junction(wiring.Component):
    """Ports are indexed by `Direction`. No plane waits for another.

    `words` says, a cycle later, how many words of data left by each port: one of each data plane at most.
    """

    routes: data.View
    i: list[Expression]
    o: list[Expression]
    words: list[Signal]

    def __init__(self, config: Config, turns: Turns) -> None:
        self._turns = turns
        ports = len(Direction)
        super().__init__(
            {
                "routes": In(place_layout(config)["routes"].shape),
                "i": In(Planes(config)).array(ports),
                "o": Out(Planes(config)).array(ports),
                "words": Out(2).array(ports),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for plane in self.o[0].signature.members:
            flit = getattr(self.o[0], plane).payload.shape()
            m.submodules[plane] = router = Router(flit, self._turns)
            for way in self._turns:
                m.d.comb += router.routes[way].eq(self.routes[way])
                wiring.connect(m, wiring.flipped(getattr(self.i[way], plane)), router.i[way])
                wiring.connect(m, router.o[way], wiring.flipped(getattr(self.o[way], plane)))

        for way in self._turns:
            requests, responses = self.o[way].requests, self.o[way].responses
            written = fires(requests) & requests.p.write
            read = fires(responses) & (responses.p.sender.client != Client.DMA_WRITE)
            m.d.sync += self.words[way].eq(written + read)
        return m
