"""Errors as a user meets them: in every RAM and buffer that has parity, and in what the driver then says."""

import re
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest

import minimaia as mm
from minimaia_hw.spec.commands import Engine, Sync, encode
from minimaia_hw.spec.registers import SCRUB_PERIOD, Hub, Queue, Status, Tile, queue_address, tile_address
from minimaia_sim.rtl import InjectableBackend
from verif.protection.conftest import CONFIGS
from verif.rig import TENSOR, Rig, reach
from verif.system.support import assert_same_bits, with_memory

NOT_TRIED = r"\.sram\.|\.accumulators\d|counters\.m_totals|_parit|preloader"
"""RAMs with ECC, the performance counters, the parity bits themselves, and those that `test_ecc.py` tries."""


@contextmanager
def opened(config):
    backend = InjectableBackend(config, seed=1)
    with mm.Device(config, backend) as dev:
        yield dev, backend


def work(dev):
    """Uses every engine, and in a mesh every path between nodes."""
    rng = np.random.default_rng(0)
    x, w = (dev.tensor(rng.standard_normal(shape), "bf16") for shape in ((5, 16), (16, 16)))
    y = mm.ops.linear(x, w, activation="relu")
    if dev.config.is_cluster:
        program = mm.Program(dev)
        here, there = program.tile(0), program.tile(1)
        ours, theirs = here.buffer((5, 16), "bf16"), there.buffer((5, 16), "bf16")
        loaded, again, sent, returned = (tile.semaphore() for tile in (here, here, there, there))
        here.load(ours, x, signal=loaded)
        here.store(theirs, ours, wait=loaded, signal=sent)
        there.store(ours, theirs, wait=sent, signal=returned)
        there.load(theirs, ours, wait=returned, signal=again)
        here.load(ours, theirs, wait=again)
        dev.run(program)
    return y.numpy()


def is_caught(config, site, bit):
    """Whether holding `bit` of every word, at 0 or at 1, is found as an uncorrectable error."""
    for value in (1, 0):
        with opened(config) as (dev, backend):
            for row in range(site.depth):
                backend.stick(site, bit, value, row=row)
            backend.write_register(Hub.WATCHDOG.offset, 1000)
            try:
                work(dev)
            except (mm.DeviceError, mm.DeadlockError):
                # Another fault may come first, but then the check follows within a period of the scrubber.
                for _ in range(SCRUB_PERIOD):
                    dev.health()
                return dev.health().uncorrectable > 0
    return False


def sites_of(config, pattern):
    with opened(config) as (_, backend):
        return [site for name, site in backend.sites.items() if re.search(pattern, name)]


def test_every_other_ram_has_parity(config):
    rams = sites_of(config, r"^(tile0|hub|read_queue)\.(.*\.)?m_")
    rams = [site for site in rams if not re.search(NOT_TRIED, site.name)]
    assert len(rams) > 25
    assert [site.name for site in rams if not is_caught(config, site, 0)] == []


def test_flits_and_waiting_commands_have_parity(config):
    flits = sites_of(config, r"^tile0\.(junction\.)?(re\w+|messages)\.(to|from)_(local|north).r_o_payload")
    commands = [site for site in sites_of(config, r"^tile0\.\w+_queue\.fetcher\.r_") if site.width == 512]
    # These ways lead nowhere, or are not taken here.
    unused = r"request\w+.from_north|response\w+.to_north|request_router.to_local|response_router.from_local"
    unused += r"|messages.*north"
    flits = [site for site in flits if not re.search(unused, site.name)]
    assert len(flits) >= 4 and len(commands) == 4
    assert [site.name for site in flits if not is_caught(config, site, 1)] == []
    assert [site.name for site in commands if not is_caught(config, site, 60)] == []


def test_a_healthy_device_reports_nothing_whatever_it_powers_up_with(config):
    with opened(config) as (dev, _), mm.Device(config, "model") as model:
        assert_same_bits(work(dev), work(model))
        assert dev.health() == model.health()
        assert str(dev.health()).startswith("tile 0: no errors\n")


@pytest.mark.parametrize(
    ("site", "row", "bits", "message"),
    [
        ("tile1.sram.bank1.bank.m_storage", 2000, (33, 40), "tile 1: .* SRAM .address 0x7d0c."),
        ("hub_node.sram.bank0.bank.m_storage", 3700, (0, 1), "hub: .* L2 .address 0xe740."),
        ("tile0.tensor.array.accumulators1.m_storage", 900, (0, 1), "tile 0: .* accumulators .number 1801."),
        ("tile0.semaphores.m_counts", None, (9,), "tile 0: .* the semaphores .semaphore"),
        ("tile0.vector.sequencer.m_instructions", None, (60,), "tile 0: .* the vector program .instruction"),
    ],
)
def test_an_uncorrectable_error_names_its_place_and_a_reset_recovers(site, row, bits, message):
    """The work does not touch the words with ECC: the scrubber finds them."""
    with opened(CONFIGS["1x2"]) as (dev, backend):
        kept, expected = dev.tensor(np.arange(8)), work(dev)
        mm.ops.relu(kept).numpy()
        for each in range(backend.sites[site].depth) if row is None else [row]:
            backend.flip(site, *bits, row=each)
        with pytest.raises(mm.DeviceError, match=message):
            for _ in range(500):
                result = mm.ops.relu(kept)
                result.numpy()
        health = dev.health()
        (node,) = (node for node in health.nodes if node.uncorrectable)
        assert re.match(message, f"{node.name}: found in {node.last_uncorrectable}")
        dev.reset()
        with pytest.raises(mm.DeviceError, match="never computed"):
            result.numpy()
        assert list(kept.numpy()) == list(range(8))
        assert_same_bits(work(dev), expected)
        assert dev.health().uncorrectable >= health.uncorrectable > 0


