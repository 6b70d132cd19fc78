"""The simulated board's end of a pseudo-terminal."""

import ctypes
import os
import threading
import tty
from typing import Self

from minimaia_hw.boards.protocol import PATIENCE
from minimaia_hw.spec.config import Config

from ..build import LIBRARY
from .build import simulator


class SimulatedBoard:
    """A board's Verilog, driven through its UART pins by whoever opens `port`, at any baud rate.

    A bit takes `period` cycles. The clock stops while the board has nothing to answer.
    """

    def __init__(self, config: Config, *, period: int = 2) -> None:
        with simulator(config) as entry:
            library = ctypes.CDLL(str(entry.path / LIBRARY))
        # The host's end stays open here too, so that hosts can come and go.
        self._terminal, self._host_end = os.openpty()
        tty.setraw(self._host_end)
        os.set_blocking(self._terminal, False)
        self.port = os.ttyname(self._host_end)
        self._stopped, self._stop = os.pipe()
        arguments = (self._terminal, self._stopped, period, PATIENCE)
        self._thread = threading.Thread(target=library.serve, args=arguments, daemon=True)
        self._thread.start()
        self._closed = False

    def wait(self) -> None:
        """Serve until interrupted."""
        self._thread.join()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            os.write(self._stop, b"\0")
            self._thread.join()
            for file in (self._terminal, self._host_end, self._stopped, self._stop):
                os.close(file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
