"""Requests to a board, each carried out exactly once and in order, or else an error."""

import secrets
import time
from collections.abc import Iterator
from typing import NamedTuple

from minimaia_hw.boards.protocol import REPLY_BYTES, REQUEST_BYTES, Operation, Reply, Request, Result
from minimaia_hw.spec.bitfields import pack, unpack
from minimaia_hw.spec.errors import DeviceError

from .frames import Unframer, frame
from .interrupts import raise_overdue_interrupt
from .serial_port import SerialPort

SHORTEST_WAIT, LONGEST_WAIT = 0.05, 1.0
"""Seconds before a request is sent again, beyond the time that it and its reply take on the line."""
HELLO_SECONDS, GIVE_UP_SECONDS = 2.0, 5.0
_SEQUENCES = 1 << 32
_FAILURES: dict[int, str] = {
    Result.REFUSED: "refused it as out of range",
    Result.BUS_ERROR: "got a bus error from the chip",
    Result.BUS_TIMEOUT: "got no answer from the chip",
}


class _Exchange(NamedTuple):
    request: Request
    data: bytes
    reply_bytes: int


class Link:
    def __init__(self, port: SerialPort) -> None:
        self.port = port
        self.retries = 0
        self._unframer = Unframer()
        # Random, so that what is left of an earlier session cannot pass for part of this one.
        self._latest = _Exchange(Request(sequence=secrets.randbelow(_SEQUENCES)), b"", 0)
        self._answered: _Exchange | None = self._latest
        self._spare_replies = 0
        """The most that earlier retries can still bring."""
        self._took: dict[tuple[int, int], float] = {}

    def request(
        self,
        operation: Operation,
        address: int = 0,
        count: int = 0,
        data: bytes = b"",
        *,
        reply_bytes: int = 0,
    ) -> bytes:
        # Ctrl-C or a dead line leaves it open whether the board has seen the last request.
        if self._answered is not self._latest:
            self._complete()
        sequence = (self._latest.request.sequence + 1) % _SEQUENCES
        self._latest = _Exchange(Request(operation, sequence, address, count), data, reply_bytes)
        result, reply = self._complete()
        what = f"{operation.name} at {address:#x}: the board on {self.port.name}"
        if result != Result.DONE:
            raise DeviceError(f"{what} {_FAILURES.get(result, f'gave the unknown result {result:#x}')}")
        if len(reply) != reply_bytes and operation != Operation.HELLO:
            raise DeviceError(f"{what} sent {len(reply)} bytes, not {reply_bytes}")
        return reply

    def _complete(self) -> tuple[int, bytes]:
        request, data, reply_bytes = self._latest
        sent = frame(pack(request).to_bytes(REQUEST_BYTES, "little") + data)
        on_the_line = self.port.seconds(len(sent) + 2 * reply_bytes)
        # A simulated board is far slower than its baud rate, so go by what such a request took last time.
        kind = request.operation, request.count.bit_length()
        wait = SHORTEST_WAIT + 2 * self._took.get(kind, 0)
        limit = HELLO_SECONDS if request.operation == Operation.HELLO else GIVE_UP_SECONDS
        began, waited, noise, tries = time.monotonic(), 0.0, 0, 0
        while waited < limit:
            wait = min(wait, LONGEST_WAIT)
            self.retries += tries > 0
            tries += 1
            start = time.monotonic()
            self.port.write(sent)
            deadline = time.monotonic() + on_the_line + wait
            while time.monotonic() < deadline:
                raise_overdue_interrupt()
                noise += len(received := self.port.read())
                for reply, body in self._replies(received):
                    if reply.sequence == request.sequence:
                        self._took[kind], self._answered = time.monotonic() - began, self._latest
                        self._spare_replies = tries - 1
                        return reply.result, body
                    if self._spare_replies:
                        # A slow board is still working through the last request's retries: wait for it.
                        self._spare_replies -= 1
                        began = start = time.monotonic()
                        waited, deadline = 0.0, start + on_the_line + wait
            # Capped, so that a process that was suspended does not take the board for dead.
            waited += min(time.monotonic() - start - on_the_line, 2 * LONGEST_WAIT)
            wait *= 2
        raise DeviceError(self._explain_silence(request, tries, noise))

    def _replies(self, received: bytes) -> Iterator[tuple[Reply, bytes]]:
        for body in self._unframer.feed(received):
            reply = unpack(Reply, int.from_bytes(body[:REPLY_BYTES], "little"))
            if len(body) < REPLY_BYTES or reply.result < Result.DONE:
                continue
            if reply == Reply(Result.OUT_OF_SEQUENCE, self._latest.request.sequence):
                raise DeviceError(
                    f"the board on {self.port.name} has been reset, or another host has used it. "
                    "Its tensors are lost: open a new Device"
                )
            yield reply, body[REPLY_BYTES:]

    def _explain_silence(self, request: Request, tries: int, noise: int) -> str:
        where = f"{self.port.name} at {self.port.baud} baud"
        heard = f"{noise:,} bytes came, but no intact reply" if noise else "nothing came back"
        if request.operation != Operation.HELLO:
            return f"the board on {where} has stopped answering: in {tries} tries, {heard}. Check its cable"
        causes = (
            "that this is its port, and the baud rate"
            if noise
            else "its power, bitstream, port and baud rate"
        )
        return f"no minimaia board answers on {where}: {heard}. Check {causes}"
