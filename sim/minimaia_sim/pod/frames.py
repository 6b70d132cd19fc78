"""Frames as they pass along a wire, in chunks, and the few of their fields that are read on the way."""

import hashlib
import struct
import zlib
from collections.abc import Callable

from minimaia_hw.spec.network import MAC_ADDRESS, PREAMBLE_BYTES

PREAMBLE = b"\x55" * (PREAMBLE_BYTES - 1) + b"\xd5"
LENGTH_END = 18
"""A frame's first so many bytes tell its length. They are also as many as lie outside its IP packet."""
_FCS_RESIDUE = 0x2144DF1C
_DRAWS = struct.Struct("<8I")

Sink = Callable[[int, bytes, bool], None]
"""Takes a chunk: the cycle of its first byte, its bytes, which may be none, and whether it ends a frame."""


class Joiner:
    """Joins chunks into frames. `on_frame` gets the cycle at which the preamble began, and all after it."""

    def __init__(self, on_frame: Callable[[int, bytes], None]) -> None:
        self._on_frame = on_frame
        self._bytes = bytearray()
        self.start: int | None = None
        """Of the frame that has begun and not ended."""

    def take(self, cycle: int, data: bytes, last: bool) -> None:
        if self.start is None:
            self.start = cycle
        self._bytes += data
        if last:
            start, frame = self.start, bytes(self._bytes[PREAMBLE_BYTES:])
            self.start, self._bytes = None, bytearray()
            self._on_frame(start, frame)


def destination(frame: bytes) -> int:
    return int.from_bytes(frame[:6]) - MAC_ADDRESS


def source(frame: bytes) -> int:
    return int.from_bytes(frame[6:12]) - MAC_ADDRESS


def stated_length(frame: bytes | bytearray) -> int:
    """With the FCS, by the IPv4 header."""
    return LENGTH_END + int.from_bytes(frame[LENGTH_END - 2 : LENGTH_END])


def has_good_fcs(frame: bytes) -> bool:
    return zlib.crc32(frame) == _FCS_RESIDUE


def draws(*counters: int) -> list[float]:
    """Eight numbers in [0, 1) that depend only on `counters`, and not on what was drawn before."""
    digest = hashlib.blake2b(b"%d " * len(counters) % counters, digest_size=_DRAWS.size).digest()
    return [word / 2**32 for word in _DRAWS.unpack(digest)]
