"""The timing that the figures in docs/ were measured on.

A result's bits do not show a lost cycle, so fixed work has its counts recorded here. If a change moves them
on purpose, record the new ones, and measure the figures again with `make performance`.
A numpy that draws other random numbers would move them too.
"""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import minimaia as mm
from minimaia_hw.control.counters import CYCLE_COUNTERS
from minimaia_hw.spec import registers
from minimaia_hw.spec.registers import Status
from minimaia_sim.rtl import RtlBackend
from verif.chip import test_mesh, test_random_programs
from verif.pod.support import on_chips
from verif.system.support import CONFIGS, MESHES, SMALL_NARROW

TILES = CONFIGS | {"narrow": SMALL_NARROW}
RING = {"topology": "torus", "shape": (4,)}
BAD_CABLES = {"loss": 0.1, "damage": 0.03, "duplication": 0.05, "reordering": 0.1}


@pytest.fixture
def rng():
    """`SEED` has no say here."""
    return np.random.default_rng(0)


def spent(chip, config):
    """Each of `CYCLE_COUNTERS`, summed over the queues."""
    return [
        sum(chip.read_register(registers.queue_address(*queue, counter)) for queue in config.queues)
        for counter in CYCLE_COUNTERS
    ]


@pytest.mark.parametrize(
    ("name", "memory", "recorded"),
    [
        ("fpga", {}, [57734, 52906, 11421, 21362, 18429]),
        ("small", {}, [34748, 29063, 4753, 11937, 14039]),
        ("narrow", {"memory_latency": 1}, [66269, 41029, 15300, 7288, 29298]),
        ("tile", {"memory_latency": 1}, [20193, 31380, 2263, 18722, 2914]),
        ("tile", {"memory_model": "ddr4", "memory_bytes_per_cycle": 16}, [20277, 34171, 2385, 34848, 2631]),
    ],
)
def test_a_random_program_on_a_tile(rng, name, memory, recorded):
    config = replace(TILES[name], memory_mib=16, **memory)
    with closing(RtlBackend(config)) as chip:
        test_random_programs.run(chip, *test_random_programs.random_program(rng, config))
        assert spent(chip, config) == recorded


@pytest.mark.parametrize(
    ("name", "recorded"),
    [
        ("1x2", [91292, 151351, 2739, 124770, 280308]),
        ("3x1", [125125, 358321, 21364, 293349, 665597]),
    ],
)
def test_random_transfers_in_a_mesh(rng, name, recorded):
    config = replace(MESHES[name], memory_mib=16)
    with closing(RtlBackend(config)) as chip:
        rig = test_mesh.MeshRig(chip, config)
        assert rig.run(test_mesh.random_program(rng, config)) == Status.IDLE
        assert spent(chip, config) == recorded


@pytest.mark.parametrize(
    ("layout", "recorded"),
    [
        (RING, [35265, 276, 0, 9, 9479688]),
        (RING | BAD_CABLES, [116648, 329, 29, 55, 16325025]),
        ({"topology": "switched", "chips": 6, "loss": 0.02}, [101628, 545, 11, 0, 28885731]),
    ],
)
def test_collectives_in_a_pod(layout, recorded):
    with mm.Pod("tile", seed=0, **layout) as pod:
        pod.backend.tap((frames := []).append)
        pod.all_gather(on_chips(pod, np.ones((len(pod.chips), 3000))))
        pod.all_to_all(on_chips(pod, np.ones((len(pod.chips), 12, 200))))
        used = pod.counters()
    assert [used.cycles, used.frames, used.resent, used.duplicates, sum(x.cycle for x in frames)] == recorded
