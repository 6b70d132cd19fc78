"""A LiteX SoC: VexRiscv and the exported `fpga` chip share 32 MiB of SDRAM through LiteDRAM."""

from collections.abc import Sequence

from litedram.frontend.axi import LiteDRAMAXI2Native
from litedram.modules import MT48LC4M16
from litedram.phy.model import SDRAMPHYModel
from litex.build.generic_platform import Pins, Subsignal
from litex.build.sim import SimPlatform
from litex.soc.cores.gpio import GPIOOut
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect.axi import AXIInterface, AXILiteInterface
from migen import ClockSignal, Instance, ResetSignal
from migen.genlib.io import CRG

CLOCK_HZ = 50_000_000
REGISTERS = 0x8000_0000  # VexRiscv caches nothing from here on.
ADDRESS_BITS = 17

SERIAL = {"valid": 1, "ready": 1, "data": 8}
PINS = [
    ("sys_clk", 0, Pins(1)),
    ("leds", 0, Pins(2)),
    ("serial", 0, *(Subsignal(f"{e}_{s}", Pins(n)) for e in ("source", "sink") for s, n in SERIAL.items())),
]

# Each channel's signals, beside `valid` and `ready`.
AXI_LITE = {"aw": "addr", "w": "data strb", "b": "resp", "ar": "addr", "r": "data resp"}
BURST = "id addr len size burst"
AXI = {"aw": BURST, "w": "data strb last", "b": "id resp", "ar": BURST, "r": "id data resp last"}


def make_soc(dram: Sequence[int]) -> SoCCore:
    """`dram` is the first 32-bit words of the SDRAM. A board has its own platform, clock and PHY."""
    platform = SimPlatform("SIM", list(PINS))
    soc = SoCCore(
        platform,
        CLOCK_HZ,
        cpu_type="vexriscv",
        cpu_variant="standard",
        integrated_rom_size=0x8000,
        integrated_sram_size=0x4000,
        uart_name="sim",
        timer_uptime=True,
    )
    soc.crg = CRG(platform.request("sys_clk"))
    soc.leds = GPIOOut(platform.request("leds"))

    # Four x16 parts are as wide as the chip's port. An L2 would hide the CPU's writes from the chip.
    part = MT48LC4M16(CLOCK_HZ, "1:1")
    soc.phy = SDRAMPHYModel(part, data_width=64, clk_freq=CLOCK_HZ, init=list(dram))
    soc.add_sdram("sdram", phy=soc.phy, module=part, l2_cache_size=0)

    registers = AXILiteInterface(data_width=32, address_width=32)
    soc.bus.add_slave("minimaia", registers, SoCRegion(REGISTERS, 1 << ADDRESS_BITS, cached=False))
    memory = AXIInterface(data_width=64, address_width=32)
    soc.dma = LiteDRAMAXI2Native(memory, soc.sdram.crossbar.get_port(), base_address=soc.mem_map["main_ram"])

    ports = {"i_clk": ClockSignal(), "i_rst": ResetSignal()}
    for prefix, bus, channels in (("s_axil", registers, AXI_LITE), ("m_axi", memory, AXI)):
        for channel, names in channels.items():
            chip_sends = (channel in ("b", "r")) == (bus is registers)
            for name in (*names.split(), "valid", "ready"):
                direction = "o" if chip_sends != (name == "ready") else "i"
                ports[f"{direction}_{prefix}_{channel}{name}"] = getattr(getattr(bus, channel), name)
    for name in ("i_s_axil_awaddr", "i_s_axil_araddr"):
        ports[name] = ports[name][:ADDRESS_BITS]
    soc.specials += Instance("minimaia", **ports)
    return soc
