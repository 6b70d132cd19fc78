"""The exported testbench, on what synthesis makes of the exported chip."""

import shutil
import subprocess

import pytest

from minimaia.export import TOP, exported_files
from minimaia.fpga.families import ECP5
from minimaia.fpga.synthesis import NETLIST, synthesise
from minimaia.fpga.tools import YOSYS
from minimaia_hw.spec.config import PRESETS
from verif.chip import icarus
from verif.fpga.cells import write_models


@pytest.mark.full
def test_the_testbench_passes_on_the_ecp5_netlist(tmp_path, monkeypatch):
    """The netlist is the one that `minimaia synth --config fpga` counts, and the cache holds it for both."""
    icarus.put_on_path(monkeypatch)
    files = exported_files(PRESETS["fpga"])
    with synthesise({f"{TOP}.v": files.pop(f"{TOP}.v")}, TOP, ECP5) as entry:
        shutil.copy(entry.path / NETLIST, tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    # Icarus is far faster with single bits for wires. The bitstream too has zeros for what is undefined.
    script = f"read_json {NETLIST}; splitnets; opt_clean -purge; setundef -zero -params"
    YOSYS.run("Writing the netlist", tmp_path, "-p", f"{script}; write_verilog -noattr {TOP}.v")
    assert "always" not in (tmp_path / f"{TOP}.v").read_text()

    sources = [f"tb_{TOP}.v", f"{TOP}.v", write_models(tmp_path)]
    subprocess.run(["iverilog", "-g2012", "-s", f"tb_{TOP}", "-o", "tb", *sources], cwd=tmp_path, check=True)
    said = subprocess.check_output(["vvp", "tb"], cwd=tmp_path, text=True)
    print(said)
    assert said.startswith("PASS")
