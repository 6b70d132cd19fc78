import subprocess

import pytest

from minimaia_hw.export import LINT_WAIVERS, TOP, chip_verilog
from minimaia_hw.spec.config import PRESETS
from minimaia_sim.rtl.toolchain import verilator
from verif.benches.kit import build


@pytest.mark.parametrize("preset", PRESETS)
def test_the_exported_verilog_passes_all_of_verilators_lint_but_the_waivers(preset):
    """It takes most of a minute, so a clean run is cached like a build."""
    tools = verilator()
    options = ["--lint-only", "-Wall", *(f"-Wno-{name}" for name in LINT_WAIVERS), "--top-module", TOP]

    def lint(directory):
        source = directory / f"{TOP}.v"
        source.write_text(chip_verilog(PRESETS[preset]))
        run = subprocess.run(
            [tools.executable, *options, source], capture_output=True, text=True, check=False
        )
        warnings = [line for line in run.stderr.splitlines() if line.startswith("%")]
        if run.returncode or warnings:
            pytest.fail("\n".join(warnings[:20]) or run.stderr, pytrace=False)
        source.unlink()

    build.cached("lint", (build.SOURCES, preset, options, tools.version), lint).close()
