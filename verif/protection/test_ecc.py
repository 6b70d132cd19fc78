"""Every error of one and of two bits in a word with ECC, planted in the RAMs and met by real commands."""

import re
from contextlib import closing
from itertools import combinations

import numpy as np
import pytest

from minimaia_hw.spec import registers
from minimaia_hw.spec.bitfields import unpack
from minimaia_hw.spec.commands import Matmul
from minimaia_hw.spec.config import ACCUMULATOR_ROWS
from minimaia_hw.spec.formats import BF16, F32
from minimaia_hw.spec.rates import top_rate
from minimaia_hw.spec.registers import SCRUB_PERIOD, Hub, Place, Site, Status, Tile
from minimaia_sim.rtl import InjectableBackend
from verif.rig import IN, OUT, RINGS, TENSOR, Rig, dma

SINGLES = [(bit,) for bit in range(39)]
DOUBLES = list(combinations(range(39), 2))
HALVES = {"memory_format": BF16.code, "sram_format": BF16.code}
SCRATCH = RINGS // 2
PRELOADER_RAMS = r"^tile0\.tensor\.preloader\..*m_(scales|storage)$"


class Chip(Rig):
    def __init__(self, backend, config):
        self.config = config
        super().__init__(backend)

    def read(self, register):
        return self.backend.read_register(registers.tile_address(0, register))

    def counts(self):
        return np.array([self.read(Tile.CORRECTED), self.read(Tile.UNCORRECTABLE)])

    def plant(self, ram, row, granule, bits):
        """Bits from 32 up are check bits."""
        for bit in bits:
            name, place = ("storage", 32 * granule + bit) if bit < 32 else ("checks", 7 * granule + bit - 32)
            self.backend.flip(f"tile0.{ram}.m_{name}", place, row=row)

    def accumulator(self, row, col):
        """Its RAM, and its row in that."""
        banks = top_rate(self.config)
        return f"tensor.array.accumulators{col}" + f"_{row % banks}" * (banks > 1), row // banks

    def plant_in_sram(self, address, bits):
        word, offset = divmod(address, self.config.word_bytes)
        row, bank = divmod(word, self.config.sram_banks)
        self.plant(f"sram.bank{bank}.bank", row, offset // 4, bits)

    def idle(self, cycles):
        # A wait ends at once while `irq` is high.
        self.backend.write_register(Hub.IRQ_ENABLE.offset, 0)
        self.backend.wait(cycles)
        self.backend.write_register(Hub.IRQ_ENABLE.offset, Status.IDLE | Status.FAULT)

    def fail(self, engine, body):
        """Run a command that must stop the device, to its end."""
        self.push(engine, body)
        assert self.run() & Status.FAULT
        limit = self.backend.clock_cycles + 100_000
        while not self.backend.read_register(Hub.STATUS.offset) & Status.IDLE:
            assert self.backend.clock_cycles < limit, "the failed command never ends"
            self.idle(100)
        assert self.read(Tile.FAILED) == 1


@pytest.fixture
def chip(config):
    with closing(InjectableBackend(config, seed=1)) as backend:
        yield Chip(backend, config)


def granules(chip):
    return range(0, chip.config.word_bytes, 4)


def strided(chip, offset, count):
    """One BF16 element of each of `count` words. Written, it cuts a granule."""
    return dma(SCRATCH, offset, 1, (count, 2, chip.config.word_bytes), **HALVES)


def test_every_single_error_in_sram_is_corrected(chip, rng):
    size = chip.config.word_bytes
    data = rng.bytes(len(SINGLES) * size)
    for offset in granules(chip):
        chip.put(0, data)
        before = chip.counts()
        for word, bits in enumerate(SINGLES):
            chip.plant_in_sram(word * size + offset, bits)
        assert chip.peek(0, len(data)) == data
        corrected, uncorrectable = chip.counts() - before
        assert corrected >= len(SINGLES) and not uncorrectable


@pytest.mark.parametrize("half", [0, 2])
def test_a_partial_write_merges_with_corrected_data(chip, rng, half):
    size, count = chip.config.word_bytes, len(SINGLES)
    for offset in granules(chip):
        words, new = (rng.integers(0, 256, (count, width), np.uint8) for width in (size, 2))
        chip.put(0, words.tobytes())
        for word, bits in enumerate(SINGLES):
            chip.plant_in_sram(word * size + offset, bits)
        chip.backend.write_memory(SCRATCH, new.tobytes())
        before = chip.counts()
        chip.do(IN, strided(chip, offset + half, count))
        chip.idle(20)
        merged = chip.counts()
        words[:, offset + half : offset + half + 2] = new
        assert chip.peek(0, words.nbytes) == words.tobytes()
        assert list(merged - before) == [count, 0]
        assert list(chip.counts()) == list(merged), "the merge has left a word wrong"


@pytest.mark.parametrize("engine", [OUT, IN], ids=["read", "partial write"])
def test_every_double_error_in_sram_is_detected(chip, rng, engine):
    size = chip.config.word_bytes
    for offset in granules(chip):
        chip.put(0, rng.bytes(len(DOUBLES) * size))
        before = chip.counts()
        for word, bits in enumerate(DOUBLES):
            chip.plant_in_sram(word * size + offset, bits)
        chip.fail(engine, strided(chip, offset, len(DOUBLES)))
        assert list(chip.counts() - before) == [0, len(DOUBLES)]
        last = (len(DOUBLES) - 1) * size + offset
        assert unpack(Place, chip.read(Tile.LAST_UNCORRECTABLE)) == Place(last, Site.SRAM)
        chip.reset()


def half_a_product(chip, rng, **flags):
    """64 accumulator rows of each column, and where the sums go."""
    cols = chip.config.tensor_cols
    chip.put(0, rng.standard_normal((64 + cols, 16), np.float32).tobytes())
    a = {"a_format": F32.code, "a_address": 0, "a_stride": 64}
    b = {"b_format": F32.code, "b_address": 64 * 64, "b_stride": 64}
    return Matmul(m=64, n=cols, k=16, c_address=1 << 14, c_stride=4 * cols, **a, **b, **flags)


def test_every_single_error_in_an_accumulator_is_corrected(chip, rng):
    cols = chip.config.tensor_cols
    start, end = half_a_product(chip, rng, first=1), half_a_product(chip, rng, last=1)
    sums = []
    for col in (None, *range(cols)):
        chip.do(TENSOR, start)
        for row, bits in enumerate(SINGLES * (col is not None)):
            chip.plant(*chip.accumulator(row, col), 0, bits)
        chip.do(TENSOR, end)
        sums.append(chip.peek(end.c_address, 64 * end.c_stride))
    assert len(set(sums)) == 1
    assert list(chip.counts()) == [cols * len(SINGLES), 0]
    assert unpack(Place, chip.read(Tile.LAST_CORRECTED)) == Place(len(SINGLES) * cols - 1, Site.ACCUMULATORS)


def test_every_double_error_in_an_accumulator_is_detected(chip, rng):
    for batch, first in enumerate(range(0, len(DOUBLES), 64)):
        chip.do(TENSOR, half_a_product(chip, rng, first=1))
        end = half_a_product(chip, rng, last=1)
        for row, bits in enumerate(DOUBLES[first : first + 64]):
            chip.plant(*chip.accumulator(row, batch % chip.config.tensor_cols), 0, bits)
        chip.fail(TENSOR, end)
        chip.reset()
    assert list(chip.counts()) == [0, len(DOUBLES)]


def test_the_preloader_s_rams_have_parity(chip, rng):
    """Ones times ones have a clear lowest bit."""
    body = half_a_product(chip, rng, first=1, preload=1, s_stride=4, scale_stride=4)
    chip.do(TENSOR, body)
    rams = [site for name, site in chip.backend.sites.items() if re.search(PRELOADER_RAMS, name)]
    assert len(rams) == 1 + chip.config.tensor_cols
    for site in rams:
        with closing(InjectableBackend(chip.config, seed=1)) as backend:
            faulty = Chip(backend, chip.config)
            half_a_product(faulty, rng)
            backend.stick(site, 0, 1, row=1)
            faulty.put(0, np.ones(128, np.float32).tobytes())
            faulty.fail(TENSOR, body)
            assert unpack(Place, faulty.read(Tile.LAST_UNCORRECTABLE)).site == Site.TENSOR


def test_scrubbing_mends_a_word_that_nothing_reads_before_a_second_error_joins_it(chip, rng):
    config = chip.config
    rows = max(config.sram_bytes // config.word_bytes // config.sram_banks, ACCUMULATOR_ROWS)
    data = rng.bytes(config.sram_bytes)
    chip.put(0, data)
    for bit in (3, 17):
        for address in (0, config.sram_bytes // 2 + config.word_bytes + 4, config.sram_bytes - 4):
            chip.plant_in_sram(address, [bit])
        chip.plant(*chip.accumulator(502, 1), 0, [bit])
        chip.idle(SCRUB_PERIOD * (rows + 1))
    assert chip.peek(0, len(data)) == data
    assert list(chip.counts()) == [8, 0]


def test_a_read_has_its_word_written_back(chip, rng):
    data = rng.bytes(64)
    chip.put(0, data)
    for bit in range(5):
        chip.plant_in_sram(12, [bit])
        assert chip.peek(0, len(data)) == data
    assert list(chip.counts()) == [5, 0]
    assert unpack(Place, chip.read(Tile.LAST_CORRECTED)) == Place(12, Site.SRAM)


def test_a_stuck_cell_is_corrected_each_time_and_hangs_nothing(chip):
    chip.backend.stick("tile0.sram.bank0.bank.m_storage", 0, 1)
    chip.put(0, bytes(64))
    assert [chip.peek(0, 64) for _ in range(3)] == [bytes(64)] * 3
    chip.idle(200)
    assert list(chip.counts()) == [3, 0]


def test_the_scrubber_reads_each_row_once_in_a_pass(chip):
    config = chip.config
    rows = max(config.sram_bytes // config.word_bytes // config.sram_banks, ACCUMULATOR_ROWS)
    chip.backend.stick("tile0.sram.bank1.bank.m_storage", 0, 1, row=300)
    ram, row = chip.accumulator(501, 0)
    chip.backend.stick(f"tile0.{ram}.m_storage", 0, 1, row=row)
    chip.idle(SCRUB_PERIOD * rows)
    assert list(chip.counts()) == [1 + rows // ACCUMULATOR_ROWS * top_rate(config), 0]
