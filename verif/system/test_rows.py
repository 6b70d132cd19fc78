"""Reductions, softmax and the norms: against float64, and the same bits everywhere."""

import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import minimaia as mm
from verif.system.drawn import FLOATS, drawn, in_any_format, shapes, stored
from verif.system.support import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Some references are NaN, on purpose.


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def rms_norm(x, eps=1e-6):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps)


def layer_norm(x, eps=1e-5):
    return rms_norm(x - x.mean(-1, keepdims=True), eps)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "softmax"])
@drawn(12, shape=shapes(elements=1500), axis=st.integers(0, 5), source=FLOATS, format=FLOATS)
def test_along_any_axis(everywhere, model, rng, name, shape, axis, source, format):
    data, axis = rng.normal(size=shape) * 3, axis % (2 * len(shape)) - len(shape)
    if len(shape) == 1 and name != "softmax":
        format = "bf16"

    def job(dev, to):
        return getattr(mm.ops, name)(dev.tensor(data, source), axis=axis, format=to)

    result, x = in_any_format(everywhere, model, format, job), stored(model, data, source)
    if name == "softmax":
        assert_allclose(result, softmax(x, axis), rtol=2**-15)
    else:
        reference = getattr(np, name)
        assert result.shape == reference(x, axis).shape
        assert np.all(
            np.abs(result - reference(x, axis)) <= (name != "max") * 2**-20 * reference(abs(x), axis)
        )


@drawn(12, shape=shapes(elements=1500), axis=st.integers(0, 2), source=FLOATS | st.just("i32"))
def test_argmax_takes_the_first_of_equals(everywhere, model, rng, shape, axis, source):
    data, axis = rng.integers(-9, 9, shape), axis % len(shape)
    result = everywhere(lambda dev: mm.ops.argmax(dev.tensor(data, source), axis))
    assert_array_equal(result, stored(model, data, source).argmax(axis).astype(np.int32), strict=True)


@pytest.mark.parametrize("name", ["sum", "softmax"])
def test_the_axis_changes_no_bit(model, rng, name):
    x, op = rng.normal(size=(300, 70)), getattr(mm.ops, name)
    assert_same_bits(op(model.tensor(x), 0).numpy(), op(model.tensor(x.T)).numpy().T.copy())


def test_integers(dev, rng):
    x = rng.integers(-(2**31), 2**31, (7, 40), np.int32)
    tensor = dev.tensor(x, "i32")
    assert_same_bits(mm.ops.sum(tensor).numpy(), x.sum(-1, np.int32))
    assert_same_bits(mm.ops.max(tensor, 0).numpy(), x.max(0))
    assert_allclose(mm.ops.mean(tensor).numpy(), x.mean(-1), atol=2**31 * 2**-22)


@drawn(12, shape=shapes(300, 1500), source=FLOATS, format=FLOATS, eps=st.sampled_from([1e-12, 1e-5, 0.5]))
def test_norms(everywhere, model, rng, shape, source, format, eps):
    data, (weight, bias) = rng.normal(size=shape) + 2, rng.normal(size=(2, shape[-1]))

    def layer(dev, to):
        return mm.ops.layer_norm(*(dev.tensor(t, source) for t in (data, weight, bias)), eps, format=to)

    def rms(dev, to):
        return mm.ops.rms_norm(dev.tensor(data, source), dev.tensor(weight, source), eps, format=to)

    x, w, b = (stored(model, t, source) for t in (data, weight, bias))
    assert_allclose(in_any_format(everywhere, model, format, layer), layer_norm(x, eps) * w + b, atol=2**-13)
    assert_allclose(in_any_format(everywhere, model, format, rms), rms_norm(x, eps) * w, rtol=2**-16)


def test_softmax_at_its_edges(dev):
    x = [
        [1e30, -1e30, 1e30],
        [-1e30] * 3,
        [-np.inf, 2, -np.inf],
        [-np.inf] * 3,
        [3e38, -3e38, 0],
        [np.nan, 0, 0],
    ]
    expected = [[0.5, 0, 0.5], [1 / 3] * 3, [0, 1, 0], [np.nan] * 3, [1, 0, 0], [np.nan] * 3]
    assert_allclose(mm.ops.softmax(dev.tensor(x)).numpy(), expected, rtol=2**-16)
    assert_array_equal(mm.ops.softmax(dev.tensor([[5], [-1e30]])).numpy(), [[1], [1]])


@pytest.mark.parametrize("width", [1, 7, 1000])
def test_a_constant_row_gives_exactly_its_bias(dev, rng, width):
    x, (weight, bias) = (
        np.float32([[1000], [0.1], [-3e38], [0]]).repeat(width, 1),
        rng.normal(size=(2, width)),
    )
    result = mm.ops.layer_norm(dev.tensor(x), dev.tensor(weight), dev.tensor(bias))
    assert_array_equal(result.numpy(), np.float32([bias] * 4))
    assert_allclose(mm.ops.rms_norm(dev.tensor(x[[0, 3]]), None).numpy(), [[1] * width, [0] * width], 2**-16)


def test_layer_norm_survives_a_large_mean_and_a_leading_outlier(model, rng):
    x = np.float32(rng.normal(size=(2, 4096)) + np.array([[1000], [0]]))
    x[1, 0] = 1e6
    assert_allclose(
        mm.ops.layer_norm(model.tensor(x), None, None).numpy(), layer_norm(np.float64(x)), 1e-4, 1e-4
    )


def test_nans_win_and_empty_axes_follow_numpy(dev):
    x = dev.tensor([[1, np.nan, 9, np.nan], [-np.inf] * 4])
    assert_array_equal(mm.ops.max(x).numpy(), [np.nan, -np.inf])
    assert_array_equal(mm.ops.argmax(x).numpy(), [1, 0])
    nothing = dev.empty((2, 0))
    assert_array_equal(mm.ops.sum(nothing).numpy(), np.float32([0, 0]), strict=True)
    assert_array_equal(mm.ops.mean(nothing).numpy(), [np.nan, np.nan])
    assert mm.ops.max(nothing, 0).shape == (0,)
    assert mm.ops.softmax(nothing).numpy().shape == mm.ops.layer_norm(nothing, None, None).shape == (2, 0)


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "rms_norm", "sum", "argmax"])
@pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.full)])
def test_rows_far_longer_than_sram(device, backend, rng, name):
    x = np.float32(rng.normal(size=(2, 100_001)))
    rest = {"layer_norm": (None, None), "rms_norm": (None,)}.get(name, ())
    whole = device(mm.Config(sram_kib=1024))
    result = getattr(mm.ops, name)(whole.tensor(x), *rest).numpy()
    reference = globals().get(name) or (lambda rows: getattr(np, name)(rows, -1))
    assert_allclose(result, reference(np.float64(x)), rtol=1e-4, atol=1e-6 * ("norm" in name))
    for config in ("fpga", "small"):
        assert_same_bits(getattr(mm.ops, name)(device(config, backend).tensor(x), *rest).numpy(), result)


def test_softmax_over_100_000_columns_on_the_fpga_s_rtl(device, rng):
    x = np.float32(rng.normal(size=100_000))
    result = mm.ops.softmax(device("fpga", "rtl").tensor(x)).numpy()
    assert_allclose(result, softmax(np.float64(x)), rtol=1e-4)
    assert_same_bits(result, mm.ops.softmax(device().tensor(x)).numpy())
