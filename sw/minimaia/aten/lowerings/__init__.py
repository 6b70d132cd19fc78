"""The one table of lowerings, which graph mode and eager mode share."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._ops import OpOverload

from . import attention, indexing, movement, norms, pointwise, products, reductions, windows  # noqa: F401

from . import ordering, scattering  # noqa: F401  # isort: skip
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
    """PyTorch's own, for operators that have no lowering."""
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
    ]
    table: dict[OpOverload, Any] = {**core_aten_decompositions(), **get_decompositions(more)}
    table[aten._scaled_dot_product_flash_attention_for_cpu_backward.default] = attention.backward
    table[aten.equal.default] = lambda a, b: a.shape == b.shape and bool((a == b).all())
    table |= ordering.DECOMPOSITIONS
    margin_loss = aten.multilabel_margin_loss_forward.default
    # Tracing under autograd takes this operator apart before it looks in any table.
    table[margin_loss] = margin_loss.py_kernels[torch._C.DispatchKey.Autograd] = _multilabel_margin_loss
    margin_loss._dispatch_cache.clear()
    return table


def _multilabel_margin_loss(x: torch.Tensor, target: torch.Tensor, reduction: int) -> Any:
    """PyTorch's decomposition adds a loss for each place after a row's last label. Its kernel does not."""
    rows, labels = torch.atleast_2d(x, target)
    is_label = (labels < 0).cumsum(-1) == 0
    chosen = rows.gather(-1, torch.where(is_label, labels, 0))
    classes = torch.arange(rows.shape[-1], device=x.device)
    is_target = (torch.where(is_label, labels, -1)[:, :, None] == classes).any(1)
    margins = (1 - chosen[:, :, None] + rows[:, None]).relu()
    counted = is_label[:, :, None] & ~is_target[:, None]
    loss = (torch.where(counted, margins, 0).sum((1, 2)) / rows.shape[-1]).reshape(x.shape[:-1])
    reduced = (torch.clone, torch.mean, torch.sum)[reduction](loss)
    return reduced, is_target.to(x.dtype).reshape(target.shape)
