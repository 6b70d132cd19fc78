"""Device memory anywhere on the bus. The chip's bench watches the same strays at the port."""

from contextlib import closing
from dataclasses import replace

import pytest
from numpy.testing import assert_array_equal

import minimaia as mm
from minimaia.device.config_file import resolve_config
from minimaia_hw.spec.config import PRESETS
from minimaia_hw.spec.registers import PAGE_BYTES, Fault, Feature, Hub, Status
from minimaia_sim.golden import ModelBackend
from minimaia_sim.rtl import RtlBackend
from verif.chip.strays import END, FILL, WINDOW_MIB, try_strays
from verif.rig import IN, OUT, RINGS, Rig, dma
from verif.system.support import MESHES

HIGH = 0x8000_0000
FPGA = replace(PRESETS["fpga"], memory_mib=WINDOW_MIB, memory_address=HIGH)
BACKENDS = pytest.mark.parametrize("kind", [ModelBackend, RtlBackend])


@pytest.mark.parametrize(
    ("backend", "memory"), [("model", "ideal"), ("estimate", "ddr4"), ("rtl", "ideal"), ("rtl", "ddr4")]
)
def test_the_address_changes_no_bit_and_no_count(rng, backend, memory):
    a, b, counts = rng.integers(-8, 8, (20, 70)), rng.integers(-8, 8, (70, 30)), []
    for address in (0, HIGH, HIGH - PAGE_BYTES, 2**32 - END):
        with mm.Device(replace(FPGA, memory_address=address, memory_model=memory), backend) as dev:
            dev.reset()
            assert_array_equal(mm.ops.matmul(dev.tensor(a, "bf16"), dev.tensor(b, "bf16")).numpy(), a @ b)
            counts.append(dev.counters())
    assert counts == counts[:1] * 4


@pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.full)])
def test_each_chip_of_a_pod_has_its_memory_there(rng, backend):
    x = rng.integers(-8, 8, (8, 40))
    with mm.Pod(FPGA, chips=2, backend=backend) as pod:
        assert_array_equal(pod.copy(pod.chips[0].tensor(x, "bf16"), to=1).numpy(), x)


@BACKENDS
@pytest.mark.parametrize("sizes", [FPGA, pytest.param(MESHES["1x2"], marks=pytest.mark.full)])
@pytest.mark.parametrize(("address", "pages"), [(HIGH, END // PAGE_BYTES), (2**32 - END, 2**20)])
def test_strays_stop_at_the_edge_of_memory(kind, sizes, address, pages):
    """One that reached the bus would be a bus error instead."""
    with closing(kind(replace(sizes, memory_mib=WINDOW_MIB, memory_address=address))) as backend:
        backend.write_register(Hub.MEMORY_BASE.offset, address // PAGE_BYTES)
        backend.write_register(Hub.MEMORY_PAGES.offset, pages)
        try_strays(backend)


@BACKENDS
@pytest.mark.parametrize("shift", [-PAGE_BYTES, PAGE_BYTES])
def test_a_base_that_is_not_the_memorys_shifts_all_accesses(kind, shift):
    with closing(kind(FPGA)) as backend:
        backend.write_register(Hub.MEMORY_BASE.offset, (HIGH + shift) // PAGE_BYTES)
        rig, write = Rig(backend), backend.write_memory
        backend.write_memory = lambda address, data: write(address + shift, data)
        rig.do(OUT, dma(RINGS // 2, 0, 1, **FILL))
        assert backend.read_memory(RINGS // 2 + shift, 4) == b"\1\0\0\0"
        unmapped = END - shift if shift > 0 else -shift - 64
        rig.push(IN, dma(unmapped, 0, 1))
        assert (rig.run(), rig.fault(IN)) == (Status.FAULT, (Fault.BUS_ERROR, 0, unmapped))


def test_older_hardware_takes_only_address_zero():
    class Older(ModelBackend):
        def read_register(self, address):
            return Feature.ACTIVITY if address == Hub.FEATURES.offset else super().read_register(address)

    with pytest.raises(mm.ConfigError, match=r"memory\.address must be 0, not 0x80000000"):
        mm.Device(FPGA, Older(FPGA))
    mm.Device(low := replace(FPGA, memory_address=0), Older(low)).close()


@pytest.mark.parametrize("address", [-PAGE_BYTES, 2048, 2**32, 2**32 - END + PAGE_BYTES, 4096.0, False, "0"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(mm.ConfigError, match=r"memory\.address"):
        replace(FPGA, memory_address=address)


@pytest.mark.parametrize(
    "text", ["0x80000000", "0x8000_0000", '"0x80000000"', "' 0X8000_0000 '", "2147483648"]
)
def test_a_file_may_give_it_in_hex(tmp_path, text):
    (tmp_path / "soc.toml").write_text(f"[memory]\naddress = {text}\n")
    assert resolve_config(tmp_path / "soc.toml").memory_address == HIGH
