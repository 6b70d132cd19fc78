"""A part of a file or device node, mapped uncached."""

import errno
import fcntl
import mmap
import os
import stat
import struct
from numbers import Integral

from minimaia_hw.spec.config import PAGE_BYTES
from minimaia_hw.spec.errors import ConfigError

Location = str | os.PathLike[str] | tuple[str | os.PathLike[str], int]
"""A path, or a path and the offset to give `mmap`. UIO has its map n at n pages."""


class MappedFile:
    """`view` has `size` bytes. Errors call the file `role`, and give `advice` if it may be too small.

    While it is open, no other `MappedFile` can start at the same place.
    """

    def __init__(self, role: str, location: Location, size: int, advice: str) -> None:
        path, offset = _split(role, location)
        self.name = f"{path} at {offset:#x}" if offset else path
        # The host's pages may be larger than the chip's.
        skipped = offset % mmap.ALLOCATIONGRANULARITY
        try:
            # O_SYNC turns the cache off for /dev/mem and u-dma-buf.
            file = os.open(path, os.O_RDWR | os.O_SYNC | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            raise ConfigError(f"cannot open {path} for the {role}: {error.strerror}") from None
        try:
            found = os.fstat(file)
            if stat.S_ISREG(found.st_mode) and found.st_size < offset + size:
                raise ConfigError(
                    f"{self.name} has {max(found.st_size - offset, 0):,} bytes, and the {role} must have "
                    f"{size:,}. {advice}"
                )
            _lock(file, offset)
            self._map = mmap.mmap(file, skipped + size, offset=offset - skipped)
        except BlockingIOError:
            raise ConfigError(f"cannot map {self.name} for the {role}: it is already in use") from None
        except OSError as error:
            # A device node has no size to ask for. It refuses a mapping that is too long.
            hint = f". It may be smaller. {advice}" if error.errno in (errno.EINVAL, errno.ENXIO) else ""
            raise ConfigError(
                f"cannot map {size:,} bytes of {self.name} for the {role}: {error.strerror}{hint}"
            ) from None
        finally:
            os.close(file)
        self.view = memoryview(self._map)[skipped:]

    def close(self) -> None:
        self.view.release()
        self._map.close()


def _split(role: str, location: object) -> tuple[str, int]:
    path, offset = location if isinstance(location, tuple | list) and len(location) == 2 else (location, 0)
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ConfigError(f"the {role} must be a path or (path, offset), not {location!r}")
    whole = isinstance(offset, Integral) and not isinstance(offset, bool)
    if not whole or not 0 <= int(offset) < 1 << 62 or int(offset) % PAGE_BYTES:
        shown = hex(offset) if whole else repr(offset)
        raise ConfigError(f"the offset of the {role} must be a multiple of 4 KiB, not {shown}")
    return os.fsdecode(path), int(offset)


def _lock(file: int, offset: int) -> None:
    """Lock one byte, since /dev/mem may hold several chips. The mapping's copy of `file` keeps the lock."""
    if hasattr(fcntl, "F_OFD_SETLK"):
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi0q", fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0))
