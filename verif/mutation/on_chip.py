"""A plugin for pytest that runs the tests of one preset on a chip with mutants in it, and no other tests."""

import os
from pathlib import Path

from minimaia_hw.spec.config import PRESETS, hardware_only
from minimaia_hw.spec.errors import ToolchainError
from minimaia_sim.rtl import build

from .environment import VERILOG

PRESET = "fpga"


def _chip(config):
    if hardware_only(config) != hardware_only(PRESETS[PRESET]):
        raise ToolchainError(f"only {PRESET} has mutants in it, not {config}")
    path = os.environ[VERILOG]
    copy = ("-c", "import shutil, sys; shutil.copy(*sys.argv[1:])", path)
    return build.Design(config.word_bytes, (Path(path),), copy)


def pytest_configure():
    build.chip = _chip


def pytest_collection_modifyitems(items):
    items[:] = [
        item for item in items if hasattr(item, "callspec") and PRESET in item.callspec.params.values()
    ]
