"""One tile with Ethernet ports: its mesh, and its hub's four queues, on `rtl` and `model`, with no driver."""

from contextlib import closing
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import minimaia as mm
from minimaia_hw.control.counters import CYCLE_COUNTERS
from minimaia_hw.spec import registers
from minimaia_hw.spec.commands import STREAMS, HubEngine, LoadProgram, Matmul, Send, Stream, Sync, Vector
from minimaia_hw.spec.config import PRESETS, Config
from minimaia_hw.spec.registers import Fault, Hub, Status, Tile
from minimaia_sim.golden import ModelBackend
from minimaia_sim.rtl import InjectableBackend, RtlBackend, build
from verif import commands
from verif.chip import test_joined, test_mesh
from verif.chip.test_mesh import MeshRig
from verif.conftest import SEED
from verif.rig import IN, OUT, TENSOR, VECTOR, dma, give, reach, take

PORTED = Config(network_ports=4, memory_mib=16)
SMALL = replace(PRESETS["fpga"], sram_ecc=True, network_ports=1, l2_kib=64, memory_mib=16)
OTHERS = {
    "small": SMALL,
    "2x2": replace(SMALL, mesh_rows=2, mesh_cols=2, vector_lanes=1, sram_ecc=False, network_ports=6),
}
NETWORK = HubEngine.NETWORK
USED = 32 << 10
HALVES = (range(2048, 17 << 10), range(17 << 10, USED))
RESULTS, ROUNDS = 1 << 20, 8


@pytest.fixture(params=["ported", *(pytest.param(name, marks=pytest.mark.full) for name in OTHERS)])
def ported(request):
    return OTHERS.get(request.param, PORTED)


@pytest.fixture
def rigs(ported, rng):
    """The model, and a chip that powered up with random bits."""
    seed = int(rng.integers(2**31))
    with closing(RtlBackend(ported, seed=seed)) as backend:
        yield MeshRig(ModelBackend(ported, seed=seed), ported), MeshRig(backend, ported)


