"""Output that is either whole or absent."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from minimaia_hw.spec.errors import Error


class FileError(Error):
    """A file that cannot be read or written."""


def make_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the directory {path}: {error.strerror}") from None


@contextmanager
def replacing(name: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `name` if the block succeeds. Enter it early, to fail early."""
    try:
        mode = None
        with suppress(FileNotFoundError):
            mode = name.stat().st_mode
        if mode is not None and not stat.S_ISREG(mode):  # Renaming would replace a pipe or a device itself.
            with name.open("wb") as file:
                yield file
            return
        path = name.resolve()
        draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
        try:
            with draft.open("wb") as file:
                if mode is not None:
                    with suppress(OSError):  # Some file systems have no permissions.
                        draft.chmod(stat.S_IMODE(mode))
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {name}: {error.strerror or error}") from None
