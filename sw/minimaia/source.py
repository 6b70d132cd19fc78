"""Which line of the user's script asked for a command."""

import contextlib
import os
import sys
from pathlib import Path

_INTERNAL = (f"{Path(__file__).parent}{os.sep}", contextlib.__file__)


def caller() -> str:
    """The innermost frame outside this package, as `gemm.py:41`."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_INTERNAL):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
