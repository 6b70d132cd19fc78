"""For the commands that run a user's script."""

import runpy
import sys
from pathlib import Path

from ..base.files import FileError


def check_script(script: Path) -> None:
    if not script.is_file():
        reason = "it is a directory" if script.is_dir() else "there is no such file"
        raise FileError(f"cannot run {script}: {reason}")


def run_script(script: Path, arguments: list[str]) -> None:
    """As `python SCRIPT` would."""
    before = sys.argv, sys.path
    sys.argv, sys.path = [str(script), *arguments], [str(script.resolve().parent), *sys.path]
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        sys.argv, sys.path = before
