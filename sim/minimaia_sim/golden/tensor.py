"""The tensor unit's arithmetic: BF16 products, summed in runs of 16, accumulated in FP32."""

import numpy as np

from minimaia_hw.spec.config import RUN
from minimaia_hw.spec.formats import CANONICAL_NAN

from .codec import round_to_bf16

_KEPT_BITS = 24
"""A product is truncated this far below the largest exponent of its run."""
_CHUNK_PRODUCTS = 1 << 17  # So many stay in the cache.
_TILE = 64
_NO_EXPONENT = np.int16(-1000)
_MIN_NORMAL = np.float32(2.0**-126)


def matmul(a: np.ndarray, b: np.ndarray, accumulators: np.ndarray | None = None) -> np.ndarray:
    """`accumulators[m, n]` (+0 if absent) plus `a[m, k]` times the transpose of `b[n, k]`, as float32.

    The operands are float32 values, which are rounded to BF16 first.
    """
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError(f"the operands must be [m, k] and [n, k], not {a.shape} and {b.shape}")
    a, b = (round_to_bf16(np.ascontiguousarray(x, np.float32).view(np.uint32)) for x in (a, b))
    sums = np.zeros((len(a), len(b)), np.float32)
    if accumulators is not None:
        sums[:] = accumulators
    for i in range(0, len(a), _TILE):
        for j in range(0, len(b), _TILE):
            accumulate(a[i : i + _TILE], b[j : j + _TILE], sums[i : i + _TILE, j : j + _TILE])
    return sums


class _Operand:
    """BF16 bits [rows, k], laid out as [place in the run, run, row] with subnormals flushed."""

    def __init__(self, bits: np.ndarray) -> None:
        rows, k = bits.shape
        if padding := -k % RUN:
            bits = np.concatenate([bits, np.zeros((rows, padding), np.uint16)], axis=1)
        bits = bits.reshape(rows, -1, RUN).T.copy()
        fields = (bits >> 7 & 0xFF).view(np.int16)
        zero = fields == 0
        bits *= ~zero
        self.values = np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
        self.exponents = fields - 127 + zero * _NO_EXPONENT
        self.highest = int(fields.max()) - 127
        self.lowest = min(int((fields - 1).view(np.uint16).min()) - 126, 128)


def accumulate(a_bits: np.ndarray, b_bits: np.ndarray, sums: np.ndarray) -> None:
    """Add the products of BF16 bits `a_bits[m, k]` and `b_bits[n, k]` to float32 `sums[m, n]`, in place."""
    if not a_bits.size or not b_bits.size:
        return
    if len(a_bits) > len(b_bits):  # numpy is faster with the long axis last.
        a_bits, b_bits, sums = b_bits, a_bits, sums.T
    a, b = _Operand(a_bits), _Operand(b_bits)
    # Within these limits FP32 holds every product and scale, and no sum can be subnormal.
    ordinary = a.lowest + b.lowest >= -76 and a.highest + b.highest <= 100 and max(a.highest, b.highest) < 128
    total = _flush(sums)
    step = max(1, _CHUNK_PRODUCTS // (RUN * sums.size))
    with np.errstate(all="ignore"):
        for start in range(0, a.values.shape[1], step):
            runs = slice(start, start + step)
            top = (a.exponents[:, runs, :, None] + b.exponents[:, runs, None, :]).max(axis=0)
            x, y = a.values[:, runs], b.values[:, runs]
            if ordinary:
                for run in _ordinary_runs(x, y, top):
                    total += run
            else:
                for run in _any_runs(x, y, top):
                    total = _flush(total + run)
    total.view(np.uint32)[np.isnan(total)] = CANONICAL_NAN
    sums[:] = total


def _ordinary_runs(a: np.ndarray, b: np.ndarray, top: np.ndarray) -> np.ndarray:
    fields = 127 + _KEPT_BITS - np.maximum(top, -100, dtype=np.int32)  # A run of zeros has no exponent.
    scale = (fields << 23).view(np.float32)
    products = np.einsum("prm,prn->prmn", a, b)
    products *= scale
    sums: np.ndarray = products.astype(np.int32).sum(axis=0, dtype=np.int32).astype(np.float32) / scale
    return sums


def _any_runs(a: np.ndarray, b: np.ndarray, top: np.ndarray) -> np.ndarray:
    """In float64, where every finite sum is exact and the others come out as IEEE 754 says."""
    scale = np.ldexp(1.0, _KEPT_BITS - np.maximum(top, -300))
    products = a[..., :, None].astype(np.float64) * b[..., None, :].astype(np.float64)
    products *= scale
    return _flush((np.trunc(products, out=products).sum(axis=0) / scale).astype(np.float32))


def _flush(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.where(np.abs(values) < _MIN_NORMAL, np.float32(0), values))
