"""All of the NIC below its transport."""

from amaranth import Cat, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..parts.logic import Expression, assign, copy
from ..spec.config import Config
from .deframing import Parser, Verifier
from .forwarding import Crossbar
from .framing import SEQUENCE_BITS, Framer
from .gcm import Cipher
from .port_sides import Inlet, Outlet
from .ports import Gmii, LinkPort
from .routes import Routes


class LinkLayer(wiring.Component):
    """Frame, encrypt and send the transport's packets, give it those that arrive, and forward the rest.

    ```text
    send -> Framer -> Cipher -> Outlet -> pins -> Inlet -> Crossbar -> Parser -> Cipher -> Verifier -> receive
                                   ^--------------------------'
    ```
    """

    transport: Expression
    gmii: list[Expression]

    def __init__(self, config: Config, *, sequence_bits: int = SEQUENCE_BITS) -> None:
        self._config, self._sequence_bits = config, sequence_bits
        ports = config.network_ports
        super().__init__({"transport": In(LinkPort(ports)), "gmii": Out(Gmii()).array(ports)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        transport, ports = self.transport, len(self.gmii)
        m.submodules.cipher = cipher = Cipher()
        m.submodules.framer = framer = Framer(ports, self._sequence_bits)
        m.submodules.routes = routes = Routes(self._config.network_chips, ports)
        m.submodules.crossbar = crossbar = Crossbar(ports)
        m.submodules.parser = parser = Parser()
        m.submodules.verifier = verifier = Verifier()
        for source, sink in [
            (wiring.flipped(transport.key), cipher.key),
            (wiring.flipped(transport.route), routes.write),
            (wiring.flipped(transport.lookup), routes.lookups[0]),
            (crossbar.lookup, routes.lookups[1]),
            (wiring.flipped(transport.send), framer.i),
            (framer.message, cipher.encrypt.message),
            (framer.o, cipher.encrypt.i),
            (crossbar.here, parser.i),
            (parser.message, cipher.decrypt.message),
            (parser.o, cipher.decrypt.i),
            (cipher.decrypt.o, verifier.i),
            (verifier.o, wiring.flipped(transport.receive)),
        ]:
            wiring.connect(m, source, sink)

        sealed = cipher.encrypt.o
        inlets, outlets = [Inlet() for _ in range(ports)], [Outlet() for _ in range(ports)]
        for port, (pins, inlet, outlet) in enumerate(zip(self.gmii, inlets, outlets, strict=True)):
            m.submodules[f"inlet{port}"], m.submodules[f"outlet{port}"] = inlet, outlet
            wiring.connect(m, inlet.o, crossbar.i[port])
            wiring.connect(m, crossbar.o[port], outlet.passing)
            m.d.comb += [
                *(inlet.rxd.eq(pins.rxd), inlet.rx_dv.eq(pins.rx_dv), inlet.rx_er.eq(pins.rx_er)),
                *(pins.txd.eq(outlet.txd), pins.tx_en.eq(outlet.tx_en), pins.tx_er.eq(0)),
                crossbar.congested[port].eq(outlet.congested),
                outlet.started.eq(framer.started[port]),
                outlet.own.valid.eq(sealed.valid & (sealed.p.port == port)),
                *copy(outlet.own.p, sealed.p, "data last"),
            ]

        can_send = cipher.keyed & ~framer.spent
        m.d.comb += [
            *(block.chip.eq(transport.chip) for block in (framer, crossbar, parser, verifier)),
            framer.generation.eq(transport.generation),
            framer.open.eq(Mux(can_send, Cat(outlet.open for outlet in outlets), 0)),
            transport.room.eq(Mux(can_send, Cat(outlet.room for outlet in outlets), 0)),
            sealed.ready.eq(1),
            parser.keyed.eq(cipher.keyed),
            transport.keyed.eq(cipher.keyed),
            transport.spent.eq(framer.spent),
        ]
        m.d.sync += assign(
            transport.events,
            frames=sealed.valid & sealed.p.last,
            received=verifier.received,
            damaged=sum(inlet.damaged for inlet in inlets),
            rejected=sum(inlet.rejected for inlet in inlets) + parser.rejected + verifier.rejected,
            dropped=sum(
                Cat(*(each.dropped for each in inlets), *(each.dropped for each in outlets), crossbar.dropped)
            ),
            forwarded=sum(outlet.forwarded for outlet in outlets),
            port_bytes=Cat(outlet.counted for outlet in outlets),
        )
        return m
