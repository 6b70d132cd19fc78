"""The `mmap` backend, with the `fpga` RTL behind its files and memory at 0x80000000."""

import ctypes
import platform
import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minimaia as mm
from minimaia.cli import main
from minimaia_hw.spec.config import PRESETS
from minimaia_hw.spec.registers import Hub, Status
from minimaia_sim.rtl import RtlBackend
from verif.mapped.standin import mapped_chip

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="the stand-in single-steps x86-64"
)
CONFIG = replace(PRESETS["fpga"], memory_mib=2, memory_address=0x8000_0000)
EXAMPLE = Path(__file__).parents[2] / "sw/examples/first_matmul.py"


@pytest.fixture(scope="module")
def trap(tmp_path_factory):
    library, source = tmp_path_factory.mktemp("trap") / "trap.so", Path(__file__).with_name("trap.c")
    flags = ["-x", "c", "-O2", "-Wall", "-Werror", "-D_GNU_SOURCE", "-shared", "-fPIC"]
    subprocess.run(["g++", *flags, source, "-o", library], check=True)
    return ctypes.CDLL(library)


@pytest.fixture
def bus(tmp_path, trap):
    with mapped_chip(CONFIG, tmp_path, trap) as opened:
        yield opened


def start_product(dev):
    """Returns its result, once the chip is at work on it."""
    x = dev.tensor(np.ones((128, 128)), "bf16")
    y = mm.ops.matmul(x, x)
    dev.runtime.driver.host.push()
    assert dev.runtime.driver.status() == 0
    return y


def test_the_first_example_runs(bus, monkeypatch, capsys):
    device = mm.Device
    monkeypatch.setattr(mm, "Device", lambda *_, **__: device(CONFIG, "mmap", **bus.files))
    runpy.run_path(EXAMPLE)
    assert capsys.readouterr().out.startswith("correct: 6,291,456 MACs in ")
    assert bus.chip.read_register(Hub.MEMORY_BASE.offset) == 0x80000


def test_a_register_is_written_with_one_store_and_read_with_one_load(bus):
    with mm.Device(CONFIG, "mmap", **bus.files) as dev:
        backend, address = dev.runtime.driver.backend, Hub.WATCHDOG.offset
        bus.accesses.clear()
        backend.write_register(address, 0x123456)
        assert backend.read_register(address) == 0x123456
        assert bus.accesses == [(address, 0x123456), (address, None), (Hub.IRQ_ENABLE.offset, None)]


def test_closing_stops_the_chip_and_the_next_device_works(bus):
    with mm.Device(CONFIG, "mmap", **bus.files) as dev:
        start_product(dev)
    assert bus.chip.read_register(Hub.STATUS.offset) == Status.IDLE
    with mm.Device(CONFIG, "mmap", **bus.files) as dev:
        assert (start_product(dev).numpy() == 128).all()


@pytest.mark.parametrize("stuck", [0, 2**32 - 1, None], ids=["zeros", "ones", "reset"])
def test_a_chip_that_is_lost_in_mid_run_is_an_error(bus, stuck):
    with mm.Device(CONFIG, "mmap", **bus.files) as dev:
        y = start_product(dev)
        bus.stuck, bus.chip = stuck, RtlBackend(CONFIG)
        for _ in range(2):
            with pytest.raises(mm.DeviceError, match="was reset, or no longer answers"):
                y.numpy()


def test_the_wrong_address_is_a_fault(bus):
    with mm.Device(replace(CONFIG, memory_address=0), "mmap", **bus.files) as dev:
        with pytest.raises(mm.DeviceError, match="bus error"):
            mm.ops.softmax(dev.tensor(np.ones((2, 16)))).numpy()


def test_the_command_line_takes_the_files(bus, tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    Path("soc.toml").write_text('base = "fpga"\n[memory]\naddress = 0x80000000\nmib = 2\n')
    np.save("a.npy", a := rng.integers(-8, 8, (20, 20)).astype(np.float32))
    with mm.Device("fpga", "model") as dev:
        x = dev.tensor(a, "bf16")
        with dev.capture() as captured:
            y = mm.ops.matmul(x, x)
        captured.save("square.mmp", inputs={"x": x}, outputs={"y": y})

    chip = ["--config", "soc.toml", "--backend", "mmap", "--registers", "registers@0x0", "--memory", "memory"]
    assert main(["matmul", "a.npy", "a.npy", "-o", "c.npy", *chip]) == 0
    assert main(["run", "square.mmp", "x=a.npy", "-o", "y.npz", *chip]) == 0
    assert_array_equal(np.load("c.npy"), a @ a)
    assert_array_equal(np.load("y.npz")["y"], a @ a)
