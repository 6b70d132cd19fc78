"""The whole-chip bench in a four-state simulator, where every register and RAM powers up as X."""

import pytest
from cocotb_tools.runner import get_runner

from verif.benches import test_chip as bench
from verif.benches.kit import build, launch
from verif.chip import icarus as tool


@pytest.fixture
def icarus(monkeypatch):
    tool.put_on_path(monkeypatch)
    monkeypatch.delenv("WAVES", raising=False)
    return get_runner("icarus")


@pytest.mark.full
def test_no_unknown_reaches_a_port_or_a_result(icarus, tmp_path, monkeypatch):
    # Bytes of `wdata` that no strobe marks may be X. The bench checks the others itself.
    monkeypatch.setenv("COCOTB_RESOLVE_X", "ones")
    with build.verilog(bench.design, "fpga", {}) as source:
        sources = [source.path / "dut.v"]
        icarus.build(sources=sources, hdl_toplevel=build.TOP, build_dir=tmp_path, timescale=("1ns", "1ns"))
    launch.run_tests(icarus, bench, "fpga", {}, tmp_path)
