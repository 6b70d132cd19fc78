"""Convolution and pooling: against float64, and the same bits everywhere."""

import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import minimaia as mm
from verif.system.drawn import FLOATS, drawn, in_any_format, sizes, stored
from verif.system.support import CONFIGS, assert_product, assert_same_bits, small_integers


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def windows(x, kernel, stride, padding, value):
    """[N, C, output rows, output columns, R, S]"""
    padded = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding, strict=True)], constant_values=value)
    return sliding_window_view(padded, kernel, (2, 3))[:, :, :: stride[0], :: stride[1]]


def patches(x, kernel, stride, padding):
    """[N, output rows, output columns, R * S * C]"""
    cut = windows(x, kernel, stride, padding, 0).transpose(0, 2, 3, 4, 5, 1)
    return cut.reshape(*cut.shape[:3], -1)


@drawn(
    14,
    counts=st.tuples(st.integers(1, 2), sizes(17), sizes(20)),
    image=pairs(1, 12),
    kernel=pairs(1, 4),
    stride=pairs(1, 3),
    padding=pairs(0, 2),
    source=FLOATS,
    format=FLOATS,
)
def test_conv2d(everywhere, model, rng, counts, image, kernel, stride, padding, source, format):
    assume(all(n + 2 * p >= k for n, p, k in zip(image, padding, kernel, strict=True)))
    (batch, channels, filters), bias = counts, rng.normal(size=counts[2])
    x, w = rng.normal(size=(batch, channels, *image)), rng.normal(size=(filters, channels, *kernel))

    def job(dev, to):
        return mm.ops.conv2d(*(dev.tensor(t, source) for t in (x, w, bias)), stride, padding, format=to)

    result = in_any_format(everywhere, model, format, job)
    rows = patches(stored(model, stored(model, x, source), "bf16"), kernel, stride, padding)
    columns = stored(model, stored(model, w, source), "bf16").transpose(0, 2, 3, 1).reshape(filters, -1)
    # Equal bits show the order of K.
    sums = mm.ops.linear(model.tensor(rows), model.tensor(columns)).numpy()
    assert_product(sums, rows, columns.T)
    assert_same_bits(result, (sums + model.tensor(bias, source).numpy()).transpose(0, 3, 1, 2).copy())


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(
    ("x", "w", "stride", "padding"),
    [
        ((1, 3, 75, 75), (20, 3, 7, 7), 2, 3),
        ((2, 200, 9, 9), (70, 200, 3, 3), 1, 1),
        ((1, 0, 2, 2), (3, 0, 1, 1), 1, 0),
    ],
)
def test_convolutions_larger_than_sram_and_empty(device, rng, config, x, w, stride, padding):
    x, w, dev = small_integers(rng, *x), small_integers(rng, *w), device(config)
    result = mm.ops.conv2d(dev.tensor(x, "bf16"), dev.tensor(w, "bf16"), stride=stride, padding=padding)
    cut = windows(np.float64(x), w.shape[2:], (stride,) * 2, (padding,) * 2, 0)
    assert_array_equal(result.numpy(), np.einsum("nchwrs,ocrs->nohw", cut, w, optimize=True))


@drawn(
    12,
    shape=st.tuples(st.integers(1, 2), sizes(17), st.integers(1, 12), st.integers(1, 12)),
    kernel=pairs(1, 7),
    stride=st.none() | pairs(1, 3),
    pads=st.booleans(),
    source=FLOATS,
    format=FLOATS,
)
def test_max_pool2d(everywhere, model, rng, shape, kernel, stride, pads, source, format):
    padding = tuple(size // 2 * pads for size in kernel)
    assume(all(n + 2 * p >= k for n, p, k in zip(shape[2:], padding, kernel, strict=True)))
    x = rng.normal(size=shape) - 2

    def job(dev, to):
        return mm.ops.max_pool2d(dev.tensor(x, source), kernel, stride, padding, format=to)

    expected = windows(stored(model, x, source), kernel, stride or kernel, padding, -np.inf).max((4, 5))
    assert_array_equal(in_any_format(everywhere, model, format, job), np.float32(expected), strict=True)


def test_pooling_keeps_integers_and_nans(dev):
    x = -(2**30) - np.arange(9, dtype=np.int32).reshape(1, 1, 3, 3)
    assert_same_bits(mm.ops.max_pool2d(dev.tensor(x, "i32"), 2, padding=1).numpy(), x[..., :2, :2].copy())
    result = mm.ops.max_pool2d(dev.tensor([[[[1, np.nan, 3, 4]]]]), (1, 2))
    assert_array_equal(result.numpy().ravel(), [np.nan, 4])
