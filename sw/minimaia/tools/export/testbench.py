"""A plain Verilog testbench, which replays what the driver did to the golden model."""

from dataclasses import replace
from importlib import resources
from string import Template

import numpy as np

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.registers import MAGIC, Hub, Status
from minimaia_sim.golden import ModelBackend

from ... import ops
from ...device import Device

IMAGE = "tb_minimaia.hex"
_NO_CABLE = """,
    .gmii{0}_txd(), .gmii{0}_tx_en(), .gmii{0}_tx_er(),
    .gmii{0}_rxd(8'h0), .gmii{0}_rx_dv(1'b0), .gmii{0}_rx_er(1'b0)"""


class _Recording(ModelBackend):
    """Notes what the host writes, from the last soft reset on."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.register_writes: list[tuple[int, int]] = []
        self.image = bytearray(config.memory_bytes)

    def write_register(self, address: int, value: int) -> None:
        self.register_writes = (
            [] if address == Hub.RESET.offset else [*self.register_writes, (address, value)]
        )
        super().write_register(address, value)

    def write_memory(self, address: int, data: bytes) -> None:
        self.image[address : address + len(data)] = data
        super().write_memory(address, data)


class _Template(Template):
    delimiter = "%%"


def testbench(config: Config) -> tuple[str, str]:
    """The Verilog, and its image: memory as the run starts, and then as it must end."""
    config = replace(config, memory_mib=1)
    backend = _Recording(config)
    with Device(config, backend) as dev:
        # Small, since Icarus is slow, but ragged and on every engine. The values need no random generator.
        x = dev.tensor(np.arange(3 * 40).reshape(3, 40) * 37 % 23 / 16 - 0.7, "bf16")
        w = dev.tensor(np.arange(10 * 40).reshape(10, 40) * 53 % 29 / 16 - 0.9, "mxfp4")
        bias = dev.tensor(np.arange(10) / 8)
        ops.linear(x, w, bias, activation="gelu", format="bf16").numpy()
        image = bytes(backend.image) + backend.read_memory(0, config.memory_bytes)

    words = np.frombuffer(image, np.uint8).reshape(-1, config.word_bytes)
    lines = (f"@{row:x} {words[row, ::-1].tobytes().hex()}\n" for row in np.flatnonzero(words.any(axis=1)))
    bench = _Template(resources.files(__package__).joinpath("tb_minimaia.v").read_text()).substitute(
        word_bytes=config.word_bytes,
        memory_address=f"{config.memory_address:x}",
        memory_bytes=config.memory_bytes,
        # With ECC, no command starts until the RAMs are wiped.
        most_cycles=20_000 + config.sram_ecc * max(config.sram_bytes, config.l2_bytes) // config.word_bytes,
        ethernet="".join(_NO_CABLE.format(port) for port in range(config.network_ports)),
        image=IMAGE,
        id_address=f"{Hub.ID.offset:x}",
        magic=f"{MAGIC:x}",
        status_address=f"{Hub.STATUS.offset:x}",
        idle=Status.IDLE.value,
        cycles_address=f"{Hub.CYCLES.offset:x}",
        writes="\n    ".join(
            f"write(17'h{address:x}, 32'h{value:x});" for address, value in backend.register_writes
        ),
    )
    return bench, "".join(lines)
