"""Counters, verdicts, and what becomes of a profile when things go wrong."""

import json
from pathlib import Path

import numpy as np
import pytest

import minimaia as mm
from minimaia.cli import main
from minimaia.device.profiler.bottleneck import find_bottleneck
from minimaia.device.profiler.recording import EngineCycles, Recording, Work
from verif.system.support import backend_of, with_memory


def ones(dev, *shape):
    return dev.tensor(np.ones(shape), "bf16")


def mixed_work(dev):
    x, w = ones(dev, 40, 70), ones(dev, 50, 70)
    y = mm.ops.linear(x, w, activation="gelu")
    program = mm.Program(dev)
    tile = program.tile(0)
    buffer, loaded = tile.buffer(y.shape), tile.semaphore()
    tile.load(buffer, y, signal=loaded)
    tile.store(y, buffer, wait=loaded)
    dev.run(program)
    # More commands than an epoch of the scheduler, so that the host is polling while it issues them.
    for _ in range(300):
        y = mm.ops.relu(x[0])
    return program  # The collector would free its tensor at any moment, and so move the others.


@pytest.mark.parametrize(
    "config", [with_memory(), with_memory("fpga", bytes_per_cycle=3, mib=1)], ids=["tile", "fpga"]
)
def test_profiling_changes_no_count_and_every_cycle_has_one_cause(config):
    with mm.Device(config) as plain, mm.Device(config) as dev:
        programs = []
        for _ in range(2):
            before = plain.counters()
            programs.append(mixed_work(plain))
            with dev.profile() as profile:
                programs.append(mixed_work(dev))
            assert dev.counters() == plain.counters()
            assert profile.cycles == (plain.counters() - before).cycles
            sums = [e.busy + e.semaphore + e.bank + e.memory + e.empty for e in profile.engines]
            assert sums == [profile.cycles] * 4


