"""A small design with a chip's pins and four Ethernet ports, which sends what its registers ask for.

Run as `python standin.py FILE` to write its Verilog.
"""

import sys
import zlib
from enum import IntEnum, auto
from pathlib import Path

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.network import GAP_BYTES, MAC_ADDRESS

PORTS = 4
CONFIG = Config(network_ports=PORTS, memory_mib=64)
PREAMBLE = bytes.fromhex("55555555555555d5")


class Reg(IntEnum):
    """Word addresses. Each port has its own, from 16 * port."""

    LOAD = 0
    """Adds a byte to what the port sends. Bit 8 is its `tx_er`."""
    SENDS = auto()
    """How many more times the port sends that. Writing 0 stops it at once."""
    BUSY = auto()
    """Counts down. `trace_cycle` counts, and `irq` is low, while any port is busy or has more to send."""
    SENT_AT = auto()
    """When the last frame began."""
    HEARD_AT = auto()
    FRAMES = auto()
    BYTES = auto()
    HASH = auto()
    """Of all bytes received: see `hashed`."""
    TIMES = auto()
    """The sum of the cycles at which frames began to arrive."""
    LOADED = auto()


def hashed(*frames):
    value = 0
    for frame in frames:
        for byte in PREAMBLE + frame:
            value = (33 * value + byte) % 2**32
    return value


def frame(source, target, size=64, fill=0):
    """Ethernet, with the length where IPv4 has it, and a good FCS."""
    addresses = (MAC_ADDRESS + target).to_bytes(6) + (MAC_ADDRESS + source).to_bytes(6)
    body = addresses + b"\x08\x00\x45\x00" + (size - 18).to_bytes(2) + fill.to_bytes(4)
    body += bytes(index % 251 for index in range(size - 4 - len(body)))
    return body + zlib.crc32(body).to_bytes(4, "little")


def get(chip, port, name):
    return chip.read_register(4 * (16 * port + name))


def put(chip, port, name, value):
    chip.write_register(4 * (16 * port + name), value)


def load(chip, port, data):
    put(chip, port, Reg.LOADED, 0)
    for byte in (*PREAMBLE, *data):
        put(chip, port, Reg.LOAD, byte)


def design(config):
    """In place of `build.chip`."""
    from minimaia_sim.rtl import build

    return build.Design(config.word_bytes, (Path(__file__),), (__file__,))


def _port(m, number, now, written, value):
    """Returns its registers and its pins. `written(name)` is high when the host writes `value` there."""
    from amaranth import Signal
    from amaranth.lib.memory import Memory

    widths = {"txd": 8, "tx_en": 1, "tx_er": 1, "rxd": 8, "rx_dv": 1, "rx_er": 1}
    pins = [Signal(width, name=f"gmii{number}_{name}") for name, width in widths.items()]
    txd, tx_en, tx_er, rxd, rx_dv, _ = pins
    reg = {name: Signal(32, name=f"{name.name.lower()}{number}") for name in Reg}
    m.submodules[f"ram{number}"] = ram = Memory(shape=9, depth=2048, init=[])
    write, read = ram.write_port(), ram.read_port()
    place, was_sending, was_hearing = Signal(12), Signal(), Signal()

    def add(name, amount):
        return reg[name].eq(reg[name] + amount)

    m.d.comb += [write.addr.eq(reg[Reg.LOADED]), write.data.eq(value), write.en.eq(written(Reg.LOAD))]
    m.d.comb += [read.addr.eq(place), txd.eq(read.data), tx_er.eq(read.data[8] & tx_en)]
    m.d.sync += [add(Reg.LOADED, write.en), add(Reg.BUSY, -(reg[Reg.BUSY] != 0))]
    m.d.sync += [tx_en.eq(0), place.eq(0), was_sending.eq(tx_en), was_hearing.eq(rx_dv)]
    with m.If(reg[Reg.SENDS] != 0):
        m.d.sync += [tx_en.eq(place < reg[Reg.LOADED]), place.eq(place + 1)]
        with m.If(place == reg[Reg.LOADED] + GAP_BYTES - 1):
            m.d.sync += [place.eq(0), add(Reg.SENDS, -1)]
    with m.If(tx_en & ~was_sending):
        m.d.sync += reg[Reg.SENT_AT].eq(now)
    with m.If(rx_dv):
        m.d.sync += [add(Reg.BYTES, 1), add(Reg.HASH, 32 * reg[Reg.HASH] + rxd)]
        with m.If(~was_hearing):
            m.d.sync += [add(Reg.FRAMES, 1), add(Reg.TIMES, now), reg[Reg.HEARD_AT].eq(now)]
    for name in Reg.SENDS, Reg.BUSY, Reg.LOADED:
        with m.If(written(name)):
            m.d.sync += reg[name].eq(value)
    return reg, pins


def verilog():
    from amaranth import Cat, Module, Signal

    from minimaia_hw.verilog.writer import with_ports

    def bus(prefix, **widths):
        widths |= {
            channel + role: 1 for channel in ("aw", "w", "b", "ar", "r") for role in ("valid", "ready")
        }
        return {name: Signal(bits, name=prefix + name) for name, bits in widths.items()}

    s = bus("s_axil_", awaddr=17, wdata=32, wstrb=4, bresp=2, araddr=17, rdata=32, rresp=2)
    request = {"id": 1, "addr": 32, "len": 8, "size": 3, "burst": 2}
    driven = {channel + name: bits for channel in ("aw", "ar") for name, bits in request.items()}
    driven |= {"wdata": 8 * CONFIG.word_bytes, "wstrb": CONFIG.word_bytes, "wlast": 1}
    axi = bus("m_axi_", **driven, bid=1, bresp=2, rid=1, rdata=8 * CONFIG.word_bytes, rresp=2, rlast=1)
    irq, now, counted = Signal(name="irq"), Signal(32), Signal(48, name="trace_cycle")
    events = [Signal(4, name=f"trace_{name}") for name in ("started", "completed")]

    m = Module()
    unused = [axi[name] for name in (*driven, "awvalid", "wvalid", "arvalid", "bready", "rready")]
    m.d.comb += [pin.eq(0) for pin in (*unused, s["bresp"], s["rresp"], events[1])]
    m.d.comb += [s[name].eq(1) for name in ("awready", "wready", "arready")]
    m.d.sync += [now.eq(now + 1), s["bvalid"].eq(s["awvalid"]), s["rvalid"].eq(s["arvalid"])]
    signals, working = [irq, counted, *events, *s.values(), *axi.values()], []
    for number in range(PORTS):

        def written(name, base=16 * number):
            return s["awvalid"] & (s["awaddr"][2:] == base + name)

        reg, pins = _port(m, number, now, written, s["wdata"])
        signals += pins
        working += [reg[Reg.SENDS], reg[Reg.BUSY]]
        m.d.comb += events[0][number].eq(written(Reg.BUSY))
        for name in Reg:
            with m.If(s["arvalid"] & (s["araddr"][2:] == 16 * number + name)):
                m.d.sync += s["rdata"].eq(reg[name])
    m.d.comb += irq.eq(Cat(value.any() for value in working) == 0)
    m.d.sync += counted.eq(counted + ~irq)
    return with_ports(m, "minimaia", {pin.name: (pin, None) for pin in signals}, initial_values=False)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(verilog())
