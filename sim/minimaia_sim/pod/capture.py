"""Frames in a pcap file."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from minimaia_hw.spec.errors import ConfigError

from .frames import stated_length

CYCLE_NS = 20
_NANOSECOND_MAGIC, _VERSION, _LONGEST_FRAME, _ETHERNET = 0xA1B23C4D, (2, 4), 65535, 1


class Frame(NamedTuple):
    """As a chip sent or forwarded it, before any impairment."""

    cycle: int
    """In which its preamble began."""
    chip: int
    port: int
    data: bytes
    """Without the preamble, and with the FCS."""
    forwarded: bool


class Capture:
    """Holds each whole frame once, as the chip that made it sent it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        with self._writing():
            self._file = Path(path).open("wb")  # noqa: SIM115
        self._file.write(struct.pack("<I2H4I", _NANOSECOND_MAGIC, *_VERSION, 0, 0, _LONGEST_FRAME, _ETHERNET))

    def add(self, frame: Frame) -> None:
        size = len(frame.data)
        if not frame.forwarded and size >= stated_length(frame.data):
            with self._writing():
                self._file.write(struct.pack("<4I", *divmod(frame.cycle * CYCLE_NS, 10**9), size, size))
                self._file.write(frame.data)

    def flush(self) -> None:
        with self._writing():
            self._file.flush()

    def close(self) -> None:
        with self._writing():
            self._file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(f"cannot write the capture to {self._path}: {error.strerror}") from error
