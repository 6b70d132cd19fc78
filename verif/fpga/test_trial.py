"""The `fpga` preset keeps to its budget on an ECP5. These take about half an hour."""

import pytest

from verif.fpga import trial

pytestmark = pytest.mark.full


def test_it_fits_its_budget_with_sram_in_block_ram():
    cells = trial.area()
    assert cells["luts"] <= 42_000
    assert cells["sram_block_rams"] == 32


@pytest.mark.parametrize("unit", ["tensor", "vector"])
def test_unit_routes_on_its_own(unit):
    assert trial.route(unit) >= trial.TARGET_MHZ
