"""Explicit programs."""

import numpy as np
import pytest

import minimaia as mm
from verif.system.support import here, small_integers, with_memory


def start(dev):
    program = mm.Program(dev)
    return program, program.tile(0)


def round_trip(tile, target, source, format=None, **options):
    buffer, loaded = tile.buffer(target.shape, format or source.format), tile.semaphore()
    tile.load(buffer, source, signal=loaded, **options)
    tile.store(target, buffer, wait=loaded)


def test_a_program_runs_again_and_between_ops(dev, rng):
    data = small_integers(rng, 8, 64)
    x = mm.ops.relu(dev.tensor(data))
    program, tile = start(dev)
    buffer, loaded, doubled = tile.buffer((8, 64)), tile.semaphore(), tile.semaphore()
    once = tile.semaphore("once", initial=1)
    tile.load(buffer, x, wait=once, signal=loaded)
    tile.vector(lambda v: v * 2, buffer, buffer, wait=loaded, signal=doubled)
    tile.store(x, buffer, wait=doubled)
    dev.run(program)
    job = dev.submit(program)
    np.testing.assert_array_equal(mm.ops.relu(x).numpy(), 4 * np.maximum(data, 0))
    job.wait()


@pytest.mark.parametrize(
    "key",
    [np.s_[1:, 1:, 1:, 1:, 1:], np.s_[::-1, ::2, 1:, ::2, ::-2], np.s_[1, 2, 3, 1, 2], np.s_[:, 0:0]],
    ids=str,
)
def test_transfers_of_any_view_touch_nothing_else(dev, rng, key):
    data, expected = small_integers(rng, 3, 4, 5, 4, 7), np.full((3, 4, 5, 4, 7), 99)
    x, y = dev.tensor(data, "bf16"), dev.tensor(expected, "bf16")
    program, tile = start(dev)
    round_trip(tile, y[key], x[key])
    dev.run(program)
    expected[key] = data[key]
    np.testing.assert_array_equal(y.numpy(), expected)


def test_transposes_in_both_directions(dev, rng):
    data = small_integers(rng, 2, 19, 35)
    x, y, z = dev.tensor(data), dev.empty((2, 35, 19)), dev.empty((2, 35, 19))
    program, tile = start(dev)
    round_trip(tile, y, x, transpose=True)
    buffer, loaded = tile.buffer(x.shape), tile.semaphore()
    tile.load(buffer, x, signal=loaded)
    tile.store(z, buffer, transpose=True, wait=loaded)
    dev.run(program)
    np.testing.assert_array_equal(y.numpy(), data.swapaxes(1, 2))
    np.testing.assert_array_equal(z.numpy(), data.swapaxes(1, 2))


def test_sizes_past_the_commands_fields_are_split(rng):
    data = small_integers(rng, 70_000, 2)
    with mm.Device(mm.Config(sram_kib=1024), "model") as dev:
        x, y, z = dev.tensor(data, "bf16"), dev.empty((2, 70_000), "bf16"), dev.empty(70_000, "bf16")
        program, tile = start(dev)
        rows, loaded, done = tile.buffer((2, 70_000), "bf16"), tile.semaphore(), tile.semaphore()
        tile.load(rows, x, transpose=True, signal=loaded)
        tile.vector(lambda a, b: a + b, rows[0], rows[0], rows[1], wait=loaded, signal=done)
        tile.store(y, rows, wait=done)
        round_trip(tile, z, x[:, 1])
        with pytest.raises(mm.ShapeError, match="at most 65535"):
            tile.vector(mm.vector.sum, tile.buffer(2), rows)
        dev.run(program)
        np.testing.assert_array_equal(y.numpy(), [data.sum(axis=1), data[:, 1]])
        np.testing.assert_array_equal(z.numpy(), data[:, 1])


@pytest.mark.parametrize("config", ["tile", "fpga"])
def test_large_products_and_sums_in_parts(device, backend, rng, config):
    dev = device(config, backend)
    x, w = small_integers(rng, 70, 40), small_integers(rng, 67, 40)
    whole, parts = dev.empty((70, 67)), dev.empty((2, 30, 40))
    program, tile = start(dev)
    a, b = tile.buffer(x.shape, "bf16"), tile.buffer(w.shape, "bf16")
    c, d = tile.buffer(whole.shape), tile.buffer(parts.shape)
    loaded, summed = tile.semaphore(), tile.semaphore()
    tile.load(a, dev.tensor(x, "bf16"), signal=loaded)
    tile.load(b, dev.tensor(w, "bf16"), signal=loaded)
    tile.matmul(c, a, b, wait=(loaded, 2), signal=summed)
    for k, first in ((np.s_[:16], True), (np.s_[16:], False)):
        for i in range(2):
            tile.matmul(d[i], a[i : i + 30, k], b[:40, k], first=first, last=not first, signal=summed)
    tile.store(whole, c, wait=summed)
    tile.store(parts, d, wait=(summed, 4))
    dev.run(program)
    np.testing.assert_array_equal(whole.numpy(), x @ w.T)
    np.testing.assert_array_equal(parts.numpy(), [x[i : i + 30] @ w[:40].T for i in range(2)])


