"""A compiled program of the file's first version keeps giving its bits."""

from pathlib import Path

import numpy as np

import minimaia as mm
from verif.system.support import assert_same_bits

RELEASED = Path(__file__).parent / "programs-1"


def test_a_released_program_runs():
    with mm.Device("fpga", "model") as dev, np.load(RELEASED / "layer.npz") as arrays:
        outputs = dev.load_program(RELEASED / "layer.program")(ids=arrays["ids"], x=arrays["x"])
        assert list(outputs) == ["hidden", "total", "shares"]
        for name, found in outputs.items():
            assert_same_bits(found, arrays[name])
