import math
from fractions import Fraction

import gfloat
import gfloat.formats
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from minimaia_hw.spec.formats import BF16, F16, F32, FORMATS, I32
from minimaia_sim.golden.codec import decode, encode
from verif import corners
from verif.golden.exact import bits_of, floor_log2

MX = [name for name, format in FORMATS.items() if format.is_mx]
MAGNITUDE_BITS = {"mx9": 7, "mx6": 4, "mx4": 2}
OCP = [name for name in MX if name not in MAGNITUDE_BITS]


def oracle(name):
    return getattr(gfloat.formats, f"format_info_{name.replace('mxfp4', 'mxfp4_e2m1')}")


def packed(codes, width):
    number = sum(int(code) << index * width for index, code in enumerate(codes))
    return list(number.to_bytes(len(codes) * width // 8, "little"))


@pytest.mark.parametrize("name", OCP)
def test_ocp_blocks_are_encoded_as_gfloat_does(name, rng):
    format, info = FORMATS[name], oracle(name)
    blocks = corners.mx_blocks(rng, format, 500, finite=True)
    for block, raw in zip(blocks.astype(np.float64), encode(blocks, format), strict=True):
        scale = gfloat.compute_scale_amax(info.etype.emax, block)
        scale_code, *codes = gfloat.encode_block(info, scale, block / scale)
        assert raw.tolist() == [scale_code, *packed(codes, format.element_bits)], block


@pytest.mark.parametrize("name", OCP)
def test_every_ocp_code_under_every_scale_is_decoded_as_gfloat_does(name):
    format, info = FORMATS[name], oracle(name)
    codes = np.arange(256).reshape(-1, 32) % (1 << format.element_bits)
    elements = [gfloat.decode_float(info.etype, int(code)).fval for code in codes.ravel()]
    scales = [gfloat.decode_float(info.stype, scale).fval for scale in range(256)]
    payloads = [packed(block, format.element_bits) for block in codes]
    raw = np.array([[[scale, *payload] for payload in payloads] for scale in range(256)], np.uint8)
    values = decode(raw.reshape(256, -1), format, 256)
    assert_array_equal(values.view(np.uint32), bits_of(np.outer(scales, elements)))


def microexponent_block(values, m):
    """The bytes and the values of a block, by the rules as the documentation words them."""
    largest = max(map(abs, values))
    exponent = max(floor_log2(largest), -127) if largest else -127
    shifts = [
        int(max(abs(x), abs(y)) < 2.0**exponent) for x, y in zip(values[::2], values[1::2], strict=True)
    ]
    codes, rounded = [], []
    for index, value in enumerate(values):
        step = Fraction(2) ** (exponent - shifts[index // 2] - (m - 1))
        steps = min(round(abs(Fraction(value)) / step), 2**m - 1)
        codes.append((math.copysign(1, value) < 0) << m | steps)
        rounded.append(math.copysign(steps * step, value))
    return [exponent + 127, *packed(shifts, 1), *packed(codes, m + 1)], rounded


@pytest.mark.parametrize("name", MAGNITUDE_BITS)
def test_microexponent_formats_follow_a_scalar_statement(name, rng):
    format = FORMATS[name]
    blocks = corners.mx_blocks(rng, format, 700, finite=True)
    raw, values = zip(*(microexponent_block(b, MAGNITUDE_BITS[name]) for b in blocks.tolist()), strict=True)
    assert_array_equal(encode(blocks, format), raw)
    assert_array_equal(decode(np.array(raw, np.uint8), format, 16).view(np.uint32), bits_of(values))


@pytest.mark.parametrize("name", MX)
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_makes_only_its_own_block_nan(name, poison):
    format = FORMATS[name]
    values = np.full(2 * format.block, -1, np.float32)
    values[3] = poison
    raw = encode(values, format)
    assert raw[: format.block_bytes].tolist() == [0xFF] + [0] * (format.block_bytes - 1)
    assert_array_equal(decode(raw, format, len(values)), np.repeat([np.nan, -1], format.block))


@pytest.mark.parametrize("name", MX)
def test_a_short_last_block_is_padded_with_zeros(name, rng):
    format = FORMATS[name]
    values = rng.standard_normal((3, 400, 64), np.float32)  # More blocks than are converted at a time.
    values[..., 53:] = 0
    raw = encode(values[..., :53], format)
    assert_array_equal(raw, [encode(plane, format) for plane in values])
    assert_array_equal(decode(raw, format, 53), [decode(plane, format, 64)[:, :53] for plane in raw])


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("shape", [(0, 5), (3, 0)])
def test_empty_arrays_keep_their_shape(name, shape):
    format = FORMATS[name]
    raw = encode(np.zeros(shape, np.float32), format)
    assert raw.shape == (shape[0], format.row_bytes(shape[1]))
    assert decode(raw, format, shape[1]).shape == shape


def test_bf16_rounds_as_ml_dtypes_does(rng):
    high = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    values = (high | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view(np.float32)
    with np.errstate(invalid="ignore"):
        expected = bits_of(values.astype(ml_dtypes.bfloat16))
    assert_array_equal(decode(encode(values, BF16), BF16, 6).view(np.uint32), expected)


def test_bf16_rounds_as_testfloat_does():
    values, expected = corners.berkeley_cases("f32_to_bf16")
    rounded = decode(encode(values.view(np.float32), BF16), BF16, len(values))
    assert_array_equal(rounded.view(np.uint32), bits_of((expected << 16).view(np.float32)))


def test_f16_widens_as_numpy_does():
    halves = np.arange(1 << 16, dtype=np.uint16)
    values = decode(halves.view(np.uint8), F16, len(halves))
    assert_array_equal(values.view(np.uint32), bits_of(halves.view(np.float16)))


def test_f16_rounds_as_numpy_does(rng):
    edges = corners.f16_edges(np.arange(0x7C00))
    values = np.r_[edges, edges | 1 << 31, corners.SPECIAL_BITS, corners.float_bits(rng, 10**5)].view(
        np.float32
    )
    with np.errstate(all="ignore"):
        expected = np.where(np.isnan(values), 0x7E00, values.astype(np.float16).view(np.uint16))
    assert_array_equal(encode(values, F16).view(np.uint16), expected)


@pytest.mark.parametrize(("format", "dtype"), [(F32, np.float32), (I32, np.int32)])
def test_wide_formats_keep_every_bit(format, dtype, rng):
    bits = corners.float_bits(rng, (9, 40)).T
    raw = encode(bits.view(dtype), format)
    assert raw.tobytes() == bits.tobytes()
    values = decode(raw, format, 9)
    assert values.dtype == dtype
    assert values.tobytes() == bits.tobytes()
