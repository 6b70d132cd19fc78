"""Elementwise arithmetic, against PyTorch and numpy on the CPU."""

import numpy as np
import pytest
import torch

from verif.triton_backend.support import DEVICE, assert_equal, kernel_from, mapped

pytestmark = pytest.mark.usefixtures("strict")
SPECIAL = torch.tensor([0.0, -0.0, 1, -1, 0.5, 2.5, torch.inf, -torch.inf, torch.nan])
FUNCTIONS = """acos acosh asin asinh atan atanh ceil cos cosh erf exp exp2 expm1 floor log log10 log1p log2
rsqrt sin sinh sqrt tan tanh trunc"""
INTEGERS = ["a + b", "a - b", "a * b", "a // b", "a % b", "a & b", "a ^ b", "a >> (b & 7)", "a << (b & 7)"]
INTEGERS += ["a < b", "a >= b", "a != b", "tl.maximum(a, b)", "tl.minimum(a, b)"]


def any_floats(count):
    return torch.randint(-(2**31), 2**31, (count,), dtype=torch.int32).view(torch.float32)


def test_a_long_chain_that_uses_each_value_twice(tmp_path):
    body = "i = tl.arange(0, 4)\nv = tl.load(x + i)\n" + "v = v * v - 1\n" * 41 + "tl.store(x + i, v)"
    kernel_from(tmp_path, "x", body)[(1,)](x := torch.tensor([0.0, 1, -1, 2], device=DEVICE))
    assert x.tolist() == [-1, 0, 0, torch.inf]


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_libdevice(tmp_path, name):
    x = torch.cat([SPECIAL, torch.randn(900) * torch.logspace(-4, 1.2, 900)])
    got, want = mapped(tmp_path, f"libdevice.{name}(a)", torch.float32, x), getattr(torch, name)(x.double())
    # These are bounded absolutely near their zeros, and the tangent is a quotient of two of them.
    floor = (name in ("sin", "cos", "tan", "log")) * (1 + want.nan_to_num() ** 2 * (name == "tan"))
    close = (got - want).abs() <= 2**-15 * (want.abs() + floor)
    assert (close | (got == want) | (got.isnan() & want.isnan())).all(), x[~close]


def test_libdevice_of_two_operands(tmp_path):
    a, b = torch.cat([torch.cartesian_prod(SPECIAL, SPECIAL), torch.randn(900, 2) * 3]).T.contiguous()
    for name in ("atan2", "pow", "copysign"):
        got = mapped(tmp_path, f"libdevice.{name}(a, b)", torch.float32, a, b)
        torch.testing.assert_close(got, getattr(torch, name)(a, b), rtol=2**-16, atol=0, equal_nan=True)


def test_the_remainder_is_exact_whatever_the_exponents(tmp_path):
    pairs = [torch.cartesian_prod(SPECIAL, SPECIAL), any_floats(2000).view(-1, 2), torch.randn(200, 2)]
    a, b = torch.cat([*pairs, torch.tensor([[3e38, 1e-45], [3.4e38, 3e-44], [1e-40, 7e-45]])]).T.contiguous()
    with np.errstate(invalid="ignore"):
        assert_equal(
            mapped(tmp_path, "a % b", torch.float32, a, b), torch.from_numpy(np.fmod(a.numpy(), b.numpy()))
        )


def test_maxima_ignore_a_nan_unless_asked(tmp_path):
    a, b = torch.cartesian_prod(SPECIAL, SPECIAL).T.contiguous()
    assert_equal(mapped(tmp_path, "tl.maximum(a, b)", torch.float32, a, b), torch.fmax(a, b))
    assert_equal(mapped(tmp_path, "tl.minimum(a, b, tl.PropagateNan.ALL)", torch.float32, a, b), a.minimum(b))


