"""Tensors, and the runtime that compiles kernels for them and queues the result. Internal."""

from .launch import Launch
from .runtime import Runtime, synchronize
from .tensor import Tensor, by_rows, copied, decoded, empty, rounded, run_kernel, temporary, viewed

__all__ = [
    "Launch",
    "Runtime",
    "Tensor",
    "by_rows",
    "copied",
    "decoded",
    "empty",
    "rounded",
    "run_kernel",
    "synchronize",
    "temporary",
    "viewed",
]
