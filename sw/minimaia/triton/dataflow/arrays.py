"""Small helpers for numpy arrays of addresses and positions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
MASKED = -1
"""The offset of an element that is neither read nor written."""


def compact(array: Array) -> Array:
    """Without the repeats that broadcasting gave it."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def distinct(matrix: Array) -> Array:
    """With one row if all are equal, and likewise one column."""
    if len(matrix) > 1 and matrix[0, 0] == matrix[-1, 0] and (matrix == matrix[:1]).all():
        matrix = matrix[:1]
    if matrix.shape[1] > 1 and matrix[0, 0] == matrix[0, -1] and (matrix == matrix[:, :1]).all():
        matrix = matrix[:, :1]
    return matrix


def bits_of(values: Array) -> Array:
    """As the device's registers hold them. A condition is the float 1 or 0."""
    return values.astype(np.int32 if values.dtype.kind == "i" else np.float32).view(np.uint32)
