"""A trial of the `fpga` preset on an ECP5-85F: `python -m verif.fpga.trial [area] [tensor] [vector] [chip]`.

`area` synthesises the chip and counts its cells. The others place and route one design between
registers, and give its highest clock. Each takes minutes; logs stay in build/fpga.
"""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from amaranth import Cat, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from minimaia_hw.chip import Chip
from minimaia_hw.export import to_verilog
from minimaia_hw.parts.logic import register
from minimaia_hw.spec.config import PRESETS
from minimaia_hw.tensor.unit import TensorUnit
from minimaia_hw.vector.unit import VectorUnit

DESIGNS = {"tensor": TensorUnit, "vector": VectorUnit, "chip": Chip}
DIRECTORY = Path("build/fpga")
DEVICE = ("--85k", "--package", "CABGA381", "--speed", "6")
TARGET_MHZ = 55
LUTS_IN = {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6}
"""The LUT sites that a cell takes, as the placer counts them."""


class BetweenRegisters(wiring.Component):
    """A design with a register on every port, and so few pins that nothing in it can be optimised away."""

    def __init__(self, design):
        self._design = design
        super().__init__({"i": In(1), "o": Out(1)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.design = design = self._design
        ports = [(member.flow, Value.cast(port)) for _, member, port in design.signature.flatten(design)]
        inputs, outputs = (Cat(port for flow, port in ports if flow == wanted) for wanted in (In, Out))
        driven, sampled, folded = register(len(inputs)), register(len(outputs)), register(len(outputs))
        m.d.sync += [driven.eq(Cat(self.i, driven)), sampled.eq(outputs), folded.eq(sampled ^ folded[1:])]
        m.d.comb += [inputs.eq(driven), self.o.eq(folded[0])]
        return m


def _run(directory, name, *arguments):
    tool = shutil.which(name) or str(Path(sys.executable).parent / f"yowasp-{name}")
    log = directory / f"{name}.log"
    with log.open("w") as output:
        finished = subprocess.run(
            [tool, *arguments], cwd=directory, stdout=output, stderr=output, check=False
        )
    if finished.returncode:
        raise RuntimeError(f"{name} failed: see {log}")
    return log.read_text()


def _synthesise(name, design):
    directory = DIRECTORY / name
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "top.v").write_text(to_verilog(design, "top"))
    _run(directory, "yosys", "-p", "read_verilog top.v; synth_ecp5 -nowidelut -top top -json top.json")
    return directory


def area():
    """The chip's `luts`, `dsps` and `block_rams`, and in `sram_block_rams` how many of those are SRAM."""
    directory = _synthesise("area", Chip(PRESETS["fpga"]))
    cells = json.loads((directory / "top.json").read_text())["modules"]["top"]["cells"]
    kinds = Counter(cell["type"] for cell in cells.values())
    return {
        "luts": sum(kinds[kind] * sites for kind, sites in LUTS_IN.items()),
        "flip_flops": kinds["TRELLIS_FF"],
        "dsps": kinds["MULT18X18D"],
        "block_rams": kinds["DP16KD"],
        "sram_block_rams": sum(
            cell["type"] == "DP16KD" and ".u_sram.u_bank" in name for name, cell in cells.items()
        ),
    }


def route(name):
    """The highest clock of a design, in MHz."""
    directory = _synthesise(name, BetweenRegisters(DESIGNS[name](PRESETS["fpga"])))
    options = ("--json", "top.json", "--freq", str(TARGET_MHZ), "--seed", "1", "--timing-allow-fail")
    log = _run(directory, "nextpnr-ecp5", *DEVICE, *options)
    return float(re.findall(r"Max frequency for clock .*: ([\d.]+) MHz", log)[-1])


if __name__ == "__main__":
    for job in sys.argv[1:] or ["area", "tensor", "vector"]:
        print(job, area() if job == "area" else f"{route(job)} MHz", flush=True)
