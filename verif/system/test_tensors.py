"""Arrays as users have them, views, and device memory."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import minimaia as mm
from minimaia_hw.spec.formats import FORMATS
from minimaia_sim.golden import ModelBackend
from verif.system.support import CONFIGS, assert_same_bits, with_memory

CLEAN = np.arange(-6, 6).reshape(3, 4)


@pytest.mark.parametrize("format", ["f32", "bf16", "i32", "mx9"])
@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(CLEAN, np.float64),
        CLEAN.astype(">f4"),
        CLEAN.astype(">i8"),
        CLEAN.astype(np.float16),
        CLEAN.astype(np.longdouble),
        CLEAN.astype(np.int8),
        CLEAN.astype(ml_dtypes.bfloat16),
        np.abs(CLEAN).astype(np.uint64),
        CLEAN > 0,
        np.float32(CLEAN)[::-1, ::-2],
        np.broadcast_to(np.float32(3), (2, 5)),
        np.zeros((0, 3)),
        np.zeros((3, 0)),
        CLEAN.tolist(),
    ],
)
def test_arrays_as_users_have_them(model, array, format):
    expected = np.asarray(array).astype(np.int32 if format == "i32" else np.float32)
    np.testing.assert_array_equal(model.tensor(array, format).numpy(), expected, strict=True)


def test_scalars(model):
    np.testing.assert_array_equal(model.tensor(2.5, "bf16").numpy(), np.array(2.5, np.float32), strict=True)


def test_wide_numbers_are_rounded_once_to_bf16(model):
    """Through FP32, each of these would first land on a tie and then round the wrong way."""
    data = np.array([1 + 2**-8 + 2**-40, -(1 + 3 * 2**-8 - 2**-40), 2**-134 + 2**-160, 1e300, np.nan])
    expected = [1 + 2**-7, -(1 + 2**-7), 2**-133, np.inf, np.nan]
    np.testing.assert_array_equal(model.tensor(data, "bf16").numpy(), expected)
    assert model.tensor(np.int64(2**60 + 2**52 + 1), "bf16").numpy() == 2**60 + 2**53


@pytest.mark.parametrize(
    "value", [0.5, 2**31, -(2**31) - 1, np.nan, np.inf, np.float32(2**31), np.uint64(2**63)]
)
def test_i32_refuses_what_it_cannot_hold(model, value):
    with pytest.raises(mm.ShapeError, match="whole numbers"):
        model.tensor(value, "i32")


@pytest.mark.parametrize(
    "data", [[1j], ["1"], [None], [[1], [1, 2]], np.zeros(1, "i4,i4"), np.zeros(1, "M8[s]")]
)
def test_data_that_is_not_real_numbers_is_refused(model, data):
    with pytest.raises(mm.ShapeError, match="the data"):
        model.tensor(data)


@pytest.mark.parametrize("shape", [(2, -1), (2.5,), "ab", None])
def test_bad_shapes_are_refused(model, shape):
    with pytest.raises(mm.ShapeError, match="shape"):
        model.empty(shape)


def test_every_format_is_stored_at_its_true_width(model):
    bits = {name: model.empty((3, 64), name).nbytes * 8 / 192 for name in FORMATS}
    assert list(bits.values()) == [32, 16, 32, 9, 6, 4, 8.25, 8.25, 8.25, 6.25, 6.25, 4.25, 16]


@pytest.mark.parametrize(
    "key",
    [
        1,
        -1,
        np.int8(2),
        (0, 1, 2),
        np.s_[::-1, 1:, ::2],
        np.s_[..., None, 3],
        np.s_[None, 2:1],
        np.s_[:, 9:99],
    ],
    ids=str,
)
def test_views_follow_numpy(model, key):
    data = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    np.testing.assert_array_equal(model.tensor(data, "bf16")[key].numpy(), data[key], strict=True)


def test_bad_indices(model):
    x = model.empty((3, 4))
    for key in (3, -4, (0, 0, 0), (..., ...)):
        with pytest.raises(IndexError):
            x[key]
    for key in ([0, 1], True, 1.0, np.arange(2)):
        with pytest.raises(mm.ShapeError, match="make a view"):
            x[key]


def test_mx_views_keep_blocks_whole(model, rng):
    x = model.tensor(rng.normal(size=(4, 100)), "mxfp4")
    for key in (np.s_[::-2, 32:64], np.s_[1, 64:], np.s_[None, :, :32]):
        assert_same_bits(x[key].numpy(), x.numpy()[key].copy())
    for key in (np.s_[:, 1:33], np.s_[:, :40], np.s_[:, ::2], np.s_[:, 0], np.s_[..., None]):
        with pytest.raises(mm.ShapeError, match="cuts a block"):
            x[key]


def test_memory_returns_with_the_last_view(device):
    dev = device(with_memory(mib=1))
    view = dev.tensor(np.ones(240_000))[:2]
    with pytest.raises(mm.OutOfMemoryError, match=r"960,000 bytes.*memory\.mib"):
        dev.empty(240_000)
    np.testing.assert_array_equal(view.numpy(), [1, 1])
    del view
    assert dev.empty(240_000).nbytes == 960_000


def test_a_closed_device_says_so():
    with mm.Device(backend="model") as dev:
        x = dev.tensor([1])
    for call in (x.numpy, dev.counters, dev.reset, lambda: dev.empty(1), lambda: mm.ops.relu(x)):
        with pytest.raises(mm.Error, match="closed"):
            call()
    dev.close()


def test_a_device_of_other_sizes_is_refused():
    with pytest.raises(mm.ConfigError, match=r"tensor\.cols is 4, not 8.*sram\.kib is 64, not 256"):
        mm.Device("tile", ModelBackend(CONFIGS["fpga"]))


def test_bad_backends_are_refused():
    with pytest.raises(mm.ConfigError, match="'rtl' or 'model', not 'verilator'"):
        mm.Device(backend="verilator")
    with pytest.raises(mm.ConfigError, match="waves"):
        mm.Device(backend="model", waves="unused.fst")


def test_the_model_needs_no_hdl_and_no_pytorch():
    script = "import sys, minimaia as mm; mm.Device(backend='model').tensor([1]); "
    script += "assert not {'amaranth', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_array_too_large_for_the_device_is_refused_before_it_is_converted(model):
    with pytest.raises(mm.OutOfMemoryError, match="do not fit device memory"):
        model.tensor(np.broadcast_to(1.0, (10**7, 10**7)), "bf16")


def test_numpy_cannot_share_a_tensor(model):
    with pytest.raises(ValueError, match="only copy"):
        np.asarray(model.tensor([1]), copy=False)


def test_a_tensor_has_no_truth_value():
    with mm.Device(backend="model") as dev, pytest.raises(mm.ShapeError, match="truth value"):
        bool(dev.tensor(0.0))
