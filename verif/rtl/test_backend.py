"""The backend's own behaviour: registers, waiting, seeds, waves and lifetime."""

import _thread
import threading

import pytest

from minimaia_hw.spec.errors import ConfigError, DeviceError
from verif.rtl import standin


def test_wait_ends_at_its_limit_or_at_irq(open_bench):
    bench = open_bench()

    def waited(cycles):
        start = bench.clock_cycles
        bench.wait(cycles)
        return bench.clock_cycles - start

    assert [waited(cycles) for cycles in (0, 1, 1024, 5001)] == [0, 1, 1024, 5001]
    bench.set(alarm=3000)
    assert waited(1 << 70) == 2998
    assert waited(100) == 0


def test_ctrl_c_ends_a_wait_and_leaves_the_device_usable(open_bench):
    bench = open_bench()
    bench.set(data=42)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        bench.wait(1 << 60)
    assert bench["data"] == 42


def test_closing_from_another_thread_ends_a_wait(open_bench):
    bench = open_bench()
    threading.Timer(0.05, bench.close).start()
    with pytest.raises(DeviceError, match="closed"):
        bench.wait(1 << 60)


def test_an_unanswered_register_stops_the_simulation_but_keeps_memory(open_bench):
    bench = open_bench()
    bench.write_memory(0, b"kept")
    with pytest.raises(DeviceError, match="read of register 0x1fc got no answer"):
        bench.read_register(standin.DEAF)
    with pytest.raises(DeviceError, match=r"has stopped.*0x1fc"):
        bench.wait(1)
    assert bench.read_memory(0, 4) == b"kept"


def test_a_seed_sets_only_what_reset_leaves_alone(open_bench):
    def power_on(seed):
        bench = open_bench(seed=seed)
        bench.set(len=2)
        assert (bench["data"], bench["rom"]) == (0, standin.ROM[2])
        return bench["unreset"], bench["ram"]

    assert power_on(None) == (0, 0)
    states = [power_on(seed) for seed in (0, 1, 1 << 40)]
    assert len({0, *(value for state in states for value in state)}) == 7
    assert power_on(0) == states[0]


def test_backends_are_independent(open_bench):
    benches = [open_bench(), open_bench(), open_bench(word_bytes=8)]
    for number, bench in enumerate(benches):
        bench.write(0, data=number + 1)
    benches.pop(1).close()
    for bench, expected in zip(benches, (b"\1\0\0\0" * 3, b"\3\0\0\0" * 2 + bytes(4)), strict=True):
        bench.wait(100)
        assert bench.read_memory(0, 12) == expected


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("read_register", (0,)),
        ("write_register", (0, 0)),
        ("read_memory", (0, 1)),
        ("write_memory", (0, b"x")),
        ("wait", (1,)),
        ("inject_bus_fault", (0, 1, "silent")),
        ("clear_bus_faults", ()),
    ],
)
def test_use_after_close_is_an_error(open_bench, method, arguments):
    bench = open_bench()
    bench.close()
    bench.close()
    with pytest.raises(DeviceError, match="closed"):
        getattr(bench, method)(*arguments)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("read_register", (2,), "multiple of 4"),
        ("write_register", (1 << 17, 0), "below 0x20000"),
        ("write_register", (0, 1 << 32), "32-bit"),
        ("read_memory", (-1, 1), "outside"),
        ("read_memory", (8, -1), "outside"),
        ("write_memory", ((1 << 20) - 1, b"xy"), "outside"),
        ("inject_bus_fault", (0, 1, "slow"), "not 'slow'"),
        ("inject_bus_fault", (0, 0, "silent"), "not a range"),
    ],
)
def test_bad_arguments_are_refused(open_bench, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(open_bench(mib=1), method)(*arguments)


def test_waves_are_complete_after_close(open_bench, tmp_path):
    waves = tmp_path / "my waves.fst"
    bench = open_bench(waves=waves)
    bench.write(0, bursts=10)
    bench.wait(1000)
    cycles = bench.clock_cycles
    bench.close()
    header = waves.read_bytes()
    # An FST file starts with a block type, its length, and the first and last time, set on closing.
    assert int.from_bytes(header[17:25], "big") == pytest.approx(20 * cycles, abs=400)
    assert cycles > 1000


def test_unwritable_waves_are_refused(open_bench, tmp_path):
    with pytest.raises(ConfigError, match=r"cannot write waves to .*missing"):
        open_bench(waves=tmp_path / "missing" / "waves.fst")
