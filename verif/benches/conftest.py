"""A bench is a module with a `design`, cocotb tests of it, and a pytest test that calls `simulate`."""

import os
import re

import pytest

from verif.benches.kit.launch import run_in_verilator


@pytest.fixture
def simulate(request, tmp_path, monkeypatch):
    """Run the module's cocotb tests on its `design(config, **options)`."""
    wanted = os.environ.get("WAVES", "") not in ("", "0")
    monkeypatch.delenv("WAVES", raising=False)  # cocotb's runner has ideas of its own about it.

    def run(preset="fpga", **options):
        __tracebackhide__ = True
        waves = None
        if wanted:
            name = re.sub(r"\W+", "-", request.node.name.removeprefix("test_")).rstrip("-")
            waves = request.config.rootpath / "build" / "waves" / f"{name}.fst"
            request.node.user_properties.append(("waves", str(waves)))
        run_in_verilator(request.module, preset, options, tmp_path, waves)

    return run


def pytest_terminal_summary(terminalreporter):
    for outcome in ("passed", "failed"):
        for report in terminalreporter.getreports(outcome):
            if waves := dict(report.user_properties).get("waves"):
                terminalreporter.write_line(f"Waves: {waves}")
