"""A small design with the chip's ports, which makes whatever bus traffic its registers ask for.

Run as `python standin.py WORD_BYTES FILE` to write its Verilog.
"""

import sys
from enum import IntEnum, auto
from pathlib import Path

ROM = (11, 22, 33, 44)
DEAF = 0x1FC
"""A read at this address is never answered."""


class Reg(IntEnum):
    """Word addresses."""

    READ_ADDRESS = 0
    READS = auto()
    """Bursts still to ask for, each after the last."""
    WRITE_ADDRESS = auto()
    WRITES = auto()
    WRITE_DATA_BURSTS = auto()
    LEN = auto()
    DATA = auto()
    """In every 32 bits of a written beat; counts up."""
    STROBES = auto()
    """For every four bytes."""
    MISTAKE = auto()
    REFUSE = auto()
    """Holds rready and bready low."""
    ALARM = auto()
    """Counts down, and irq is high at 1."""
    READ_BEATS = auto()
    READ_LASTS = auto()
    READ_SUM = auto()
    """Of the top 32 bits of each beat."""
    RRESP = auto()
    WRITE_BEATS = auto()
    RESPONSES = auto()
    BRESP = auto()
    AR_TIME = auto()
    R_TIME = auto()
    W_TIME = auto()
    B_TIME = auto()
    UNRESET = auto()
    RAM = auto()
    """The word at LEN, as is ROM."""
    ROM = auto()


class Mistake(IntEnum):
    SIZE = 1
    BURST = auto()
    ID = auto()
    EARLY_LAST = auto()
    NO_LAST = auto()
    RESTLESS_DATA = auto()