def test_a_last_command_that_completes_on_corrupt_data_is_not_trusted():
    """Whenever the error strikes, the result is right or refused."""
    config, outcomes = with_memory("1x2", latency=1, bytes_per_cycle=8), set()
    with opened(config) as (dev, backend):
        x = dev.tensor(np.arange(64))
        for delay in range(0, 400, 3):
            y, strike = mm.ops.cast(x, "f32"), backend.clock_cycles + delay + 1
            for row in range(16):
                backend.flip("tile0.dma_out.reader.pending.results.m_storage", 30, row=row, cycle=strike)
            try:
                outcomes.add(list(y.numpy()) == list(range(64)))
            except mm.DeviceError:
                outcomes.add("refused")
                dev.reset()
            while backend.clock_cycles <= strike:
                dev.counters()
    assert outcomes == {True, "refused"}


def test_a_corrected_error_shows_only_in_the_health():
    with opened(CONFIGS["1x2"]) as (dev, backend):
        expected = work(dev)
        backend.flip("hub_node.sram.bank1.bank.m_checks", 9, row=3500)
        for _ in range(20):
            assert_same_bits(work(dev), expected)
        health = dev.health()
        place = health.nodes[2].last_corrected
        assert (health.corrected, health.uncorrectable, place.site, place.address) == (1, 0, "l2", 0xDACC)
        assert str(health).splitlines()[2] == "hub: 1 corrected, the last in L2 (address 0xdacc)"


@pytest.mark.full
def test_protection_costs_no_cycle():
    def counters(ecc):
        with opened(replace(CONFIGS["tile"], sram_ecc=ecc)) as (dev, _):
            x, w = (dev.tensor(np.ones(shape), "bf16") for shape in ((100, 130), (70, 130)))
            mm.ops.transpose(mm.ops.softmax(mm.ops.linear(x, w, format="bf16"), format="bf16")).numpy()
            return dev.counters()

    assert counters(True) == counters(False)


@pytest.mark.parametrize("bit", [0, 1])
def test_one_flip_cannot_start_a_wipe(bit):
    with opened(CONFIGS["1x2"]) as (dev, backend):
        expected = work(dev)
        backend.flip("tile0.monitor.r_mode", bit)
        with pytest.raises(mm.DeviceError, match="tile 0: an uncorrectable error in its logic"):
            work(dev)
        dev.reset()
        assert_same_bits(work(dev), expected)


@pytest.mark.parametrize("fault", ["alarm", "cells"])
def test_a_tile_that_keeps_raising_errors_is_retired_and_stops_nothing(fault):
    def product():
        x = dev.tensor(np.random.default_rng(0).standard_normal((64, 64)), "bf16")
        return mm.ops.linear(x, x).numpy()

    with opened(CONFIGS["1x2"]) as (dev, backend):
        expected = product()
        if fault == "alarm":
            backend.stick("tile1.monitor.r_failed", 0, 1)
        else:  # In the row that the scrubber reads first.
            for bit in (0, 1):
                backend.stick("tile1.sram.bank0.bank.m_storage", bit, 1, row=2046)
        assert list(dev.self_test()) == [1]
        dev.reset()
        assert_same_bits(product(), expected)


def test_waiting_for_the_wipe_is_not_a_lack_of_progress(config):
    with closing(InjectableBackend(config, seed=1)) as chip:
        chip.write_register(Hub.WATCHDOG.offset, 100)
        chip.write_memory(0, encode(Sync()))
        chip.write_register(queue_address(0, Engine.TENSOR, Queue.DOORBELL), 1)
        chip.wait(2000 + max(config.sram_bytes, config.l2_bytes) // config.word_bytes)
        assert chip.read_register(Hub.STATUS.offset) == Status.IDLE


@pytest.mark.parametrize("semaphore", [4, 5])
def test_both_waits_of_a_command_are_checked(semaphore):
    with opened(CONFIGS["1x2"]) as (_, backend):
        rig = Rig(backend)
        rig.do(TENSOR, Sync())
        backend.flip("tile0.semaphores.m_counts", 9, row=semaphore)
        rig.push(TENSOR, Sync(), reach(4, 0), reach(5, 0))
        rig.run()
        assert backend.read_register(tile_address(0, Tile.UNCORRECTABLE))
