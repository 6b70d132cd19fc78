"""Transfers and signals between the nodes of a cluster, on `rtl` and `model`, with no driver."""

from contextlib import closing
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from minimaia_hw.spec import registers
from minimaia_hw.spec.commands import Signal, Sync, Wait, encode
from minimaia_hw.spec.registers import LINK_COUNTERS, Fault, Hub, Queue, Status, Tile
from minimaia_sim.golden import ModelBackend
from minimaia_sim.rtl import RtlBackend
from verif import commands
from verif.rig import IN, OUT, TENSOR, dma, give, reach, take
from verif.system.support import MESHES

RINGS, SOURCES, RESULTS = 8 << 20, range(1 << 20), 1 << 20
SRAM = 32 << 10
HALVES = (range(256, 16 << 10), range(16 << 10, SRAM - 256))
INDICES = (0, 64, 20)
ROUNDS = 6


class MeshRig:
    def __init__(self, backend, config):
        self.backend, self.config = backend, config
        self.reset()

    def reset(self):
        self.backend.write_register(Hub.RESET.offset, 1)
        self.backend.write_register(Hub.IRQ_ENABLE.offset, Status.IDLE | Status.STALLED | Status.FAULT)
        assert self.wait() == Status.IDLE
        self.pushed = dict.fromkeys(self.config.queues, 0)
        for index, queue in enumerate(self.config.queues):
            self.backend.write_register(
                registers.queue_address(*queue, Queue.RING_BASE), RINGS + (index << 16)
            )
            self.backend.write_register(registers.queue_address(*queue, Queue.RING_LOG2), 10)

    def run(self, program):
        """Each command is its node, its engine, its body, and then its waits and signals."""
        for node, engine, body, *syncs in program:
            waits, signals = (tuple(x for x in syncs if isinstance(x, kind)) for kind in (Wait, Signal))
            ring = RINGS + (self.config.queues.index((node, engine)) << 16)
            self.backend.write_memory(
                ring + 64 * self.pushed[node, engine], encode(body, waits, signals, overlap=True)
            )
            self.pushed[node, engine] += 1
        for queue, count in self.pushed.items():
            self.backend.write_register(registers.queue_address(*queue, Queue.DOORBELL), count)
        return self.wait()

    def wait(self):
        for _ in range(1000):
            if status := self.backend.read_register(Hub.STATUS.offset) & ~Status.RESETTING:
                return Status(status)
            self.backend.wait(10_000)
        raise AssertionError("the device never came to rest")

    def faults(self):
        """The cause, command and detail of each queue that has one."""
        names = (Queue.FAULT_CAUSE, Queue.FAULT_COMMAND, Queue.FAULT_DETAIL)
        read = {
            q: [self.backend.read_register(registers.queue_address(*q, r)) for r in names]
            for q in self.pushed
        }
        return {queue: tuple(fault) for queue, fault in read.items() if fault[0]}

    def counters(self):
        pages = [
            registers.tile_address(node, counter)
            for node in range(self.config.nodes)
            for counter in (Tile.COMMANDS, Tile.SRAM_WORDS, *LINK_COUNTERS)
        ]
        return [
            self.backend.read_register(a) for a in (Hub.BYTES_READ.offset, Hub.BYTES_WRITTEN.offset, *pages)
        ]


@pytest.fixture(params=["cluster", "3x1", pytest.param("4x4", marks=pytest.mark.full)])
def mesh(request):
    return replace(MESHES[request.param], memory_mib=16)


@pytest.fixture
def rigs(mesh, rng):
    """The model, and a chip that powered up with random bits."""
    seed = int(rng.integers(2**31))
    with closing(RtlBackend(mesh, seed=seed)) as backend:
        yield MeshRig(ModelBackend(mesh, seed=seed), mesh), MeshRig(backend, mesh)


