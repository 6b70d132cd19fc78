"""The exported testbench, on what synthesis makes of the exported chip."""

import re
import shutil
import subprocess
from itertools import cycle

import pytest

from minimaia.tools.export import TOP, exported_files
from minimaia.tools.export.package import opening_comment
from minimaia.tools.fpga.families import ECP5
from minimaia.tools.fpga.synthesis import NETLIST, synthesise
from minimaia.tools.fpga.tools import YOSYS
from minimaia_hw.spec.config import PRESETS
from verif.chip import icarus
from verif.fpga.cells import write_models


def spread_flip_flops(verilog, models, ways=256):
    """Share them among copies of their model, and branches of the clock that have no delay.

    Icarus takes time that grows with the square of a net's loads, and of the uses of a `generate` block.
    """
    kinds, clocks = cycle(range(ways)), cycle(range(ways))
    verilog = re.sub(r"\bTRELLIS_FF\b", lambda _: f"TRELLIS_FF_{next(kinds)}", verilog)
    verilog = re.sub(r"\.CLK\(clk\)", lambda _: f".CLK(clk_{next(clocks)})", verilog)
    tree = "".join(f"  wire clk_{n};\n  buf (clk_{n}, clk);\n" for n in range(ways))
    model = re.search(r"module TRELLIS_FF(\(.*?endmodule\n)", models, re.S)[1]
    copies = "".join(f"module TRELLIS_FF_{n}{model}" for n in range(ways))
    return verilog.replace("  wire clk;\n", f"  wire clk;\n{tree}") + copies


@pytest.mark.full
def test_the_testbench_passes_on_the_ecp5_netlist(tmp_path, monkeypatch):
    """The netlist is the one that `minimaia synth --config fpga` counts."""
    icarus.put_on_path(monkeypatch)
    files = exported_files(PRESETS["fpga"])
    chip = files.pop(f"{TOP}.v").removeprefix(opening_comment(PRESETS["fpga"]))
    with synthesise({f"{TOP}.v": chip}, TOP, ECP5) as entry:
        shutil.copy(entry.path / NETLIST, tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    # Icarus is far faster with single bits for wires. The bitstream too has zeros for what is undefined.
    script = f"read_json {NETLIST}; splitnets; opt_clean -purge; rename -hide; setundef -zero -params"
    YOSYS.run("Writing the netlist", tmp_path, "-p", f"{script}; write_verilog -noattr {TOP}.v")
    netlist = tmp_path / f"{TOP}.v"
    assert "always" not in netlist.read_text()
    sources = [f"tb_{TOP}.v", f"{TOP}.v", write_models(tmp_path)]
    netlist.write_text(spread_flip_flops(netlist.read_text(), (tmp_path / "common_sim.vh").read_text()))

    subprocess.run(["iverilog", "-g2012", "-s", f"tb_{TOP}", "-o", "tb", *sources], cwd=tmp_path, check=True)
    said = subprocess.check_output(["vvp", "tb"], cwd=tmp_path, text=True)
    print(said)
    assert said.startswith("PASS")
