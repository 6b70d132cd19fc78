"""The NIC without its frames: a `Send` lands at once, or faults."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from minimaia_hw.spec.commands import Send
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.network import KEY_BYTES, UNIT_BYTES
from minimaia_hw.spec.registers import Fault, Network, Register

from .spaces import CommandFault, Sram, require

_WIDTHS = {
    Network.CHIP.offset: 16,
    Network.GENERATION.offset: 16,
    Network.WINDOW_START.offset: 22,
    Network.WINDOW_END.offset: 22,
    Network.TIMEOUT.offset: 24,
    Network.RETRIES.offset: 8,
}


class Nic:
    """`carry` is the rest of the pod. It gives the receiver of a send, or raises the fault."""

    def __init__(self, config: Config, l2: Sram, signal: Callable[[int], None]) -> None:
        self._config, self.l2, self.signal = config, l2, signal
        self._word_bytes = config.word_bytes
        self.carry: Callable[[Nic, Send], Nic] = _no_cables
        self.counters: Counter[int] = Counter()
        """By offset."""
        self.reset()

    def reset(self) -> None:
        self._settings = dict.fromkeys(_WIDTHS, 0)
        self.key: list[int] = []
        self.chip = 0
        self._routes = bytearray(self._config.network_chips)
        """By chip, its port plus 1, or 0."""

    def port_to(self, chip: int) -> int | None:
        return self._routes[chip] - 1 if self._routes[chip] else None

    def __getitem__(self, register: Register) -> int:
        return self._settings[register.offset]

    @property
    def is_keyed(self) -> bool:
        return 4 * len(self.key) == KEY_BYTES

    def read_register(self, offset: int) -> int:
        total = self.counters[offset & ~4]
        return self._settings.get(offset, total >> 8 * (offset & 4) & 0xFFFF_FFFF)

    def write_register(self, offset: int, value: int) -> None:
        if offset == Network.ROUTE.offset:
            chip, port = value & 0xFFFF, value >> 16 & 7
            if chip < len(self._routes):
                self._routes[chip] = port if port <= self._config.network_ports else 0
        elif offset == Network.KEY.offset and not self.is_keyed:
            self.key.append(value)
        elif offset in _WIDTHS:
            self._settings[offset] = value % (1 << _WIDTHS[offset])
            self.chip = self[Network.CHIP]

    def check(self, send: Send) -> None:
        require(send.chip != self.chip and send.chip < self._config.network_chips)
        require(not (send.address | send.far_address | send.length) % UNIT_BYTES)

    def receiver_of(self, send: Send) -> "Nic":
        """Faults unless the send can land."""
        if send.length and send.address + send.length > len(self.l2.data):
            raise CommandFault(Fault.SRAM_RANGE, max(send.address, len(self.l2.data)))
        far = self.carry(self, send)
        end = min(far[Network.WINDOW_END], len(far.l2.data))
        if send.length and not far[Network.WINDOW_START] <= send.far_address <= end - send.length:
            far.counters[Network.REJECTED.offset] += 1
            raise CommandFault(Fault.OUTSIDE_WINDOW, send.chip)
        return far

    def land(self, sender: "Nic", send: Send, *, copies: bool = True) -> None:
        """Take another chip's send: its bytes, and then its signal."""
        source, start, length = sender.l2, send.address, send.length
        if length and copies:
            if source.observer:
                source.observer(source, np.array([start]), length, False)
            place = slice(send.far_address, send.far_address + length)
            self.l2.data[place], self.l2.written[place] = source.data[start : start + length], True
        for l2 in (self.l2, source):
            l2.words += -(-length // self._word_bytes)
        if send.signals:
            self.signal(send.semaphore)

    def send(self, send: Send) -> None:
        self.receiver_of(send).land(self, send)


def _no_cables(nic: Nic, send: Send) -> Nic:
    raise CommandFault(Fault.LINK_LOST, send.chip)
