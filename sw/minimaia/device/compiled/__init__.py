"""Compiled programs: work that is recorded once, saved to a file, and run with no compiler. Internal."""

from .capture import Capture, capturing
from .loaded import LoadedProgram, read_program

__all__ = ["Capture", "LoadedProgram", "capturing", "read_program"]
