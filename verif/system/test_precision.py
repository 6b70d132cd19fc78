"""Products with `precision="high"`."""

import numpy as np
import pytest

import minimaia as mm
from minimaia import ops
from verif.system.support import assert_same_bits, exact


def high(dev, x, w, formats=("f32", "f32")):
    return ops.linear(dev.tensor(x, formats[0]), dev.tensor(w, formats[1]), precision="high")


def assert_close(result, a, b):
    """`result` is a @ b, within the documented bound."""
    bound = (2.0**-15 + (a.shape[-1] / 5 + 64) * 2.0**-23) * (np.abs(a) @ np.abs(b))
    assert result.shape == bound.shape
    assert np.all(np.abs(result - a @ b) <= bound)


@pytest.mark.parametrize(
    ("formats", "products"),
    [
        (("f32", "f32"), 3),
        (("f16", "f16"), 3),
        (("f32", "f16"), 3),
        (("f32", "bf16"), 2),
        (("mx6", "f16"), 2),
        (("bf16", "mx9"), 1),
    ],
    ids=str,
)
def test_the_bound_holds_with_the_same_bits_everywhere(everywhere, model, rng, formats, products):
    x, w = (rng.normal(size=(rows, 77)) * 2.0 ** rng.integers(-6, 6, (rows, 77)) for rows in (37, 70))
    result = everywhere(lambda dev: high(dev, x, w, formats))
    assert_close(result, exact(model.tensor(x, formats[0])), exact(model.tensor(w, formats[1])).T)
    before = model.counters()
    high(model, x, w, formats).numpy()
    assert (model.counters() - before).macs == products * 37 * 70 * 77


def test_single_terms_come_near_the_bound_at_any_size(model, rng):
    """Halfway between BF16 values just above 1, the low parts are largest."""
    fractions = 1 + 2.0**-8 + rng.uniform(-1, 1, (2, 300, 1)) * 2.0**-13
    x, w = np.float32(
        fractions * 2.0 ** np.stack([rng.integers(*e, (300, 1)) for e in ((-100, 0), (0, 127))])
    )
    result, (a, b) = high(model, x, w).numpy(), np.float64([x, w])
    assert_close(result, a, b.T)
    assert np.abs(result / (a @ b.T) - 1).max() > 2.0**-16


@pytest.mark.parametrize(
    ("a", "b"),
    [((3, 1, 5, 40), (2, 40, 7)), ((40,), (40, 7)), ((5, 33), (33,)), ((9,), (9,)), ((4, 0), (0, 3))],
)
def test_matmul_takes_every_shape(model, rng, a, b):
    a, b = (model.tensor(rng.normal(size=shape)) for shape in (a, b))
    assert_close(ops.matmul(a, b, precision="high").numpy(), exact(a), exact(b))


def test_the_other_options_of_linear_apply(model, rng):
    x, w, bias = (model.tensor(rng.normal(size=shape)) for shape in ((2, 9, 50), (33, 50), (33,)))
    sums = ops.linear(x, w, precision="high")
    for verify in (False, True):
        result = ops.linear(x, w, bias, activation="relu", format="f16", verify=verify, precision="high")
        assert_same_bits(result.numpy(), ops.relu(ops.add(sums, bias), format="f16").numpy())


@pytest.mark.parametrize("formats", [("f32", "f32"), ("f16", "bf16"), ("bf16", "f32")], ids=str)
def test_infinities_and_nans_come_out_as_in_ieee_754(dev, formats):
    """The low part of a finite factor may be zero, or have the other sign."""
    values = np.array([[np.inf], [-np.inf], [np.nan], [0], [1], [1 - 2.0**-10], [-1 - 2.0**-10]])
    result = high(dev, values, values, formats).numpy()
    with np.errstate(invalid="ignore"):
        expected = values @ values.T
    np.testing.assert_allclose(result, expected, rtol=2**-8)


def test_a_factor_beyond_bf16_stays_finite(model):
    largest = np.finfo(np.float32).max
    x, w = np.float64([[largest], [-largest]]), np.float64([[0.375]])
    assert_close(high(model, x, w).numpy(), x, w)


@pytest.mark.parametrize("precision", ["highest", "HIGH", None, 3, np.ones(2)], ids=repr)
@pytest.mark.parametrize("op", [ops.linear, ops.matmul])
def test_another_precision_is_refused(model, op, precision):
    x = model.empty((2, 2), "bf16")
    with pytest.raises(mm.ShapeError, match="precision must be 'default' or 'high', not"):
        op(x, x, precision=precision)
