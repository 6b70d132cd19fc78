"""The whole `Chip`, with the real driver behind cocotbext-axi's manager and its RAM as device memory."""

from dataclasses import replace

import cocotb
import numpy as np
import pytest
from cocotb.task import bridge, resume
from cocotbext.axi import AxiBus, AxiRam
from numpy.testing import assert_array_equal

import minimaia as mm
from minimaia_hw.chip import Chip
from minimaia_hw.spec.registers import PAGE_BYTES, Hub
from verif.benches.kit.axi import host, pause_at_random
from verif.benches.kit.bench import start
from verif.benches.kit.ports import axi_channel
from verif.chip.strays import WINDOW_MIB, try_strays


def design(config):
    return Chip(config)


@pytest.mark.parametrize("preset", ["fpga", pytest.param("tile", marks=pytest.mark.full)])
def test_chip(simulate, preset):
    simulate(preset)


class CocotbBackend:
    """A `Backend` for a driver that runs in a thread. Each call blocks while the simulation does its part."""

    timed = True

    def __init__(self, bench, config, stall):
        self._bench, self._host = bench, host(bench, stall)
        ram = AxiRam(AxiBus.from_prefix(bench.dut, "m_axi"), bench.dut.clk, size=2**32)
        pause_at_random(bench, ram, stall)
        self.read_memory = lambda at, size: bytes(ram.read(config.memory_address + at, size))
        self.write_memory = lambda at, data: ram.write(config.memory_address + at, data)

    @resume
    async def read_register(self, address):
        return await self._host.read_dword(address)

    @resume
    async def write_register(self, address, value):
        await self._host.write_dword(address, int(value))

    @resume
    async def wait(self, cycles):
        bench, end = self._bench, self._bench.cycle + cycles
        await bench.until(lambda: bench.ports.irq.bits() or bench.cycle >= end, "time to pass", cycles + 1)

    def close(self):
        pass


def forbid_unknowns(bench):
    """No output that means something may hold an X. Only a four-state simulator can fail this."""
    dut, bus = bench.dut, bench.ports.m_axi
    handshakes = [getattr(bus, name) for name in ("arvalid", "awvalid", "wvalid", "rready", "bready")]
    handshakes += [
        wire for name, wire in vars(bench.ports.s_axil).items() if name.endswith(("valid", "ready"))
    ]
    channels = [
        axi_channel(bus, "ar"),
        axi_channel(bus, "aw"),
        *(axi_channel(bench.ports.s_axil, n) for n in "rb"),
    ]

    def watch():
        for wire in (*handshakes, bench.ports.irq):
            wire.bits()
        for channel in channels:
            if channel.valid.bits():
                channel.payload.get()
        if bus.wvalid.bits():
            bus.wlast.bits()
            data, strobe = str(dut.m_axi_wdata.value), f"{bus.wstrb.bits():0{bus.wstrb.width}b}"
            written = "".join(data[8 * i : 8 * i + 8] for i, bit in enumerate(strobe) if bit == "1")
            assert set(written) <= {"0", "1"}, f"wdata is {data} under the strobes {strobe}"

    bench.each_cycle(watch)


def watch_bursts(bench, config, cache=0b0011, prot=0):
    """Every burst that is offered must lie in device memory, and have these attributes."""
    attributes = {"lock": 0, "cache": cache, "prot": prot, "qos": 0, "region": 0}

    def watch():
        for name in ("ar", "aw"):
            if (channel := axi_channel(bench.ports.m_axi, name)).valid.bits():
                burst = channel.payload.get()
                start = burst.addr - config.memory_address
                assert 0 <= start <= config.memory_bytes - (burst.len + 1) * config.word_bytes, burst
                assert {key: int(bench.dut[f"m_axi_{name}{key}"].value) for key in attributes} == attributes

    bench.each_cycle(watch)


def fused_linear(config, backend, x, w, bias):
    with mm.Device(config, backend=backend) as device:
        operands = device.tensor(x, "bf16"), device.tensor(w, "mxfp4"), device.tensor(bias)
        result = mm.ops.linear(*operands, activation="gelu", format="bf16")
        return result.numpy(), device.counters()


@cocotb.test(timeout_time=2, timeout_unit="ms")
@cocotb.parametrize((("stall", "address"), [(0.0, 0), (0.4, 0x8000_0000)]))
async def a_fused_linear_gives_the_models_bits(dut, stall, address):
    bench = await start(dut)
    forbid_unknowns(bench)
    config = replace(bench.config, memory_mib=1, memory_address=address)
    watch_bursts(bench, config)
    operands = [bench.rng.standard_normal(shape, np.float32) for shape in ((7, 50), (19, 50), (19,))]
    expected, modelled = fused_linear(config, "model", *operands)
    actual, counted = await bridge(fused_linear)(config, CocotbBackend(bench, config, stall), *operands)
    assert_array_equal(actual, expected)
    assert replace(counted, cycles=None) == modelled
    assert 0 < counted.cycles < bench.cycle


@cocotb.test(timeout_time=2, timeout_unit="ms")
@cocotb.parametrize((("address", "pages"), [(0x8000_0000, 512), (0xFFE0_0000, 2**20)]))
async def no_stray_access_reaches_the_bus(dut, address, pages):
    """The RAM would answer any address. The second window is ended only by the top of the bus."""
    bench = await start(dut)
    config = replace(bench.config, memory_mib=WINDOW_MIB, memory_address=address)
    backend = CocotbBackend(bench, config, 0.0)
    watch_bursts(bench, config, cache=0b1011, prot=0b010)

    def run():
        backend.write_register(Hub.MEMORY_BASE.offset, address // PAGE_BYTES)
        backend.write_register(Hub.MEMORY_PAGES.offset, pages)
        backend.write_register(Hub.MEMORY_ATTRIBUTES.offset, 0b010_1011)
        try_strays(backend)

    await bridge(run)()