def test_each_cycle_has_the_right_cause():
    """DMA works for a cycle a word, and a store then waits for memory. Every queue waits for its command."""
    words, latency = 1024, 140
    with mm.Device(with_memory(latency=latency)) as dev:
        program, shape = mm.Program(dev), (words, dev.config.word_bytes // 4)
        tile = program.tile(0)
        tile.fill(tile.buffer(shape), 1)
        tile.store(dev.empty(shape), tile.buffer(shape))
        tile.sync("tensor")
        with dev.profile() as profile:
            dev.run(program)
    fill, store, sync, _ = profile.engines
    assert words <= fill.busy <= words + 10 and words <= store.busy <= words + 10
    assert store.memory > words + latency  # Memory takes half a word a cycle.
    assert sync.busy < 10 and latency < sync.memory < latency + 30


def test_nothing_is_recorded_outside_a_profile(dev, trace_of):
    x = ones(dev, 8)
    mm.ops.relu(x)
    with dev.profile() as profile:
        pass
    mm.ops.relu(x).numpy()
    assert list(backend_of(dev).trace(False)) == []
    assert trace_of(profile).slices == []
    assert (profile.cycles, profile.bottleneck) == (0, "none")


def tiny_loads(dev):
    program, x = mm.Program(dev), ones(dev, 8)
    buffer = program.tile(0).buffer(8, "bf16")
    for _ in range(20):
        program.tile(0).load(buffer, x)
    dev.run(program)


def taking_turns(dev):
    program, x = mm.Program(dev), ones(dev, 64, 64)
    tile = program.tile(0)
    buffer, sums, loaded = tile.buffer(x.shape, "bf16"), tile.buffer(x.shape), tile.semaphore()
    summed = tile.semaphore()
    tile.load(buffer, x, signal=loaded)
    tile.matmul(sums, buffer, buffer, wait=loaded, signal=summed)
    tile.store(dev.empty(x.shape), sums, wait=summed)
    dev.run(program)


@pytest.mark.parametrize(
    ("job", "bottleneck"),
    [
        (lambda dev: mm.ops.linear(ones(dev, 128, 128), ones(dev, 128, 128), format="bf16"), "tensor unit"),
        (lambda dev: mm.ops.linear(ones(dev, 1, 256), ones(dev, 256, 256)), "memory bandwidth"),
        (lambda dev: mm.ops.gelu(ones(dev, 128, 128), format="bf16"), "vector unit"),
        (tiny_loads, "memory latency"),
        (taking_turns, "engines waiting for each other"),
    ],
)
def test_the_bottleneck_is_named(dev, job, bottleneck):
    with dev.profile() as profile:
        job(dev)
    assert profile.bottleneck == bottleneck
    assert profile.summary().startswith(f"Bottleneck: {bottleneck}. ")


def test_bank_conflicts_are_named_when_they_outweigh_work():
    engines = [EngineCycles(0, "vector", busy=40, semaphore=5, bank=55, memory=0, empty=0)]
    recording = Recording(mm.Config(), Work("", cycles=100), engines, [], 0, [], None)
    assert find_bottleneck(recording).name == "SRAM bank conflicts"


def test_ops_are_summed_by_line(dev):
    x, w = ones(dev, 32, 32), ones(dev, 32, 32)
    with dev.profile() as profile:
        for _ in range(3):
            mm.ops.linear(x, w)
    (row,) = [
        line.replace(",", "").split() for line in str(profile).splitlines() if line.startswith("linear at")
    ]
    calls, cycles, macs, traffic = map(int, row[3:7])
    assert (calls, macs, traffic) == (3, 3 * 32**3, 3 * 32 * 32 * (2 + 2 + 4))
    assert 0.9 * profile.cycles < cycles < profile.cycles


def test_an_op_with_control_characters_in_its_name_keeps_to_its_row(dev):
    x = dev.tensor(np.ones((4, 4)), "bf16")
    with dev.profile() as profile:
        exec(compile("mm.ops.add(x, x)", "a\nb\x1b.py", "exec"), {"mm": mm, "x": x})
    headings, row = profile.summary().split("\n\n")[-1].split("\n")
    assert row.startswith("add at a\\nb\\x1b.py:1 ")
    assert len(row) == len(headings)


def test_an_exception_passes_through_and_queued_work_survives_it(dev):
    with pytest.raises(KeyError), dev.profile() as profile:
        mm.ops.relu(ones(dev, 8)).numpy()
        y = mm.ops.relu(ones(dev, 8))
        raise KeyError("mine")
    assert "ended with KeyError: 'mine'\n5 of the 10 commands did not complete" in profile.summary()
    with dev.profile() as profile:
        assert y.numpy().sum() == 8
    assert profile.cycles == 0


def test_misuse_is_refused(dev):
    with mm.Device("tile", "model") as model, pytest.raises(mm.ConfigError, match="needs the 'rtl' backend"):
        model.profile().__enter__()
    with dev.profile() as profile:
        with pytest.raises(mm.Error, match="only after its `with` block"):
            profile.summary()
        with pytest.raises(mm.Error, match="already being profiled"):
            dev.profile().__enter__()
    with pytest.raises(mm.Error, match="the device is closed"), dev.profile() as profile:
        dev.close()
    with pytest.raises(mm.Error, match="was lost"):
        profile.summary()


def test_the_command_line_profiles_even_a_run_that_faults(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.eye(20))
    command = ["matmul", "a.npy", "a.npy", "-o", "c.npy", "--json", "--profile"]
    assert main([*command, "a.npy"]) == main([*command, "new/p", "--backend", "model"]) == 2
    assert not Path("new").exists()

    assert main([*command, "new/p"]) == 0
    out, err = capsys.readouterr()
    assert "Bottleneck: " in err
    assert sorted(path.name for path in Path("new/p").iterdir()) == ["report.html", "trace.json"]
    about = json.loads(Path("new/p/trace.json").read_text())["otherData"]
    assert (about["version"], about["cycles"]) == (1, json.loads(out)["cycles"])

    def faulty(a, b, matmul=mm.ops.matmul):
        a.runtime.driver.backend.inject_bus_fault(a.view.address, 1, "slverr")
        return matmul(a, b)

    monkeypatch.setattr(mm.ops, "matmul", faulty)
    assert main([*command, "new/p"]) == 1
    assert "bus error" in json.loads(Path("new/p/trace.json").read_text())["otherData"]["error"]
