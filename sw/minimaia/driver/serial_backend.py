"""The `serial` backend: a board at the other end of a UART."""

import os
from collections.abc import Iterator
from contextlib import nullcontext

from minimaia_hw.boards import protocol
from minimaia_hw.boards.protocol import GREETING_BYTES, MAX_DATA, REGISTER_BYTES, Greeting, Operation
from minimaia_hw.spec.bitfields import unpack
from minimaia_hw.spec.errors import ConfigError, DeviceError

from .link import Link
from .progress import busy
from .serial_port import SerialPort

_LONGEST_WAIT = 0xFFFF


class SerialBackend:
    """The chip runs on while the host talks to it, so its cycles include waits for the link."""

    timed = True

    def __init__(self, port: str | os.PathLike[str], baud: int = protocol.DEFAULT_BAUD) -> None:
        self.link = Link(SerialPort(port, baud))
        try:
            hello = self.link.request(Operation.HELLO, reply_bytes=GREETING_BYTES)
            greeting = unpack(Greeting, int.from_bytes(hello, "little"))
            if greeting.version != protocol.VERSION:
                raise ConfigError(
                    f"the board's link is version {greeting.version}, and this driver needs "
                    f"{protocol.VERSION}. Load a bitstream from this release"
                )
        except BaseException:
            self.close()
            raise
        self.fixed_memory_bytes = greeting.memory_bytes

    def read_register(self, address: int) -> int:
        value = self.link.request(
            Operation.READ_REGISTER, address, REGISTER_BYTES, reply_bytes=REGISTER_BYTES
        )
        return int.from_bytes(value, "little")

    def write_register(self, address: int, value: int) -> None:
        data = int(value).to_bytes(REGISTER_BYTES, "little")
        self.link.request(Operation.WRITE_REGISTER, address, REGISTER_BYTES, data)

    def read_memory(self, address: int, size: int) -> bytes:
        with busy("reading from the board") if size > MAX_DATA else nullcontext():
            return b"".join(
                self.link.request(Operation.READ_MEMORY, address + at, count, reply_bytes=count)
                for at, count in self._pieces(address, size)
            )

    def write_memory(self, address: int, data: bytes) -> None:
        with busy("writing to the board") if len(data) > MAX_DATA else nullcontext():
            for at, count in self._pieces(address, len(data)):
                self.link.request(Operation.WRITE_MEMORY, address + at, count, bytes(data[at : at + count]))

    def wait(self, cycles: int) -> None:
        self.link.request(Operation.WAIT, count=min(cycles, _LONGEST_WAIT))

    def close(self) -> None:
        self.link.port.close()

    def _pieces(self, address: int, size: int) -> Iterator[tuple[int, int]]:
        if not 0 <= address <= address + size <= self.fixed_memory_bytes:
            raise DeviceError(
                f"{size} bytes at {address:#x} lie outside {self.fixed_memory_bytes:#x} of device memory"
            )
        return ((at, min(MAX_DATA, size - at)) for at in range(0, size, MAX_DATA))
