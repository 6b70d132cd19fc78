"""Frames of the serial link, as the host writes and reads them."""

import zlib
from collections.abc import Iterator

from minimaia_hw.boards.protocol import CRC_BYTES, ESCAPE, FLAG, FLIP, MAX_DATA, REQUEST_BYTES

_FLAG, _ESCAPE = bytes([FLAG]), bytes([ESCAPE])
_ESCAPED_FLAG, _ESCAPED_ESCAPE = bytes([ESCAPE, FLAG ^ FLIP]), bytes([ESCAPE, ESCAPE ^ FLIP])
_LONGEST = 2 * (REQUEST_BYTES + MAX_DATA + CRC_BYTES)


def _crc(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(CRC_BYTES, "little")


def frame(body: bytes) -> bytes:
    return _FLAG + (body + _crc(body)).replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_FLAG, _ESCAPED_FLAG) + _FLAG


class Unframer:
    """Finds the intact frames in a stream of bytes, however it is cut up."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, received: bytes) -> list[bytes]:
        """The bodies of the frames that these bytes complete."""
        *pieces, rest = (self._rest + received).split(_FLAG)
        self._rest = rest[-_LONGEST:]
        return list(_intact(pieces))


def _intact(pieces: list[bytes]) -> Iterator[bytes]:
    for piece in pieces:
        plain = piece.replace(_ESCAPED_FLAG, _FLAG).replace(_ESCAPED_ESCAPE, _ESCAPE)
        body, crc = plain[:-CRC_BYTES], plain[-CRC_BYTES:]
        if body and crc == _crc(body):
            yield body
