"""A simulated chip behind two ordinary files, as a kernel's driver would put a real one there."""

import ctypes
import mmap
import os
from contextlib import closing, contextmanager
from ctypes import CFUNCTYPE, c_int, c_size_t, c_uint32, c_void_p
from unittest import mock

from minimaia_hw.spec.registers import ADDRESS_BITS
from minimaia_sim.rtl import RtlBackend

_MAP_FIXED = 0x10
_CYCLES_AN_ACCESS = 100


def _address_of(buffer):
    return c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(buffer)))


class Bus:
    """The chip's clock runs a while before each access to a register, which `accesses` lists.

    Each is an address, with the value that is written or None. With `stuck`, every read gives that.
    """

    def __init__(self, chip, files):
        self.chip, self.files = chip, files
        self.accesses, self.errors, self.stuck = [], [], None

    def access(self, address, value=None, clean=True):
        self.accesses.append((address, value))
        try:
            assert clean, f"the store to {address:#x} was wider than its register"
            if self.stuck is not None:
                return self.stuck
            self.chip.wait(_CYCLES_AN_ACCESS)
            return (
                self.chip.read_register(address)
                if value is None
                else self.chip.write_register(address, value)
            )
        except Exception as error:  # It cannot pass through a signal handler.
            self.errors.append(error)
            return 2**32 - 1


@contextmanager
def mapped_chip(config, directory, trap):
    """Yields a `Bus`. `trap` is the library built from trap.c."""
    registers, memory = directory / "registers", directory / "memory"
    for path, size in ((registers, 1 << ADDRESS_BITS), (memory, config.memory_bytes)):
        path.touch()
        os.truncate(path, size)
    plain_mmap = mmap.mmap

    def trapping_mmap(file, size, *more, **options):
        pages = plain_mmap(file, size, *more, **options)
        if file >= 0 and os.path.samestat(os.fstat(file), registers.stat()):
            assert trap.watch(_address_of(pages), c_size_t(size)) == 0
        return pages

    with closing(RtlBackend(config, seed=1)) as chip, mock.patch("mmap.mmap", trapping_mmap):
        _back_with_file(chip._window(0, config.memory_bytes), memory)
        bus = Bus(chip, {"registers": registers, "memory": memory})
        load, store = CFUNCTYPE(c_uint32, c_uint32), CFUNCTYPE(None, c_uint32, c_uint32, c_int)
        callbacks = load(bus.access), store(bus.access)
        trap.install(*callbacks)
        try:
            yield bus
        finally:
            trap.uninstall()
    assert not bus.errors


def _back_with_file(pages, path):
    """Put the file's pages in the place of the simulator's own."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype, libc.mmap.argtypes = c_void_p, (c_void_p, c_size_t, c_int, c_int, c_int, ctypes.c_long)
    start, access = _address_of(pages), mmap.PROT_READ | mmap.PROT_WRITE
    with path.open("r+b") as file:
        assert (
            libc.mmap(start, len(pages), access, mmap.MAP_SHARED | _MAP_FIXED, file.fileno(), 0)
            == start.value
        )
