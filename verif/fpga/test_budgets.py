"""The `fpga` preset keeps to its budgets on an ECP5."""

import json
import subprocess
import sys

import pytest

from minimaia.tools.fpga import area, bitstream
from minimaia_hw.spec.config import PRESETS
from minimaia_hw.tensor.unit import TensorUnit
from minimaia_hw.vector.unit import VectorUnit

pytestmark = pytest.mark.full


def test_it_fits_its_budget_with_sram_in_block_ram():
    chip = area.area(PRESETS["fpga"])
    assert chip.total.luts <= 42_000
    assert chip.blocks["tile0.sram"].block_rams == 32


@pytest.mark.parametrize("unit", [TensorUnit, VectorUnit])
def test_unit_routes_on_its_own(unit):
    assert area.routed_area(unit(PRESETS["fpga"])).fmax_mhz >= 55


def test_the_board_meets_its_clock_and_packs(tmp_path):
    """By the command of `make fpga`."""
    subprocess.run([sys.executable, "-m", "minimaia.fpga", tmp_path], check=True)
    report = json.loads((tmp_path / bitstream.REPORT).read_text())
    assert report["fmax_mhz"] >= 50
    assert report["total"]["luts"] <= 0.8 * report["capacity"]["luts"]
    assert b"LFE5U-85F" in (tmp_path / bitstream.BITSTREAM).read_bytes()[:100]
