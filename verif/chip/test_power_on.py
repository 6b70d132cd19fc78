"""One cycle of `rst` makes a chip of random bits behave as one of zeros does.

A soft reset, or a longer `rst`, would hide a register that it misses.
"""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import minimaia as mm
from minimaia_hw.spec import registers
from minimaia_hw.spec.commands import Sync, encode
from minimaia_hw.spec.config import SEMAPHORES
from minimaia_hw.spec.registers import Hub, Network, Queue, Status, Tile, registers_of
from minimaia_sim.rtl import RtlBackend
from verif.chip.test_ports import PORTED
from verif.chip.test_random_programs import random_program, run
from verif.pod.support import on_chips
from verif.rig import give
from verif.system.support import MESHES, SMALL_NARROW

CHIPS = 16


class BrieflyReset(RtlBackend):
    _reset_cycles = 1


def read_all(chip, config):
    """Every register that can be read, by its address."""
    nodes = range(config.nodes)
    addresses = [each.offset for each in registers_of(Hub).values()]
    addresses += [registers.tile_address(n, each) for n in nodes for each in registers_of(Tile).values()]
    addresses += [
        registers.queue_address(*queue, each)
        for queue in config.queues
        for each in registers_of(Queue).values()
    ]
    addresses += [registers.semaphore_address(n, index) for n in nodes for index in range(SEMAPHORES)]
    if config.network_ports:
        addresses += [registers.network_address(config, each) for each in registers_of(Network).values()]
    return {hex(address): chip.read_register(address) for address in addresses}


def check(config, rng, work):
    def observe(seed):
        with closing(BrieflyReset(config, seed=seed)) as chip:
            # The RAMs are wiped first.
            chip.wait(2000 + max(config.sram_bytes, config.l2_bytes) // config.word_bytes)
            return read_all(chip, config), work(chip), read_all(chip, config)

    expected = observe(None)
    for seed in rng.integers(2**31, size=CHIPS):
        for actual, wanted in zip(observe(seed), expected, strict=True):
            assert actual == wanted, f"{seed=}"


def test_a_tile_gives_the_same_bits_and_counts(sized, rng):
    image, program = random_program(rng, sized)

    def work(chip):
        return hash(run(chip, image, program, soft_reset=False)[0].tobytes())

    check(sized, rng, work)


def test_so_does_a_tile_with_narrow_rate_cells(rng):
    test_a_tile_gives_the_same_bits_and_counts(replace(SMALL_NARROW, memory_mib=2), rng)


@pytest.mark.parametrize("config", [MESHES["1x2"], MESHES["3x1"], PORTED], ids=["1x2", "3x1", "ported"])
def test_in_a_mesh_every_queue_signals_every_node(config, rng):
    config = replace(config, memory_mib=1)

    def work(chip):
        chip.write_memory(0, encode(Sync(), (), (give(3, nodes=(1 << config.nodes) - 1),)))
        for queue in config.queues:
            chip.write_register(registers.queue_address(*queue, Queue.DOORBELL), 1)
        chip.wait(2000)
        assert chip.read_register(Hub.STATUS.offset) == Status.IDLE
        counts = {chip.read_register(registers.semaphore_address(n, 3)) for n in range(config.nodes)}
        assert counts == {len(config.queues)}

    check(config, rng, work)


def test_a_pod_sends_the_same_frames_at_the_same_times(rng, monkeypatch):
    def observe():
        with mm.Pod("tile", chips=4) as pod:
            pod.backend.tap((frames := []).append)
            gathered = pod.all_gather(on_chips(pod, np.arange(800).reshape(4, -1)))[0].numpy()
            return gathered.tolist(), pod.counters(), [(x.cycle, x.chip, x.port, len(x.data)) for x in frames]

    monkeypatch.setattr(RtlBackend, "_reset_cycles", 1)
    expected, power_on = observe(), RtlBackend.__init__
    monkeypatch.setattr(
        RtlBackend, "__init__", lambda *given, **named: power_on(*given, **named, seed=rng.integers(2**31))
    )
    for _ in range(CHIPS // 8):
        assert observe() == expected
