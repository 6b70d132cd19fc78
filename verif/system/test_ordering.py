"""`sort`, `topk` and `cumsum`, against numpy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minimaia as mm

SPECIAL = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, -1e-40])


def with_ties(rng, shape):
    x = rng.standard_normal(shape, np.float32).round(1)
    return np.where(rng.random(shape) < 0.2, rng.choice(SPECIAL, shape), x)


def stable_order(x, descending):
    """NaN is the largest."""
    keys = np.nan_to_num(x.astype(np.float64), nan=1e300, posinf=1e200, neginf=-1e200)
    return np.argsort(-keys if descending else keys, kind="stable")


def check(everywhere, op, x, format, k, descending):
    order = stable_order(x, descending)[..., :k]

    def job(dev):
        values, indices = op(dev.tensor(x, format))
        assert values.numpy().tobytes() == np.take_along_axis(x, order, -1).tobytes()
        return indices

    assert_array_equal(everywhere(job), order)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("shape", [(1,), (3, 2), (70, 5), (2, 3, 33), (300,), (3, 700)])
def test_sort_is_stable_and_keeps_every_bit(everywhere, rng, shape, descending):
    check(everywhere, lambda x: mm.ops.sort(x, descending), with_ties(rng, shape), "f32", None, descending)


@pytest.mark.parametrize(
    ("shape", "k"), [((256, 8), 2), ((5, 60), 1), ((2500,), 5), ((2, 900), 50), ((3, 7), 7)]
)
def test_topk(everywhere, rng, shape, k):
    check(everywhere, lambda x: mm.ops.topk(x, k), with_ties(rng, shape), "f32", k, True)


def test_integers_sort_at_their_full_range(everywhere, rng):
    x = rng.choice(np.int32([-(2**31), 2**31 - 1, 2**31 - 2, -1, 0, 2**24 + 1]), (4, 45))
    for descending in (False, True):
        check(everywhere, lambda x, down=descending: mm.ops.sort(x, down), x, "i32", None, descending)


def test_a_long_row_takes_several_passes_for_a_merge(device, rng):
    x = with_ties(rng, 5000)
    assert_array_equal(mm.ops.sort(device("small").tensor(x, "f32"))[1].numpy(), stable_order(x, False))


@pytest.mark.parametrize("format", ["bf16", "f16", "mx9"])
def test_other_formats_and_views(model, rng, format):
    x = model.tensor(rng.standard_normal((6, 64)), format)
    x = x[::2] if format == "mx9" else x.permute(1, 0)[::-3]
    values, indices = mm.ops.topk(x, 3, format="f16")
    assert_array_equal(indices.numpy(), stable_order(x.numpy(), True)[:, :3])
    assert_array_equal(values.numpy(), np.take_along_axis(x.numpy(), indices.numpy(), 1).astype(np.float16))
    np.testing.assert_allclose(mm.ops.cumsum(x, 0).numpy(), x.numpy().cumsum(0), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "axis"), [((1,), 0), ((9, 2), 1), ((40, 3, 7), 0), ((3, 129), 1), ((17_000,), 0)]
)
def test_cumsum(everywhere, rng, shape, axis):
    x = rng.standard_normal(shape, np.float32)
    got = everywhere(lambda dev: mm.ops.cumsum(dev.tensor(x, "f32"), axis))
    assert (np.abs(got - x.cumsum(axis, np.float64)) <= 24 * 2.0**-24 * np.abs(x).cumsum(axis)).all()
    whole = rng.integers(-(2**31), 2**31, shape, np.int32)
    assert_array_equal(
        everywhere(lambda dev: mm.ops.cumsum(dev.tensor(whole, "i32"), axis)), whole.cumsum(axis, np.int32)
    )


def test_empty_rows_and_bad_operands(model):
    empty, x = model.tensor(np.zeros((3, 0)), "f32"), model.tensor(np.zeros((3, 4)), "f32")
    assert mm.ops.sort(empty)[1].shape == mm.ops.cumsum(empty).shape == mm.ops.topk(x, 0)[0].shape == (3, 0)
    for k in (-1, 5, 1.0):
        with pytest.raises(mm.ShapeError, match="the k of topk must be a whole number from 0 to the rows' 4"):
            mm.ops.topk(x, k)
    with pytest.raises(mm.ShapeError, match="sort finds no axis"):
        mm.ops.sort(x[0, 0])
