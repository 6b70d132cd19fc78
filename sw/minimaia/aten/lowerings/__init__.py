"""The one table of lowerings, which graph mode and eager mode share."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._ops import OpOverload

from ..composites import COMPOSITES
from . import (  # noqa: F401
    attention,
    indexing,
    movement,
    norms,
    ordering,
    pointwise,
    products,
    reductions,
    remainders,
    scattering,
    windows,
)
from .building import LOWERINGS

__all__ = ["LOWERINGS", "WHOLE", "decompositions"]

aten = torch.ops.aten
WHOLE = {
    aten.layer_norm.default,
    aten.max_pool2d.default,
    aten.rms_norm.default,
    aten.scaled_dot_product_attention.default,
}
"""PyTorch would take these apart. It still does where autograd needs the parts."""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own and the composites, for operators that have no lowering."""
    more = [
        aten.native_batch_norm,
        aten._native_batch_norm_legit,
        aten._native_batch_norm_legit_functional,
        aten.native_batch_norm_backward,
        aten.native_layer_norm_backward,
        aten.gelu_backward,
        aten.elu,
        aten.hardtanh,
        aten.leaky_relu,
        aten.nll_loss_forward,
        aten.any,
        aten.dist,
        aten._addmm_activation,
    ]
    table: dict[OpOverload, Any] = {**core_aten_decompositions(), **get_decompositions(more), **COMPOSITES}
    table[aten._scaled_dot_product_flash_attention_for_cpu_backward.default] = attention.backward
    margin_loss = aten.multilabel_margin_loss_forward.default
    # Tracing under autograd takes this operator apart before it looks in any table.
    margin_loss.py_kernels[torch._C.DispatchKey.Autograd] = table[margin_loss]
    margin_loss._dispatch_cache.clear()
    return table
