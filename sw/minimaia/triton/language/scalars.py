"""Triton's types of element."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ...vector.minifloats import E4M3, E5M2, HALF


class Scalar(NamedTuple):
    bits: int
    stored: Any
    """Its numpy type."""

    @property
    def size(self) -> int:
        return max(1, self.bits // 8)

    @property
    def dtype(self) -> np.dtype:
        """Of its values: every float is held as FP32, and integers have no sign until an operation asks."""
        return np.dtype(self.stored if np.dtype(self.stored).kind in "ib" else np.float32)


SCALARS = {
    "i1": Scalar(1, np.bool_),
    **{f"i{bits}": Scalar(bits, f"int{bits}") for bits in (8, 16, 32, 64)},
    "f32": Scalar(32, np.float32),
    "bf16": Scalar(16, ml_dtypes.bfloat16),
    "f16": Scalar(16, np.float16),
    "f8E4M3FN": Scalar(8, ml_dtypes.float8_e4m3fn),
    "f8E5M2": Scalar(8, ml_dtypes.float8_e5m2),
}
MINIFLOATS = {"f16": HALF, "f8E4M3FN": E4M3, "f8E5M2": E5M2}
BOOL, INT, FLOAT = (SCALARS[name].dtype for name in ("i1", "i32", "f32"))
