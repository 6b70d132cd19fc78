"""Operations on tensors. Each queues work on the device, and returns its result without waiting for it."""

from .attention import attention
from .checks import as_one_call as _as_one_call
from .elementwise import (
    add,
    cos,
    div,
    exp,
    fma,
    gelu,
    log,
    maximum,
    mul,
    relu,
    rsqrt,
    sigmoid,
    silu,
    sin,
    sqrt,
    sub,
    tanh,
    where,
)
from .functions import apply
from .images import conv2d, max_pool2d
from .movement import cast, concatenate, embedding, transpose
from .ordering import cumsum, sort, topk
from .products import linear, matmul, mlp
from .rows import argmax, layer_norm, max, mean, rms_norm, softmax, sum

__all__ = [
    "add",
    "apply",
    "argmax",
    "attention",
    "cast",
    "concatenate",
    "conv2d",
    "cos",
    "cumsum",
    "div",
    "embedding",
    "exp",
    "fma",
    "gelu",
    "layer_norm",
    "linear",
    "log",
    "matmul",
    "max",
    "max_pool2d",
    "maximum",
    "mean",
    "mlp",
    "mul",
    "relu",
    "rms_norm",
    "rsqrt",
    "sigmoid",
    "silu",
    "sin",
    "softmax",
    "sort",
    "sqrt",
    "sub",
    "sum",
    "tanh",
    "topk",
    "transpose",
    "where",
]

globals().update({name: _as_one_call(globals()[name]) for name in __all__})
