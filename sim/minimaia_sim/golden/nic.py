"""The NIC without its frames: a `Send` lands at once, or faults."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from minimaia_hw.spec.commands import Send
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.network import KEY_BYTES, UNIT_BYTES
from minimaia_hw.spec.registers import Fault, Network, Register

from .spaces import CommandFault, Sram, require, spaced

_WIDTHS = {
    Network.CHIP.offset: 16,
    Network.GENERATION.offset: 16,
    Network.WINDOW_START.offset: 22,
    Network.WINDOW_END.offset: 22,
    Network.TIMEOUT.offset: 24,
    Network.RETRIES.offset: 8,
}


class Delivery(NamedTuple):
    """How a `Send` got to its chip."""

    receiver: "Nic"
    links: list[tuple[int, int]]
    """From chip to chip, or to and from the switch."""
    packets: list[tuple[int, int]]
    """The payload of each, and how often it was sent."""


class Nic:
    """`carry` is the rest of the pod. It raises the fault if a send cannot arrive."""

    def __init__(self, config: Config, l2: Sram, signal: Callable[[int], None]) -> None:
        self._config, self.l2, self.signal = config, l2, signal
        self.carry: Callable[[Nic, Send], Delivery] = _no_cables
        self.counters: Counter[Register] = Counter()
        self.reset()

    def reset(self) -> None:
        self._settings = dict.fromkeys(_WIDTHS, 0)
        self.key: list[int] = []
        self.routes: dict[int, int] = {}
        """The port to each chip that has one."""

    def __getitem__(self, register: Register) -> int:
        return self._settings[register.offset]

    @property
    def is_keyed(self) -> bool:
        return 4 * len(self.key) == KEY_BYTES

    def read_register(self, offset: int) -> int:
        total = sum(count for counter, count in self.counters.items() if counter.offset == offset & ~4)
        return self._settings.get(offset, total >> 8 * (offset & 4) & 0xFFFF_FFFF)

    def write_register(self, offset: int, value: int) -> None:
        if offset == Network.ROUTE.offset:
            chip, port = value & 0xFFFF, (value >> 16 & 7) - 1
            self.routes.pop(chip, None)
            if 0 <= port < self._config.network_ports:
                self.routes[chip] = port
        elif offset == Network.KEY.offset and not self.is_keyed:
            self.key.append(value)
        elif offset in _WIDTHS:
            self._settings[offset] = value % (1 << _WIDTHS[offset])

    def check(self, send: Send) -> None:
        require(send.chip != self[Network.CHIP] and send.chip < self._config.network_chips)
        require(not (send.address | send.far_address | send.length) % UNIT_BYTES)

    def write(self, send: Send) -> Delivery:
        """All of a send but its signal."""
        end, far_end = send.address + send.length, send.far_address + send.length
        if send.length and end > len(self.l2.data):
            raise CommandFault(Fault.SRAM_RANGE, max(send.address, len(self.l2.data)))
        delivery = self.carry(self, send)
        far = delivery.receiver
        if not send.length:
            return delivery
        if send.far_address < far[Network.WINDOW_START] or far_end > min(
            far[Network.WINDOW_END], len(far.l2.data)
        ):
            far.counters[Network.REJECTED] += 1
            raise CommandFault(Fault.OUTSIDE_WINDOW, send.chip)
        rows = self.l2.read(spaced(send.address, 0, 1), send.length)
        far.l2.data[send.far_address : far_end] = rows[0]
        far.l2.written[send.far_address : far_end] = True
        for nic in (self, far):
            nic.l2.words += -(-send.length // self._config.word_bytes)
        return delivery

    def send(self, send: Send) -> None:
        receiver = self.write(send).receiver
        if send.signals:
            receiver.signal(send.semaphore)


def _no_cables(nic: Nic, send: Send) -> Delivery:
    raise CommandFault(Fault.LINK_LOST, send.chip)
