"""The `mmap` backend on plain files, with no chip behind them."""

import os
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import minimaia as mm
from minimaia.driver import mmap_backend
from minimaia.driver.mmap_backend import MmapBackend
from minimaia_hw.spec.config import PRESETS
from minimaia_sim.golden import ModelBackend

CONFIG = replace(PRESETS["fpga"], memory_mib=1)
MIB = 1 << 20


@pytest.fixture
def files(tmp_path):
    """The registers hold what the chip's would, and never change."""
    model, registers, memory = ModelBackend(CONFIG), tmp_path / "registers", tmp_path / "memory"
    words = [model.read_register(address) for address in range(0, 0x10, 4)]
    registers.write_bytes(np.uint32(words).tobytes().ljust(8192, b"\0"))
    memory.write_bytes(bytes(MIB))
    return {"registers": registers, "memory": memory}


class AlignedOnly:
    """A view of memory that takes only whole blocks and single bytes."""

    def __init__(self, view):
        self._view = view

    def __len__(self):
        return len(self._view)

    def _checked(self, index):
        assert not isinstance(index, slice) or index.start % 64 == index.stop % 64 == 0, index
        return index

    def __getitem__(self, index):
        return self._view[self._checked(index)]

    def __setitem__(self, index, value):
        self._view[self._checked(index)] = value


def test_memory_is_copied_exactly_and_in_aligned_blocks(files, rng):
    offset, expected = 8192, bytearray(rng.bytes(8192 + MIB + 100))
    files["memory"].write_bytes(expected)
    with closing(MmapBackend(CONFIG, files["registers"], (files["memory"], offset))) as backend:
        backend._memory = AlignedOnly(backend._memory)
        for size in [0, 1, 5, 63, 64, 65, 200, 65_536, 200_001, MIB] * 3:
            for at in (0, MIB - size, int(rng.integers(MIB - size + 1))):
                span = slice(offset + at, offset + at + size)
                assert backend.read_memory(at, size) == expected[span]
                expected[span] = data = rng.bytes(size)
                backend.write_memory(at, data)
        for at in (-1, MIB - 1):
            with pytest.raises(ValueError, match="outside"):
                backend.write_memory(at, b"ab")
    assert files["memory"].read_bytes() == expected
    with pytest.raises(mm.DeviceError, match="closed"):
        backend.read_memory(0, 1)


def test_bad_files_are_refused_and_left_as_they_were(files, tmp_path):
    registers, memory = files.values()
    (other := tmp_path / "other").write_bytes(b"\x55" * MIB)
    (empty := tmp_path / "empty").touch()
    os.mkfifo(pipe := tmp_path / "pipe")
    before = [path.read_bytes() for path in (registers, memory, other)]
    for options, message in [
        ({"registers": None}, "needs files for registers and memory"),
        ({"backend": "model"}, "only the 'mmap' backend has files"),
        ({"registers": tmp_path / "missing"}, "missing for the registers: No such file"),
        ({"memory": tmp_path}, "for the memory: Is a directory"),
        ({"memory": pipe}, "cannot map 1,048,576 bytes of .*pipe"),
        ({"registers": empty}, "has 0 bytes, and the registers must have 8,192"),
        ({"memory": (memory, 4096)}, "at 0x1000 has 1,044,480 bytes.*memory.mib"),
        ({"registers": other}, "no minimaia device: ID reads 0x55555555"),
        ({"registers": memory}, "already in use"),
        ({"config": replace(CONFIG, sram_kib=32)}, "does not match"),
        *(({"memory": (memory, offset)}, "multiple of 4 KiB") for offset in (64, -4096, "0", 2**64)),
        *(({"memory": wrong}, r"a path or \(path, offset\)") for wrong in (3, (memory,), "a\0b")),
    ]:
        with pytest.raises(mm.ConfigError, match=message):
            mm.Device(**{"config": CONFIG, "backend": "mmap", **files, **options})
    assert [path.read_bytes() for path in (registers, memory, other)] == before


def test_one_file_may_hold_both_but_serves_one_device_at_a_time(files):
    both = files["registers"]
    os.truncate(both, 8192 + MIB)
    with mm.Device(CONFIG, "mmap", registers=both, memory=(both, 8192)):
        with pytest.raises(mm.ConfigError, match="already in use"):
            mm.Device(CONFIG, "mmap", **files)
    mm.Device(CONFIG, "mmap", **files).close()


class Clock:
    """Time that passes only in sleep."""

    now, sleeps = 0.0, 0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now, self.sleeps = self.now + seconds, self.sleeps + 1


def test_a_chip_with_no_clock_is_polled_gently_and_then_given_up(files, monkeypatch):
    monkeypatch.setattr(mmap_backend, "time", clock := Clock())
    with mm.Device(CONFIG, "mmap", **files) as dev:
        with pytest.raises(mm.DeviceError, match="counted no cycle for 5 s"):
            mm.ops.softmax(dev.tensor(np.ones((2, 16)))).numpy()
    assert 5 < clock.now < 5.1 and clock.sleeps < 3000


def test_a_backend_of_ones_own_needs_only_the_public_protocol(rng):
    model, names = ModelBackend(CONFIG), [name for name in vars(mm.Backend) if not name.startswith("_")]
    own = type("Own", (mm.Backend,), {"timed": False, **{name: getattr(model, name) for name in names}})()
    with mm.Device(CONFIG, own) as dev:
        x = rng.integers(-8, 8, (4, 4))
        assert (mm.ops.matmul(dev.tensor(x), dev.tensor(x)).numpy() == x @ x).all()
