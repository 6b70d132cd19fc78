"""Writes into another chip's L2, as commands."""

from operator import lshift

from minimaia_hw.spec.commands import Send

from .commands import bare, body_offset

_SEND = bare(Send(signals=1))
_FIELDS = [body_offset(Send, name) for name in ("chip", "address", "far_address", "length", "semaphore")]


def send(chip: int, address: int, far_address: int, length: int, semaphore: int) -> int:
    return sum(map(lshift, (chip, address, far_address, length, semaphore), _FIELDS), _SEND)
