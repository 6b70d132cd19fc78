"""Sends between the chips of a `World`, checked as they complete and signal."""

from collections import defaultdict, deque
from functools import partial

import numpy as np

from minimaia_hw.spec.commands import Send
from minimaia_hw.spec.network import packet_sizes

from .transport_world import WINDOW

_SEMAPHORES_EACH = 8


class Traffic:
    """Each send has bytes of its own at both ends, and each sender its own semaphores.

    A signal must come once, in order, and after its send and all earlier ones to that chip have landed. A
    send may complete only after that. Its source is then overwritten, as software may.
    """

    def __init__(self, world):
        self._world, self._chips = world, world.chips
        self._expected = [chip.l2.copy() for chip in self._chips]
        self._sources, self._targets = [0] * len(self._chips), [WINDOW.start] * len(self._chips)
        self._unsignalled, self._words = defaultdict(deque), [0] * len(self._chips)
        for chip in self._chips:
            chip.on_done, chip.on_signal = partial(self._completed, chip), partial(self._signalled, chip)

    def send(self, source, target, length, *, signals=True):
        random, word = self._world.bench.random, self._world.bench.config.word_bytes
        address = self._sources[source] + random.randrange(4, 68, 4)
        far = self._targets[target] + random.randrange(4, 68, 4)
        self._sources[source], self._targets[target] = address + length, far + length
        semaphore = _SEMAPHORES_EACH * source + random.randrange(_SEMAPHORES_EACH)
        send = Send(target, address, far, length, signals, semaphore)
        self._expected[target][far : far + length] = self._chips[source].l2[address : address + length]
        for size in filter(None, packet_sizes(length)):
            self._words[target] += (far + size - 1) // word - far // word + 1
            far += size
        self._unsignalled[source, target].append(send)
        self._chips[source].commands.append(send)

    async def finish(self, limit=400_000):
        """Wait for all sends, and return the cycle in which the last completed.

        Then each L2 must hold just what was sent, and each packet must have been written once.
        """
        bench, chips = self._world.bench, self._chips
        await bench.until(
            lambda: all(chip.done == len(chip.commands) for chip in chips),
            lambda: f"the sends: {[f'{chip.done} of {len(chip.commands)}' for chip in chips]}",
            limit,
        )
        end = bench.cycle
        await self._world.settle()
        for chip, expected, words in zip(chips, self._expected, self._words, strict=True):
            assert np.array_equal(chip.l2, expected), f"chip {chip.number}'s L2"
            assert len(chip.writes.words) == words, f"chip {chip.number} wrote a packet twice"
        return end

    def _has_landed(self, send):
        place = slice(send.far_address, send.far_address + send.length)
        return np.array_equal(self._chips[send.chip].l2[place], self._expected[send.chip][place])

    def _signalled(self, chip, semaphore):
        sends = self._unsignalled[semaphore // _SEMAPHORES_EACH, chip.number]
        while True:
            assert sends, f"chip {chip.number} added to {semaphore} once too often"
            send = sends.popleft()
            assert self._has_landed(send), f"a signal came before {send} had landed"
            if send.signals:
                assert send.semaphore == semaphore, send
                return

    def _completed(self, chip, send):
        assert self._has_landed(send), f"{send} completed before it had landed"
        waiting = self._unsignalled[chip.number, send.chip]
        assert not (send.signals and send in waiting), f"{send} completed before its signal"
        for l2 in (chip.l2, self._expected[chip.number]):
            l2[send.address : send.address + send.length] = 0
