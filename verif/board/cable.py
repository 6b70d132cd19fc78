"""A pseudo-terminal with something of a test's choosing at its far end."""

import os
import select
import threading
import tty
from contextlib import suppress

from minimaia.driver.frames import Unframer, frame


class Cable:
    """Hosts open `port`. What they send goes through `outward` to `far`, and back through `inward`.

    With no far end, what `outward` returns comes straight back. `chatter` is sent unasked.
    """

    def __init__(self, far=None, outward=bytes, chatter=b""):
        self.outward, self.inward, self._chatter = outward, bytes, chatter
        self._near, self._kept = os.openpty()
        tty.setraw(self._kept)
        os.set_blocking(self._near, False)
        self.port = os.ttyname(self._kept)
        self._far = far and os.open(far, os.O_RDWR | os.O_NOCTTY)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    def _carry(self):
        while not self._closing.is_set():
            ready = select.select(filter(None, (self._near, self._far)), [], [], 0.02)[0]
            with suppress(BlockingIOError):
                os.write(self._near, self._chatter)
                if self._near in ready:
                    data = os.read(self._near, 1 << 16)
                    os.write(self._far or self._near, self.outward(data))
                if self._far in ready:
                    data = os.read(self._far, 1 << 16)
                    os.write(self._near, self.inward(data))

    def close(self):
        if not self._closing.is_set():
            self._closing.set()
            self._thread.join()
            for file in filter(None, (self._near, self._kept, self._far)):
                os.close(file)


class Damage:
    """A filter that replaces the bytes at `places` in a stream by what `change` makes of each."""

    def __init__(self, places, change):
        self._places, self._change, self._seen, self.hits = places, change, 0, 0

    def __call__(self, data):
        pieces = [bytes([byte]) for byte in data]
        for at, byte in enumerate(data):
            if self._seen + at in self._places:
                pieces[at] = bytes(self._change(byte))
                self.hits += 1
        self._seen += len(data)
        return b"".join(pieces)


class Late:
    """A filter that holds every fifth frame back until the next comes, and then sends it twice."""

    def __init__(self):
        self._unframer, self._held, self._frames = Unframer(), b"", 0

    def __call__(self, data):
        passed = b""
        for whole in map(frame, self._unframer.feed(data)):
            self._frames += 1
            if self._frames % 5 == 0:
                self._held = whole
            else:
                passed, self._held = passed + 2 * self._held + whole, b""
        return passed


def nothing(data):
    return b""
