"""Deadlocks, faults and Ctrl-C: a clear error, and then a device that works."""

import signal

import numpy as np
import pytest

import minimaia as mm
from minimaia.driver.queue import Entry
from minimaia_hw.spec.commands import Engine
from verif.system.support import backend_of, here, small_integers, with_memory


def assert_recovers(dev, error, kept):
    """`kept` held 0, 1, 2 and so on before the error."""
    for call in (kept.numpy, dev.counters, lambda: dev.tensor([1]), lambda: mm.ops.relu(kept)):
        with pytest.raises(error, match=r"needs reset\(\)"):
            call()
    backend_of(dev).clear_bus_faults()
    dev.reset()
    expected = np.arange(kept.shape[0])
    np.testing.assert_array_equal(kept.numpy(), expected)
    np.testing.assert_array_equal(mm.ops.add(kept, kept).numpy(), 2 * expected)


def test_a_missing_signal(dev):
    x, y = dev.tensor(np.arange(8)), dev.empty(8)
    mm.ops.relu(x)
    program = mm.Program(dev)
    tile = program.tile(0)
    buffer, loaded = tile.buffer(8), tile.semaphore("loaded")
    tile.load(buffer, x, signal=loaded)
    _, line = tile.store(y, buffer, wait=(loaded, 2)), here()
    tile.store(x, buffer)
    job = dev.submit(program)
    with pytest.raises(mm.DeadlockError) as error:
        job.wait()
    assert str(error.value) == (
        f'no engine can proceed.\n  tile 0 dma_out, command 0 ({line}) waits for 2 of "loaded", which holds 1'
    )
    assert_recovers(dev, mm.DeadlockError, x)
    for call in (y.numpy, job.wait, lambda: mm.ops.relu(y)):
        with pytest.raises(mm.DeviceError, match="lost"):
            call()

    program = mm.Program(dev)
    tile = program.tile(0)
    buffer, filled = tile.buffer(8), tile.semaphore()
    tile.fill(buffer, 3, signal=filled)
    tile.store(y, buffer, wait=filled)
    dev.run(program)
    np.testing.assert_array_equal(y.numpy(), [3] * 8)


def test_a_cycle_of_waits_behind_full_rings(device, backend):
    dev = device(with_memory(mib=1), backend)
    kept, program = dev.tensor(np.arange(8)), mm.Program(dev)
    tile = program.tile(0)
    hen, egg, met = tile.semaphore("hen"), tile.semaphore("egg"), tile.semaphore("met", initial=1)
    for index in range(300):
        tile.sync("tensor", wait=[met, hen] if index == 100 else None, signal=egg if index == 100 else None)
        tile.sync("vector", wait=egg, signal=hen)
    with pytest.raises(mm.DeadlockError) as error:
        dev.run(program)
    tensor, vector = str(error.value).splitlines()[1:]
    assert "tensor, command 100" in tensor
    assert tensor.endswith(') waits for 1 of "hen", which holds 0')
    assert "vector, command 0" in vector
    assert vector.endswith('waits for 1 of "egg", which holds 0')
    assert_recovers(dev, mm.DeadlockError, kept)


def test_overflow(dev):
    kept, program = dev.tensor(np.arange(8)), mm.Program(dev)
    tile = program.tile(0)
    full = tile.semaphore("full", initial=65534)
    tile.sync("tensor", signal=full)
    _, line = tile.sync("tensor", signal=full), here()
    with pytest.raises(mm.DeviceError, match=rf'tile 0 tensor, command 1 \({line}\).*65535.*"full"'):
        dev.run(program)
    assert_recovers(dev, mm.DeviceError, kept)


@pytest.mark.parametrize("engine", Engine)
def test_a_corrupt_command(dev, rng, engine):
    kept = dev.tensor(np.arange(8))
    y, line = mm.ops.linear(kept, kept[None], activation="relu"), here()
    queue = dev.runtime.driver.queues[engine]
    command, source = queue.entries[queue.issued - 1]
    flipped = int.from_bytes(command, "little") ^ 1 << int(rng.integers(200, 512))
    queue.entries[queue.issued - 1] = Entry(flipped.to_bytes(64, "little"), source)
    with pytest.raises(
        mm.DeviceError, match=rf"{engine.name.lower()}, command \d+ \(linear at {line}\).*corrupt"
    ):
        y.numpy()
    assert_recovers(dev, mm.DeviceError, kept)


