"""Joining, gathering and scattering."""

import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import minimaia as mm
from verif.system.drawn import FLOATS, drawn, in_any_format, shapes, sizes, stored
from verif.system.support import assert_same_bits, here, small_integers


@drawn(
    12,
    shape=shapes(40, 200),
    axis=st.integers(0, 2),
    parts=st.lists(
        st.tuples(st.sampled_from([0, 1, 5, 32]), FLOATS | st.just("i32")), min_size=1, max_size=3
    ),
    format=FLOATS,
)
def test_concatenate(everywhere, model, rng, shape, axis, parts, format):
    axis %= len(shape)
    arrays = [(rng.integers(-999, 999, (*shape[:axis], n, *shape[axis + 1 :])), kind) for n, kind in parts]

    def job(dev, to):
        return mm.ops.concatenate([dev.tensor(*part) for part in arrays], axis, format=to)

    expected = np.concatenate([stored(model, *part) for part in arrays], axis)
    assert_array_equal(in_any_format(everywhere, model, format, job), np.float32(expected), strict=True)


@drawn(
    10, shape=shapes(70), axes=st.tuples(st.integers(0, 2), st.integers(0, 2)), source=FLOATS, format=FLOATS
)
def test_transpose_and_cast(everywhere, model, rng, shape, axes, source, format):
    x, axes = rng.normal(size=shape), [axis % len(shape) for axis in axes]
    expected = model.tensor(x, source).numpy()
    turned = in_any_format(
        everywhere, model, format, lambda dev, to: mm.ops.transpose(dev.tensor(x, source), *axes, format=to)
    )
    assert_same_bits(turned, expected.swapaxes(*axes).copy())
    cast = in_any_format(everywhere, model, format, lambda dev, to: mm.ops.cast(dev.tensor(x, source), to))
    assert_same_bits(cast, expected)


@drawn(
    12,
    table=st.tuples(sizes(100), sizes(100)),
    shape=shapes(9, 60),
    source=FLOATS | st.just("i32"),
    format=FLOATS,
)
def test_embedding(everywhere, model, rng, table, shape, source, format):
    data, ids = rng.integers(-999, 999, table), rng.integers(table[0], size=shape)

    def job(dev, to):
        return mm.ops.embedding(dev.tensor(data, source), dev.tensor(ids, "i32"), format=to)

    assert_array_equal(in_any_format(everywhere, model, format, job), stored(model, data, source)[ids])


@pytest.mark.parametrize(
    ("table", "ids", "key"),
    [
        ((5, 9000), (2, 3), np.s_[:]),
        ((70_000, 2), (3, 500), np.s_[:]),
        ((20, 9), (4, 6), np.s_[::-2, 1::2]),
        ((3, 4), (0, 2), np.s_[:]),
    ],
    ids=["wide", "many", "views", "none"],
)
def test_embedding_of_integers(device, backend, rng, table, ids, key):
    dev, data = device("small", backend), rng.integers(2**31, size=table, dtype=np.int32)
    ids = rng.integers(len(data[key]), size=ids)
    result = mm.ops.embedding(dev.tensor(data, "i32")[key], dev.tensor(ids, "i32")[key])
    assert_same_bits(result.numpy(), data[key][ids[key]])


@pytest.mark.parametrize("index", [10, -1, 2**31 - 1])
def test_a_bad_id_faults_and_is_named(dev, index):
    table = dev.tensor(np.eye(10), "mx9")
    result, line = mm.ops.embedding(table, dev.tensor([3, index, 4], "i32")), here()
    with pytest.raises(mm.DeviceError, match=rf"embedding at {line}\).*out of range \(index {index}\)"):
        result.numpy()
    dev.reset()
    assert_array_equal(mm.ops.embedding(table, dev.tensor(9, "i32")).numpy(), np.eye(10)[9])


@pytest.mark.parametrize("format", ["f32", "bf16", "mx9"])
def test_gather_and_scatter_in_a_program(dev, rng, format):
    data, order = small_integers(rng, 2, 30, 3, 40), np.int32([[7, 0, 29, 7], [2, 29, 2, 11]])
    source, target = (dev.tensor(x, format) for x in data)
    program = mm.Program(dev)
    tile = program.tile(0)
    indices, rows, loaded = tile.buffer((2, 4), "i32"), tile.buffer((4, 3, 40)), tile.semaphore()
    tile.load(indices, dev.tensor(order, "i32"))
    tile.load(rows, source, indices=indices[0], signal=loaded)
    tile.store(target, rows, indices=indices[1], wait=loaded)
    dev.run(program)
    data[1, order[1]] = data[0, order[0]]
    assert_array_equal(target.numpy(), data[1])


def test_more_indices_than_one_command_holds(device, rng):
    dev = device(mm.Config(sram_kib=1024))
    order = rng.permutation(70_000)
    result, program = dev.empty(order.shape, "i32"), mm.Program(dev)
    tile = program.tile(0)
    indices, loaded = tile.buffer(order.shape, "i32"), tile.semaphore()
    tile.load(indices, dev.tensor(order, "i32"), signal=loaded)
    tile.store(result, indices, indices=indices, wait=loaded)
    dev.run(program)
    assert_array_equal(result.numpy(), np.arange(70_000))