def random_program(rng, config):
    """In a round, nodes read one half of any SRAM, and write their own parts of the other half of any.

    The signal that ends a round rides on a transfer: one that overtook its data would spoil the next round.
    """
    nodes, everyone = range(config.nodes), (1 << config.nodes) - 1
    program = [(node, IN, dma(node * SRAM, 0, SRAM // 4), give(0, 2, nodes=everyone)) for node in nodes]
    for turn in range(ROUNDS):
        reads, writes = HALVES[turn % 2], HALVES[1 - turn % 2]
        size = len(writes) // (config.nodes + 1)
        for node in nodes:
            saved = RESULTS + (turn * config.nodes + node) * SRAM
            loads, stores = [], [dma(saved, reads.start, len(reads) // 4)]
            for _ in range(6):
                source = commands.pick(rng, 0, 1 << node, *[1 << int(rng.integers(config.nodes))] * 2)
                load = commands.dma(rng, True, reads if source else SOURCES, writes[-size:], INDICES)
                loads.append(replace(load, node=source))
                targets = commands.pick(rng, 0, 1 << node, everyone, *rng.integers(1, everyone, 2).tolist())
                far = (
                    writes[node * size : (node + 1) * size]
                    if targets
                    else range(saved + len(reads), saved + SRAM)
                )
                stores.append(replace(commands.dma(rng, False, far, reads, INDICES), node=targets))
            stores.append(dma(writes.start + node * size, reads.start, size // 8, node=everyone))
            for engine, (first, *bodies, last) in ((IN, loads), (OUT, stores)):
                program.append((node, engine, first, reach(0, 2 * config.nodes * (turn + 1))))
                program += [(node, engine, body) for body in bodies]
                program.append((node, engine, last, give(0, nodes=everyone)))
    return program


@pytest.mark.parametrize("latency", [1, 300])
def test_random_transfers_leave_the_same_bytes_and_counts(mesh, rng, latency):
    config, seed = replace(mesh, memory_latency=latency), int(rng.integers(2**31))
    image, program = bytearray(commands.mixed_bytes(rng, SOURCES.stop)), random_program(rng, config)
    for node in range(config.nodes):
        image[node * SRAM : node * SRAM + 256] = rng.integers(INDICES[2], size=64).astype("<i4").tobytes()

    outcomes = []
    for backend in (ModelBackend(config, seed=seed), RtlBackend(config, seed=seed)):
        rig = MeshRig(backend, config)
        backend.write_memory(0, bytes(image))
        assert rig.run(program) == Status.IDLE, rig.faults()
        saved = backend.read_memory(RESULTS, ROUNDS * config.nodes * SRAM)
        outcomes.append((np.frombuffer(saved, np.uint8).reshape(ROUNDS, config.nodes, SRAM), rig.counters()))
        backend.close()
    (expected, counted), (actual, counters) = outcomes
    assert not (wrong := np.argwhere(actual != expected)[:1].tolist()), f"(round, node, offset) {wrong}"
    assert counters == counted


def test_faults_are_the_same_and_a_reset_recovers(mesh, rigs):
    hub, sram, l2 = mesh.tiles, mesh.sram_bytes, mesh.l2_bytes
    cases = [
        ((1, IN, dma(sram - 4, 0, 8, node=1)), Fault.SRAM_RANGE, sram),
        ((1, OUT, dma(l2 - 4, 0, 8, node=1 << hub)), Fault.SRAM_RANGE, l2),
        ((hub, OUT, dma(sram, 0, 8, node=1 << hub | 2)), Fault.SRAM_RANGE, sram),
        ((0, OUT, dma(1 << 21, 0, 8, node=2)), Fault.SRAM_RANGE, 1 << 21),
        ((hub, IN, dma(0, l2, 8)), Fault.SRAM_RANGE, l2),
        ((2, IN, dma(32 << 20, 0, 8)), Fault.BUS_ERROR, 32 << 20),
        ((2, OUT, dma(32 << 20, 0, 8)), Fault.BUS_ERROR, 32 << 20),
        ((1, IN, dma(0, 0, 8, node=5)), Fault.BAD_COMMAND, None),
        ((2, TENSOR, Sync(), give(7, 2, nodes=1 << hub | 3)), Fault.OVERFLOW, 7),
    ]
    for absent in (1 << node for node in range(mesh.nodes, 17)):
        cases += [((1, engine, dma(0, 0, 8, node=absent)), Fault.BAD_COMMAND, None) for engine in (IN, OUT)]
        cases.append(((1, TENSOR, Sync(), give(3, nodes=absent)), Fault.BAD_COMMAND, None))
    for (command, cause, detail), number in product(cases, [15, 16]):
        for rig in rigs:
            rig.backend.write_register(registers.semaphore_address(1, 7), 0xFFFE)
            assert rig.run([(*command[:2], Sync())] * number + [command]) == Status.FAULT, command
            ((queue, fault),) = rig.faults().items()
            assert (queue, fault[:2]) == (command[:2], (cause, number))
            assert detail in (None, fault[2])
            rig.reset()
    for rig in rigs:
        assert rig.run([(0, IN, Sync(), give(1, nodes=2)), (1, IN, Sync(), take(1))]) == Status.IDLE


def test_signals_from_every_queue_at_once_are_all_counted(mesh, rigs):
    everyone = (1 << mesh.nodes) - 1
    signals = give(5, 3, nodes=everyone), give(6, 40_000, wrap=1, nodes=2)
    for rig in rigs:
        assert rig.run([(*queue, Sync(), *signals) for queue in mesh.queues] * 5) == Status.IDLE
        held = [rig.backend.read_register(registers.semaphore_address(node, 5)) for node in range(mesh.nodes)]
        assert held == [15 * len(mesh.queues)] * mesh.nodes
        assert (
            rig.backend.read_register(registers.semaphore_address(1, 6)) == 200_000 * len(mesh.queues) % 2**16
        )


def test_a_signal_on_its_way_is_never_taken_for_a_deadlock(mesh, rigs):
    ring = range(mesh.nodes)
    laps = [(node, OUT, Sync(), take(0), give(0, nodes=1 << (node + 1) % mesh.nodes)) for node in ring] * 20
    for rig in rigs:
        assert rig.run([(0, IN, Sync(), give(0)), *laps]) == Status.IDLE
        assert rig.run([(1, OUT, Sync(), take(0))]) == Status.STALLED


def test_a_soft_reset_among_busy_links_leaves_nothing_behind(mesh, rigs, rng):
    _, rtl = rigs
    everyone, data = (1 << mesh.nodes) - 1, rng.bytes(1024)
    flood = [
        (node, engine, dma(0, 4096, 1024, (20, 0, 0), node=nodes), give(0, nodes=everyone))
        for node in range(mesh.nodes)
        for engine, nodes in ((IN, 0), (IN, 1), (OUT, everyone), (OUT, 0))
    ]
    relay = [
        (0, IN, dma(RESULTS, 0, 256), give(0)),
        (0, OUT, dma(64, 0, 256, node=everyone ^ 1), take(0), give(0, nodes=4)),
        (2, OUT, dma(2 * RESULTS, 64, 256), take(0)),
    ]
    rtl.backend.write_memory(RESULTS, data)
    for cycles in rng.integers(50, 3000, 4).tolist():
        rtl.wait = lambda cycles=cycles: rtl.backend.wait(cycles)
        rtl.run(flood)
        del rtl.wait
        rtl.reset()
        rtl.backend.write_memory(2 * RESULTS, bytes(1024))
        assert rtl.run(relay) == Status.IDLE
        assert rtl.backend.read_memory(2 * RESULTS, 1024) == data
