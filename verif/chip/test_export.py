"""What users of the exported Verilog count on."""

import re

import pytest

from minimaia_hw.export import chip_verilog
from minimaia_hw.spec.config import PRESETS


@pytest.fixture(scope="module")
def verilog():
    return chip_verilog(PRESETS["fpga"])


def test_ports_point_the_way_that_axi_says_even_if_they_are_constant(verilog):
    header = verilog[verilog.index("module minimaia (") :].partition(");")[0]
    inputs = set(re.findall(r"input wire (?:\S+ )?(\w+)", header))
    assert inputs == {
        *("clk", "rst"),
        *(f"s_axil_{name}" for name in ["awaddr", "awvalid", "wdata", "wstrb", "wvalid", "bready"]),
        *(f"s_axil_{name}" for name in ["araddr", "arvalid", "rready"]),
        *(f"m_axi_{name}" for name in ["awready", "wready", "bid", "bresp", "bvalid", "arready"]),
        *(f"m_axi_{name}" for name in ["rid", "rdata", "rresp", "rlast", "rvalid"]),
    }


def test_a_repeated_block_is_written_once(verilog):
    assert len(re.findall(r"^module minimaia_dot\w* ", verilog, re.M)) == 1
