from contextlib import closing

import pytest

from minimaia_hw.spec.config import PRESETS
from minimaia_sim.rtl.board import SimulatedBoard
from verif.board.cable import Cable


@pytest.fixture
def board():
    with SimulatedBoard(PRESETS["fpga"]) as simulated:
        yield simulated


@pytest.fixture
def cable(board):
    with closing(Cable(board.port)) as opened:
        yield opened
