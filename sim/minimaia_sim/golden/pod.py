"""Untimed chips, and the cables between them."""

import random
from functools import partial

from minimaia_hw.spec.commands import Send
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.network import FRAME_OVERHEAD, packet_sizes
from minimaia_hw.spec.registers import PORT_COUNTERS, Fault, Network
from minimaia_hw.spec.topology import SWITCH, Impairments, Topology

from .model import ModelBackend
from .nic import Nic
from .races import Race
from .spaces import CommandFault


class Cables:
    """Carries sends by the routes in the chips' tables. A packet is sent again until no link loses it.

    It counts the frames of writes, and one ACK for each send. Nothing is doubled or reordered.
    """

    def __init__(self, nics: list[Nic], topology: Topology, impairments: Impairments) -> None:
        self._nics, self._topology, self._random = nics, topology, random.Random(impairments.seed)
        self._survival = (1 - impairments.loss) * (1 - impairments.damage)
        for chip, nic in enumerate(nics):
            nic.carry = partial(self._carry, chip)

    def cut(self, one: int, other: int) -> None:
        self._topology = self._topology.without(one, other)

    def _carry(self, chip: int, nic: Nic, send: Send) -> Nic:
        there, back = self._path(chip, send.chip), self._path(send.chip, chip)
        if not there or not back or not nic.is_keyed or nic.key != self._nics[send.chip].key:
            raise CommandFault(Fault.LINK_LOST, send.chip)
        packets = [(size, self._tries(nic, send, len(there))) for size in packet_sizes(send.length)]
        self._count(there, packets)
        self._count(back, [(0, 1)])
        return self._nics[send.chip]

    def _tries(self, nic: Nic, send: Send, links: int) -> int:
        for tries in range(1, nic[Network.RETRIES] + 2):
            if self._survival == 1 or self._random.random() < self._survival**links:
                return tries
        raise CommandFault(Fault.LINK_LOST, send.chip)

    def _path(self, here: int, target: int) -> list[tuple[int, int]]:
        """It is empty if frames do not get there."""
        links: list[tuple[int, int]] = []
        topology = self._topology
        while here != target:
            if max(here, target) >= topology.chips or len(links) > 2 * topology.chips:
                return []
            if here == SWITCH:
                ahead = topology.switch_routes[target]
            else:
                port = self._nics[here].port_to(target)
                ahead = None if port is None or port >= topology.ports else topology.neighbours[here][port]
            if ahead is None:
                return []
            links.append((here, ahead))
            here = ahead
        return links

    def _count(self, links: list[tuple[int, int]], packets: list[tuple[int, int]]) -> None:
        frames = sum(tries for _, tries in packets)
        nbytes = sum((size + FRAME_OVERHEAD) * tries for size, tries in packets)
        for hop, (here, ahead) in enumerate(links):
            if here != SWITCH:
                counters = self._nics[here].counters
                counters[(Network.FORWARDED if hop else Network.FRAMES).offset] += frames
                counters[PORT_COUNTERS[self._topology.neighbours[here].index(ahead)].offset] += nbytes
        self._nics[links[0][0]].counters[Network.RESENT.offset] += frames - len(packets)
        self._nics[links[-1][1]].counters[Network.RECEIVED.offset] += len(packets)


class _Chip(ModelBackend):
    def __init__(self, config: Config, pod: "ModelPod", seed: int | None) -> None:
        super().__init__(config, seed=seed)
        self._pod = pod

    def wait(self, cycles: int) -> None:
        self._pod.wait(cycles)


class ModelPod:
    """A `PodBackend`. A `seed` interleaves the chips and their queues at random."""

    cycles = None

    def __init__(
        self, config: Config, topology: Topology, impairments: Impairments, *, seed: int | None = None
    ) -> None:
        self.chips = [_Chip(config, self, seed and seed + chip) for chip in range(topology.chips)]
        self._random = None if seed is None else random.Random(seed)
        self.cut = Cables([chip.nic for chip in self.chips], topology, impairments).cut

    def wait(self, cycles: int) -> None:
        for number, chip in enumerate(self.chips if cycles else ()):
            try:
                ModelBackend.wait(chip, self._random.choice([1, 1, cycles]) if self._random else cycles)
            except Race as race:
                race.chip = number
                raise

    def close(self) -> None:
        for chip in self.chips:
            chip.close()
