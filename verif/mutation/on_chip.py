"""A plugin for pytest that runs the tests of one chip with mutants in it, and skips those of other chips."""

import os
from pathlib import Path

import pytest

from minimaia_hw.spec.config import PRESETS, Config, hardware_only
from minimaia_sim.rtl import build
from verif.system import support

from .environment import CHIP, VERILOG

CONFIGS = PRESETS | support.CONFIGS | support.MESHES
CONFIGS |= {"narrow": support.SMALL_NARROW, "ported": Config(network_ports=4)}


def _chip(config):
    if hardware_only(config) != hardware_only(CONFIGS[os.environ[CHIP]]):
        pytest.skip(f"only {os.environ[CHIP]} has mutants in it")
    path = os.environ[VERILOG]
    copy = ("-c", "import shutil, sys; shutil.copy(*sys.argv[1:])", path)
    return build.Design(config.word_bytes, (Path(path),), copy)


def pytest_configure():
    build.chip = _chip