@pytest.mark.parametrize(("kind", "cause"), [("slverr", "bus error"), ("silent", "did not answer")])
@pytest.mark.parametrize("engine", ["dma_in", "dma_out"])
def test_a_bad_bus(dev, engine, kind, cause):
    x = dev.tensor(np.arange(16))
    earlier = mm.ops.mul(x, 2)
    dev.counters()
    y = mm.ops.relu(x)
    later = mm.ops.relu(y)
    address = (x if engine == "dma_in" else y).view.address
    backend_of(dev).inject_bus_fault(address, 64, kind)
    with pytest.raises(mm.DeviceError, match=rf"{engine}, command.*{cause}.*address {address:#x}"):
        later.numpy()
    assert_recovers(dev, mm.DeviceError, x)
    np.testing.assert_array_equal(earlier.numpy(), 2 * np.arange(16))
    for lost in (y, later[1:]):
        with pytest.raises(mm.DeviceError, match="lost"):
            lost.numpy()


def test_reset_of_a_healthy_device_loses_nothing(dev):
    y = mm.ops.relu(dev.tensor([-1, 2]))
    dev.reset()
    np.testing.assert_array_equal(y.numpy(), [0, 2])


def interrupt(monkeypatch, target, method, calls):
    """Press Ctrl-C just after so many calls of a method."""
    original, left = getattr(target, method), iter(range(calls - 1, -1, -1))

    def wrapper(*arguments):
        result = original(*arguments)
        if next(left, None) == 0:
            signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(target, method, wrapper)


@pytest.fixture
def _ctrl_c():
    """A job started in the background inherits a SIGINT that is ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("_ctrl_c")
@pytest.mark.parametrize("method", ["wait", "write_register", "write_memory", "read_register"])
def test_ctrl_c_while_waiting_loses_nothing(dev, rng, monkeypatch, method):
    data = small_integers(rng, 100, 100)
    x = dev.tensor(data, "bf16")
    y = mm.ops.linear(x, x)
    interrupt(monkeypatch, backend_of(dev), method, 1)
    with pytest.raises(KeyboardInterrupt):
        y.numpy()
    np.testing.assert_array_equal(y.numpy(), data @ data.T)


@pytest.mark.usefixtures("_ctrl_c")
def test_reset_after_ctrl_c_gives_the_work_up(dev, monkeypatch):
    x = dev.tensor(np.ones((256, 256)), "bf16")
    y = mm.ops.linear(x, x)
    interrupt(monkeypatch, backend_of(dev), "wait", 1)
    with pytest.raises(KeyboardInterrupt):
        y.numpy()
    dev.reset()
    with pytest.raises(mm.DeviceError, match="lost"):
        y.numpy()
    np.testing.assert_array_equal(mm.ops.add(x[0], 1).numpy(), [2] * 256)


@pytest.mark.usefixtures("_ctrl_c")
@pytest.mark.parametrize("engine", Engine)
def test_ctrl_c_in_the_middle_of_an_op(model, rng, monkeypatch, engine):
    data = small_integers(rng, 130, 100)
    x = model.tensor(data, "bf16")
    earlier = mm.ops.relu(x)
    interrupt(monkeypatch, model.runtime.driver.queues[engine], "append", 2)
    with pytest.raises(KeyboardInterrupt):
        mm.ops.linear(x, x, activation="relu")
    y = mm.ops.linear(model.tensor(data), x, activation="relu")
    np.testing.assert_array_equal(y.numpy(), np.maximum(data @ data.T, 0))
    np.testing.assert_array_equal(earlier.numpy(), np.maximum(data, 0))


def test_updating_a_lost_tensor_in_place_does_not_revive_it(dev):
    y = dev.empty(8)

    def program(*steps, stuck=False):
        program = mm.Program(dev)
        tile = program.tile(0)
        buffer, ready = tile.buffer(8), tile.semaphore(initial=0 if stuck else 1)
        calls = {"fill": (buffer, 3), "load": (buffer, y), "store": (y, buffer)}
        for step in steps:
            done = tile.semaphore()
            getattr(tile, step)(*calls[step], wait=ready, signal=done)
            ready = done
        return program

    with pytest.raises(mm.DeadlockError):
        dev.run(program("fill", "store", stuck=True))
    dev.reset()
    with pytest.raises(mm.DeviceError, match="lost"):
        dev.run(program("load", "store"))
    dev.run(program("fill", "store", "load", "store"))
    np.testing.assert_array_equal(y.numpy(), [3] * 8)