def test_vector_calls_see_each_other_s_results(dev, rng):
    """They are more than instruction memory holds, and differ only in a value that they close over."""
    data = small_integers(rng, 5, 37)
    y, totals = dev.empty(data.shape), dev.empty(5)
    program, tile = start(dev)
    values, ones, sums = tile.buffer(data.shape), tile.buffer((5, 1), "bf16"), tile.buffer(5)
    loaded, done = tile.semaphore(), tile.semaphore()
    tile.load(values, dev.tensor(data))
    tile.fill(ones, 1, signal=loaded)
    tile.sync("vector", wait=loaded)

    def add_steps(value, one):
        for _ in range(50):
            value = mm.vector.fma(one, step, value)
        return value

    for step in [*range(2, 9), 2]:  # noqa: B007
        tile.vector(add_steps, values, values, ones)
    tile.vector(lambda v: (-v, mm.vector.sum(v)), [values, sums], values, signal=done)
    tile.store(y, values, wait=done)
    tile.store(totals, sums)
    dev.run(program)
    np.testing.assert_array_equal(y.numpy(), -(data + 50 * 37))
    np.testing.assert_array_equal(totals.numpy(), (data + 50 * 37).sum(axis=1))


def test_a_vector_function_of_several_passes(dev, rng):
    data = small_integers(rng, 2, 5, 37)
    y, tops = dev.empty(data.shape), dev.empty((2, 5))
    program, tile = start(dev)
    values, largest = tile.buffer(data.shape), tile.buffer((2, 5))
    loaded, done = tile.semaphore(), tile.semaphore()

    def function(x):
        below = x - mm.vector.max(x)
        return below * mm.vector.sum(below), mm.vector.max(x)

    tile.load(values, dev.tensor(data), signal=loaded)
    tile.vector(function, [values, largest], values, wait=loaded, signal=done)
    tile.store(y, values, wait=done)
    tile.store(tops, largest)
    dev.run(program)
    below = data - data.max(-1, keepdims=True)
    np.testing.assert_array_equal(y.numpy(), below * below.sum(-1, keepdims=True))
    np.testing.assert_array_equal(tops.numpy(), data.max(-1))


def test_any_number_of_waits_and_signals(dev):
    y = dev.empty(5)
    program, tile = start(dev)
    buffer, semaphores = tile.buffer(5), [tile.semaphore() for _ in range(5)]
    for index in range(4):
        tile.fill(buffer[index], index)
    tile.fill(buffer[4], 4, signal=[*semaphores, (semaphores[0], 2)])
    tile.store(y, buffer, wait=[*semaphores, semaphores[0], semaphores[0]])
    dev.run(program)
    np.testing.assert_array_equal(y.numpy(), range(5))


def test_a_program_far_longer_than_its_rings_runs_each_command_once(device, backend):
    dev = device(with_memory(mib=1), backend)
    y, steps = dev.tensor([0.0]), 700
    program, tile = start(dev)
    buffer, free = tile.buffer(1), tile.semaphore("free", initial=1)
    loaded, added = tile.semaphore(), tile.semaphore()
    for _ in range(steps):
        tile.load(buffer, y, wait=free, signal=loaded)
        tile.vector(lambda v: v + 1, buffer, buffer, wait=loaded, signal=added)
        tile.store(y, buffer, wait=added, signal=free)
    before = dev.counters()
    dev.run(program)
    assert y.numpy() == steps
    assert (dev.counters() - before).commands == 3 * steps + 2


def test_a_race_names_both_lines(model):
    x, y = model.tensor([1, 2]), model.tensor([0, 0])
    program, tile = start(model)
    buffer, filled = tile.buffer(2), tile.semaphore()
    tile.fill(buffer, 0, signal=filled)
    _, load = tile.load(buffer, x), here()
    _, store = tile.store(y, buffer, wait=filled), here()
    model.run(program, check_races=False)
    with pytest.raises(mm.RaceError) as error:
        model.run(program)
    assert f"tile 0 dma_in, command 1 ({load})" in str(error.value)
    assert f"tile 0 dma_out, command 0 ({store})" in str(error.value)