def program_on_l2(rng, hub):
    """(memory image, commands). In a round the hub's vector unit, its DMA and tile 0 share L2.

    All read the half that the last round wrote, and each writes its own part of the other.
    """
    programs = [commands.vector_program(rng) for _ in range(12)]
    code = b"".join(words for words, _ in programs)
    code_at = np.cumsum([0] + [len(words) for words, _ in programs]).tolist()
    image, l2 = code + commands.mixed_bytes(rng, 2 * USED)[len(code) :], 1 << hub
    queued = [(node, IN, dma(0, 0, USED // 4), give(0, nodes=l2 | 1)) for node in (0, hub)]
    done = len(queued)
    for turn in range(ROUNDS):
        reads, writes = HALVES[turn % 2], HALVES[1 - turn % 2]
        third = len(writes) // 3
        work = {
            (hub, IN): [dma(USED + 1024 * turn, writes.start, third // 4)],  # Or NaNs would take over.
            (hub, OUT): [dma(RESULTS + turn * USED, reads.start, len(reads) // 4)],
            (0, IN): [dma(reads.start + 2 * third, writes.start, third // 4, node=l2)],
            (0, OUT): [dma(writes.start + third, reads.start, third // 4, node=l2)],
            (hub, VECTOR): [],
        }
        for index in rng.integers(len(programs), size=4):
            lengths = programs[index][1]
            start = commands.pick(rng, 0, 100, 256 - sum(lengths))
            work[hub, VECTOR].append(LoadProgram(code_at[index], start, sum(lengths)))
            work[hub, VECTOR].append(commands.vector(rng, start, lengths, reads, writes[2 * third :]))
        for queue, bodies in work.items():
            queued += [(*queue, Sync(), reach(0, done)), *((*queue, body) for body in bodies)]
            queued.append((*queue, Sync(), give(0, nodes=l2 | 1)))
        done += len(work)
    return image, queued


def test_the_hub_s_vector_unit_leaves_the_model_s_bytes_and_counts(ported, rigs, rng):
    hub, (_, rtl) = ported.tiles, rigs
    image, program = program_on_l2(rng, hub)
    saved, counts = [], []
    for rig in rigs:
        rig.backend.write_memory(0, image)
        assert rig.run(program) == Status.IDLE, rig.faults()
        saved.append(np.frombuffer(rig.backend.read_memory(RESULTS, ROUNDS * USED), np.uint8))
        operations = rig.backend.read_register(registers.tile_address(hub, Tile.VECTOR_OPS))
        counts.append([operations, *rig.counters()])
    wrong = np.flatnonzero(saved[0] != saved[1])
    assert not len(wrong), f"(round, offset) {divmod(int(wrong[0]), USED)}"
    assert counts[0] == counts[1]
    assert operations > 0

    for engine in ported.engines(hub):
        spent = [rtl.backend.read_register(registers.queue_address(hub, engine, c)) for c in CYCLE_COUNTERS]
        assert sum(spent) == rtl.backend.read_register(Hub.CYCLES.offset), engine


@pytest.mark.parametrize("latency", [1, 300])
def test_random_transfers_leave_the_same_bytes_and_counts(ported, rng, latency):
    test_mesh.test_random_transfers_leave_the_same_bytes_and_counts(ported, rng, latency)


def test_signals_from_every_queue_at_once_are_all_counted(ported, rigs):
    test_mesh.test_signals_from_every_queue_at_once_are_all_counted(ported, rigs)


def test_faults_are_the_same_and_a_reset_recovers(ported, rigs):
    hub, sram, l2 = ported.tiles, ported.sram_bytes, ported.l2_bytes
    cases = [
        ((0, OUT, dma(l2 - 4, 0, 8, node=1 << hub)), Fault.SRAM_RANGE, l2),
        ((hub, IN, dma(sram - 4, 0, 8, node=1)), Fault.SRAM_RANGE, sram),
        ((hub, VECTOR, LoadProgram(l2, 0, 1)), Fault.SRAM_RANGE, l2),
        ((hub, VECTOR, Vector(0, 1, 0, 0, 1, streams=(Stream(),) * STREAMS)), Fault.BAD_COMMAND, None),
        ((hub, NETWORK, Matmul(1, 1, 1)), Fault.BAD_COMMAND, None),
        ((0, TENSOR, Send(1)), Fault.BAD_COMMAND, None),
        ((0, IN, dma(0, 0, 8, node=1 << hub | 1)), Fault.BAD_COMMAND, None),
        ((0, OUT, dma(0, 0, 8, node=2 << hub)), Fault.BAD_COMMAND, None),
        ((0, OUT, dma(0, 0, 8, node=1 << 16)), Fault.BAD_COMMAND, None),
        ((hub, NETWORK, Sync(), give(3, nodes=2 << hub)), Fault.BAD_COMMAND, None),
        ((hub, NETWORK, Sync(), give(7, 2, nodes=1)), Fault.OVERFLOW, 7),
    ]
    for (command, cause, detail), number in product(cases, [15, 16]):
        for rig in rigs:
            rig.backend.write_register(registers.semaphore_address(0, 7), 0xFFFE)
            assert rig.run([(*command[:2], Sync())] * number + [command]) == Status.FAULT, command
            ((queue, fault),) = rig.faults().items()
            assert (queue, fault[:2]) == (command[:2], (cause, number))
            assert detail in (None, fault[2])
            rig.reset()
    for rig in rigs:
        assert (
            rig.run([(0, IN, Sync(), give(1, nodes=1 << hub)), (hub, NETWORK, Sync(), take(1))])
            == Status.IDLE
        )
        assert rig.run([(hub, VECTOR, Sync(), take(1))]) == Status.STALLED


def test_the_hub_says_what_it_has_and_fences_only_among_several_tiles(ported, rigs):
    names = (Hub.L2_KIB, Hub.NETWORK_PORTS, Hub.NETWORK_CHIPS, Hub.FENCED)
    expected = [ported.l2_kib, ported.network_ports, ported.network_chips, int(ported.is_cluster)]
    for rig in rigs:
        rig.backend.write_register(Hub.FENCED.offset, 1)
        assert [rig.backend.read_register(name.offset) for name in names] == expected


def test_the_self_test_passes(ported):
    with mm.Device(ported) as dev:
        assert dev.self_test() == {}


def test_the_sizes_of_blocks_that_a_chip_lacks_cause_no_other_build():
    for name, value in (("l2_kib", 64), ("network_chips", 256)):
        assert build.chip(Config(**{name: value})) == build.chip(Config())
        assert build.chip(replace(PORTED, **{name: value})) != build.chip(PORTED)


@pytest.mark.full
def test_skipping_idle_engines_changes_no_cycle_and_no_byte():
    """The build for fault injection clocks every register in every cycle, as hardware does."""

    def observe(backend):
        image, program = program_on_l2(np.random.default_rng(int(SEED)), SMALL.tiles)
        backend.write_memory(0, image)
        assert MeshRig(backend, SMALL).run(program) == Status.IDLE
        return backend.read_memory(RESULTS, ROUNDS * USED), test_joined.observe(backend, SMALL)

    clocked = InjectableBackend(SMALL)
    assert "nic" in {site.block for site in clocked.sites.values()}
    assert observe(RtlBackend(SMALL)) == observe(clocked)


@pytest.mark.full
def test_the_build_for_waves_has_ports_too(tmp_path):
    with closing(RtlBackend(SMALL, waves=tmp_path / "waves.fst")) as chip:
        assert MeshRig(chip, SMALL).run([(1, NETWORK, Sync(), give(0, nodes=1))]) == Status.IDLE
    assert (tmp_path / "waves.fst").stat().st_size