def verilog(word_bytes):
    from amaranth import Cat, Const, Module, Mux, Signal
    from amaranth.lib.memory import Memory

    from minimaia_hw.verilog.writer import with_ports

    def ports(prefix, handshakes, **widths):
        widths |= {channel + role: 1 for channel in handshakes for role in ("valid", "ready")}
        return type(prefix, (), {name: Signal(bits, name=prefix + name) for name, bits in widths.items()})

    channels = ("aw", "w", "b", "ar", "r")
    s = ports("s_axil_", channels, awaddr=17, wdata=32, wstrb=4, bresp=2, araddr=17, rdata=32, rresp=2)
    request = {"id": 1, "addr": 32, "len": 8, "size": 3, "burst": 2}
    axi = ports(
        "m_axi_",
        channels,
        **{channel + name: bits for channel in ("aw", "ar") for name, bits in request.items()},
        **{"wdata": 8 * word_bytes, "wstrb": word_bytes, "wlast": 1, "bid": 1, "bresp": 2},
        **{"rid": 1, "rdata": 8 * word_bytes, "rresp": 2, "rlast": 1},
    )
    m = Module()
    irq, now, beat = Signal(name="irq"), Signal(32), Signal(8)
    reg = {name: Signal(32, name=name.name.lower(), reset_less=name is Reg.UNRESET) for name in Reg}

    def add(name, amount):
        return reg[name].eq(reg[name] + amount)

    def mistake(kind):
        return reg[Reg.MISTAKE] == kind

    m.d.sync += now.eq(now + 1)
    m.d.comb += irq.eq(reg[Reg.ALARM] == 1)
    with m.If(reg[Reg.ALARM] > 1):
        m.d.sync += add(Reg.ALARM, -1)

    for channel, address, count in (
        ("ar", Reg.READ_ADDRESS, Reg.READS),
        ("aw", Reg.WRITE_ADDRESS, Reg.WRITES),
    ):
        values = {
            "valid": reg[count] != 0,
            "addr": reg[address],
            "len": reg[Reg.LEN],
            "size": Mux(mistake(Mistake.SIZE), 0, word_bytes.bit_length() - 1),
            "burst": Mux(mistake(Mistake.BURST), 2, 1),
            "id": mistake(Mistake.ID),
        }
        m.d.comb += [getattr(axi, channel + name).eq(value) for name, value in values.items()]
        with m.If(values["valid"] & getattr(axi, channel + "ready")):
            m.d.sync += [add(count, -1), add(address, (reg[Reg.LEN] + 1) * word_bytes)]

    m.d.comb += [
        axi.wvalid.eq(reg[Reg.WRITE_DATA_BURSTS] != 0),
        axi.wdata.eq(Mux(mistake(Mistake.RESTLESS_DATA), now, reg[Reg.DATA]).replicate(word_bytes // 4)),
        axi.wstrb.eq(reg[Reg.STROBES][:4].replicate(word_bytes // 4)),
        axi.wlast.eq((beat == reg[Reg.LEN]) & ~mistake(Mistake.NO_LAST) | mistake(Mistake.EARLY_LAST)),
        Cat(axi.rready, axi.bready).eq(Mux(reg[Reg.REFUSE], 0, 3)),
    ]
    with m.If(axi.arvalid & axi.arready):
        m.d.sync += reg[Reg.AR_TIME].eq(now)
    with m.If(axi.rvalid & axi.rready):
        m.d.sync += [
            add(Reg.READ_BEATS, 1),
            add(Reg.READ_LASTS, axi.rlast),
            add(Reg.READ_SUM, axi.rdata[-32:]),
        ]
        m.d.sync += [reg[Reg.RRESP].eq(axi.rresp), reg[Reg.R_TIME].eq(now)]
    with m.If(axi.wvalid & axi.wready):
        m.d.sync += [add(Reg.WRITE_BEATS, 1), add(Reg.DATA, 1), reg[Reg.W_TIME].eq(now), beat.eq(beat + 1)]
        with m.If(beat == reg[Reg.LEN]):
            m.d.sync += [beat.eq(0), add(Reg.WRITE_DATA_BURSTS, -1)]
    with m.If(axi.bvalid & axi.bready):
        m.d.sync += [add(Reg.RESPONSES, 1), reg[Reg.BRESP].eq(axi.bresp), reg[Reg.B_TIME].eq(now)]

    m.submodules.ram = ram = Memory(shape=32, depth=4, init=[])
    m.submodules.rom = rom = Memory(shape=32, depth=4, init=ROM)
    readable = dict(reg)
    for name, memory in ((Reg.RAM, ram), (Reg.ROM, rom)):
        port = memory.read_port()
        m.d.comb += port.addr.eq(reg[Reg.LEN])
        readable[name] = port.data
    port = ram.write_port()
    m.d.comb += [port.addr.eq(reg[Reg.LEN]), port.data.eq(reg[Reg.RAM]), port.en.eq(reg[Reg.RAM] != 0)]

    # The data is taken a cycle after the address, so the host must track the two apart.
    address = Signal(15)
    m.d.comb += [
        s.awready.eq(~s.wready & ~s.bvalid),
        s.arready.eq(~s.rvalid),
        Cat(s.bresp, s.rresp).eq(Const(0)),
    ]
    with m.If(s.bready):
        m.d.sync += s.bvalid.eq(0)
    with m.If(s.rready):
        m.d.sync += s.rvalid.eq(0)
    with m.If(s.awvalid & s.awready):
        m.d.sync += [address.eq(s.awaddr[2:]), s.wready.eq(1)]
    with m.If(s.wvalid & s.wready):
        m.d.sync += [s.wready.eq(0), s.bvalid.eq(1)]
        for name in Reg:
            with m.If(address == name):
                m.d.sync += reg[name].eq(s.wdata)
    with m.If(s.arvalid & s.arready & (s.araddr != DEAF)):
        m.d.sync += s.rvalid.eq(1)
        for name in Reg:
            with m.If(s.araddr[2:] == name):
                m.d.sync += s.rdata.eq(readable[name])

    signals = [value for bus in (s, axi) for value in vars(bus).values() if isinstance(value, Signal)]
    trace = [
        Signal(48, name="trace_cycle"),
        *(Signal(4, name=f"trace_{n}") for n in ("started", "completed")),
    ]
    m.d.comb += [port.eq(0) for port in trace]
    return with_ports(
        m, "minimaia", {port.name: (port, None) for port in (irq, *trace, *signals)}, initial_values=False
    )


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(verilog(int(sys.argv[1])))