def test_reading_sram_that_only_earlier_work_wrote_is_a_race():
    with mm.Device(backend="model") as dev:
        y = mm.ops.relu(dev.tensor(np.ones(500)))
        program, tile = start(dev)
        _, line = tile.store(y[:2], tile.buffer(2)), here()
        with pytest.raises(mm.RaceError, match=f"(?s)nothing wrote.*{line}"):
            dev.run(program)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d, t, b: t.load(b(2, 3), d.empty((3, 2))), r"shape \(3, 2\) and the buffer \(2, 3\)"),
        (lambda d, t, b: t.load(b(2), d.empty(2, "i32")), "cannot convert"),
        (lambda d, t, b: t.load(d.empty(2), b(2)), "expected a buffer"),
        (lambda d, t, b: t.load(b(2), np.ones(2)), "expected a tensor"),
        (lambda d, t, b: t.load(start(d)[1].buffer(2), d.empty(2)), "its own, in this program"),
        (lambda d, t, b: t.load(b(32, 32), d.empty((32, 32), "mx9"), transpose=True), "last axis"),
        (lambda d, t, b: t.load(b(2, 3), d.empty((5, 3)), indices=b(2)), "row of i32, not f32"),
        (lambda d, t, b: t.store(d.empty((5, 3)), b(2, 3), indices=b(3, format="i32")), "3 rows of"),
        (lambda d, t, b: t.load(b(2), d.empty(32, "mx9"), indices=b(2, format="i32")), "single elements"),
        (lambda d, t, b: t.vector(lambda x: x * mm.vector.scalar(), b(2), b(2)), r"sets scalar\(\)"),
        (lambda d, t, b: t.fill(b(32, format="mx9"), 1), "mx9"),
        (lambda d, t, b: t.matmul(b(2, 3), b(2, 4), b(4, 3)), r"b\[n, k\]"),
        (lambda d, t, b: t.matmul(b(2, 2, format="bf16"), b(2, 4), b(2, 4)), "writes f32"),
        (lambda d, t, b: t.matmul(b(2, 2), b(2, 8)[:, ::2], b(2, 4)), "contiguous"),
        (lambda d, t, b: t.matmul(b(2, 2), b(2, 4), b(2, 4), first=False), "never begun"),
        (lambda d, t, b: t.vector(mm.vector.relu, b(2), b(3)), "do not broadcast"),
        (lambda d, t, b: t.vector(mm.vector.relu, b(3), b(2, 3)), r"has shape \(2, 3\)"),
        (lambda d, t, b: t.vector(mm.vector.relu, b(2, format="i32"), b(2)), "gives float"),
        (lambda d, t, b: t.vector(mm.vector.relu, [b(2), b(2)], b(2)), "for 2 buffers"),
        (lambda d, t, b: t.sync("dma"), "dma_in, dma_out"),
        (lambda d, t, b: t.sync("tensor", wait="loaded"), "expected a semaphore"),
        (lambda d, t, b: t.sync("tensor", signal=(t.semaphore("s"), 65536)), "1 to 65535"),
        (lambda d, t, b: t.sync("tensor", wait=start(d)[1].semaphore("s")), "another program"),
        (lambda d, t, b: mm.Program(d).tile(1), "no tile 1"),
    ],
)
def test_bad_calls_are_refused_and_add_nothing(model, call, message):
    program, tile = start(model)
    with pytest.raises(mm.ShapeError, match=message):
        call(model, tile, lambda *shape, format="f32": tile.buffer(shape, format))
    before = model.counters()
    model.run(program)
    assert model.counters() == before


def test_running_out_of_each_resource(model):
    _, tile = start(model)
    with pytest.raises(mm.OutOfMemoryError, match="accumulator"):
        tile.matmul(tile.buffer((100, 100)), tile.buffer((100, 16)), tile.buffer((100, 16)), last=False)
    with pytest.raises(mm.OutOfMemoryError, match="SRAM"):
        tile.buffer(65536)
    for _ in range(64):
        tile.semaphore()
    with pytest.raises(mm.OutOfMemoryError, match="64 semaphores"):
        tile.semaphore()


@pytest.mark.parametrize(
    "call",
    [
        lambda t, b: t.vector(mm.vector.relu, b[1:], b[:-1]),
        lambda t, b: t.vector(mm.vector.relu, b[:, 1:], b[:, :-1]),
        lambda t, b: t.vector(mm.vector.relu, b[::-1], b),
        lambda t, b: t.vector(lambda v, row: v - row, b, b, b[0]),
        lambda t, b: t.vector(lambda v: (v, -v), [b, b], t.buffer(b.shape)),
        lambda t, b: t.matmul(b, b, t.buffer(b.shape)),
        lambda t, b: t.matmul(b[:8, :8], t.buffer((8, 32)), b[7:15]),
    ],
)
def test_a_result_that_overlaps_an_operand_is_refused(model, call):
    """The model reads everything first and the hardware does not, so they would differ in silence."""
    program, tile = start(model)
    with pytest.raises(mm.ShapeError, match="overlaps"):
        call(tile, tile.buffer((32, 32)))
    before = model.counters()
    model.run(program)
    assert model.counters() == before


def test_interleaved_views_do_not_overlap(dev, rng):
    data = small_integers(rng, 8, 32)
    x = dev.tensor(data)
    program, tile = start(dev)
    buffer, loaded, done = tile.buffer((8, 32)), tile.semaphore(), tile.semaphore()
    tile.load(buffer, x, signal=loaded)
    tile.vector(lambda v: v + 1, buffer[:, :16], buffer[:, 16:], wait=loaded)
    tile.vector(lambda v, w: v * w, buffer[None, ::2], buffer[::2], buffer[None, 1::2], signal=done)
    tile.store(x, buffer, wait=done)
    dev.run(program)
    data[:, :16] = data[:, 16:] + 1
    data[::2] *= data[1::2]
    np.testing.assert_array_equal(x.numpy(), data)