def test_a_quotient_that_fp32_holds_is_exact(tmp_path):
    whole = torch.arange(1024.0)
    for divisor in (3.0, 41.0, 2.0**-135, 7 * 2.0**113):
        b = torch.full((1024,), divisor)
        for expression in ("a / b", "a / tl.max(b)"):
            assert_equal(mapped(tmp_path, expression, torch.float32, whole * b, b), whole)


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap_and_divide_as_in_c(tmp_path, rng, name):
    limits = np.iinfo(name)
    a, b = rng.integers(limits.min, limits.max, (2, 1000), name, endpoint=True)
    b >>= rng.integers(limits.bits, size=1000).astype(name)
    a[:4], b[:4], b[b == 0] = [limits.min, limits.max] * 2, [1, 1, limits.max, limits.max], 3
    exact = {"a // b": (a - np.fmod(a, b)) // b, "a % b": np.fmod(a, b)}
    for expression in INTEGERS:
        want = exact[expression] if expression in exact else eval(expression, {"a": a, "b": b, "tl": np})
        want = torch.from_numpy(want)
        assert_equal(mapped(tmp_path, expression, want.dtype, *map(torch.from_numpy, (a, b))), want)


def test_any_integer_survives_as_a_pointer(tmp_path):
    x = torch.randint(-(2**63), 2**63 - 1, (500,)) >> torch.arange(500) % 64
    assert_equal(mapped(tmp_path, "(a.to(tl.pi32_t) + 2).to(tl.int64)", torch.int64, x), x + 8)


def test_counting_bits(tmp_path):
    x = torch.randint(-(2**31), 2**31, (500,), dtype=torch.int32) >> torch.arange(500, dtype=torch.int32) % 32
    codes = [value % 2**32 for value in x.tolist()]
    assert mapped(tmp_path, "libdevice.popc(a)", torch.int32, x).tolist() == [v.bit_count() for v in codes]
    assert mapped(tmp_path, "libdevice.clz(a)", torch.int32, x).tolist() == [
        32 - v.bit_length() for v in codes
    ]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("float16", torch.float16),
        ("bfloat16", torch.bfloat16),
        ("float8e4nv", torch.float8_e4m3fn),
        ("float8e5", torch.float8_e5m2),
    ],
)
def test_narrow_floats_round_and_keep_their_codes(tmp_path, name, dtype):
    bits, integer = (16, torch.int16) if dtype.itemsize == 2 else (8, torch.int8)
    codes = torch.arange(-(2 ** (bits - 1)), 2 ** (bits - 1), 1 + 6 * (bits > 8)).to(integer)
    values = codes.view(dtype).float()
    assert_equal(
        mapped(tmp_path, f"a.to(tl.{name}, bitcast=True).to(tl.float32)", torch.float32, codes), values
    )
    numbers = ~values.isnan() if bits > 8 else values.isfinite()
    expression = f"a.to(tl.{name}).to(tl.int{bits}, bitcast=True)"
    assert_equal(mapped(tmp_path, expression, integer, values[numbers]), codes[numbers])

    above = (codes + 1).view(dtype).float()
    x = torch.cat([(values + above) / 2, any_floats(2000), torch.randn(2000) * 300, SPECIAL])
    limit = torch.finfo(dtype).max if bits == 8 else torch.inf  # FP8 saturates.
    got = mapped(tmp_path, f"a.to(tl.{name}).to(tl.float32)", torch.float32, x)
    assert_equal(got, x.clamp(-limit, limit).to(dtype).float())


def test_rounding_toward_zero(tmp_path):
    x = torch.cat([torch.randn(1000) * torch.logspace(-8, 6, 1000), SPECIAL[:-1]])
    for name in ("float16", "bfloat16"):
        nearest = x.to(getattr(torch, name))
        want = torch.where(
            nearest.float().abs() > x.abs(), nearest.view(torch.int16) - 1, nearest.view(torch.int16)
        )
        got = mapped(tmp_path, f"a.to(tl.{name}, fp_downcast_rounding='rtz')", nearest.dtype, x)
        assert_equal(got.view(torch.int16), want)


def test_each_operation_on_f16_is_rounded(tmp_path):
    a, b = torch.randn(2, 1000).half()
    assert_equal(mapped(tmp_path, "(a * b + a) * b - b", torch.float16, a, b), (a * b + a) * b - b)


def test_random_numbers_are_philox_s_and_are_drawn_on_the_device(tmp_path, strict):
    def philox(counter, key):
        c, k = [counter, 0, 0, 0], [key, 0]
        for _ in range(10):
            (high0, low0), (high1, low1) = divmod(0xD2511F53 * c[0], 2**32), divmod(0xCD9E8D57 * c[2], 2**32)
            c = [high1 ^ c[1] ^ k[0], low1, high0 ^ c[3] ^ k[1], low0]
            k = [(k[0] + 0x9E3779B9) % 2**32, (k[1] + 0xBB67AE85) % 2**32]
        return c[0]

    assert philox(0, 0) == 0x6627E8D5  # Random123's known answer.
    before = strict.counters()
    got = mapped(tmp_path, "tl.randint(77, i)", torch.uint32, torch.zeros(1000))
    assert got.tolist() == [philox(i, 77) for i in range(1000)]
    assert (strict.counters() - before).commands > 20
    uniform = mapped(tmp_path, "tl.rand(77, i)", torch.float32, torch.zeros(4000))
    assert 0 <= uniform.min() < 0.01 and 0.99 < uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.02
