"""Tensors, and the runtime that compiles kernels for them and queues the result. Internal."""

from .runtime import Launch, Runtime
from .tensor import Tensor, copied, decoded, empty, rounded, run_kernel, temporary, viewed

__all__ = [
    "Launch",
    "Runtime",
    "Tensor",
    "copied",
    "decoded",
    "empty",
    "rounded",
    "run_kernel",
    "temporary",
    "viewed",
]
