"""Operations on tensors. Each queues work on the device, and returns its result without waiting for it."""

from .elementwise import add, fma, gelu, mul, relu
from .movement import cast, transpose
from .products import linear, matmul

__all__ = ["add", "cast", "fma", "gelu", "linear", "matmul", "mul", "relu", "transpose"]
