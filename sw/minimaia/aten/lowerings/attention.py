"""Scaled dot-product attention."""

import math
from typing import Any

import torch

from ...graph.steps import Attention
from ...kernels.attention.flash import MAX_DIM
from ...kernels.product.parts import parts_for
from ..host import contents
from ..session import UnsupportedError, current
from ..values import Value
from .building import fill, lowers

_REFUSAL = "the attention kernel does not take these operands"


@lowers("scaled_dot_product_attention", allocates=True)
def attention(
    q: Value,
    k: Value,
    values: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    out: Value | None = None,
) -> Value:
    """What the kernel does not take, PyTorch takes apart into products and a softmax, or refuses."""
    ranks, mask = (q.rank, k.rank, values.rank), attn_mask
    if min(ranks) < 2 or (rank := max(ranks)) > 4 or not q.dtype == k.dtype == values.dtype or dropout_p:
        raise UnsupportedError(_REFUSAL)
    if parts_for(current().precision, q.buffer.format, k.buffer.format):
        raise UnsupportedError("the attention kernel rounds its factors to BF16")
    q, k, values = (x.expand((1,) * (4 - x.rank) + x.shape) for x in (q, k, values))
    batch = max(x.shape[0] for x in (q, k, values))
    q, k, values = (x.expand((batch, *x.shape[1:])) if x.shape[0] == 1 else x for x in (q, k, values))
    (batch, heads, length, depth), width = q.shape, values.shape[3]
    scale = 1 / math.sqrt(depth or 1) if scale is None else scale
    if not (q.size and k.size and values.size) or max(depth, width) > MAX_DIM or not 0 < scale < math.inf:
        raise UnsupportedError(_REFUSAL)
    shared = heads % k.shape[1] == 0 if enable_gqa else k.shape[1] in (1, heads)
    if not shared or k.shape[:3] != values.shape[:3] or (k.shape[0], k.shape[3]) != (batch, depth):
        raise UnsupportedError(_REFUSAL)

    scores = (batch, heads, length, k.shape[2])
    if mask is not None:
        fits = all(own in (1, size) for own, size in zip(mask.shape[::-1], scores[::-1], strict=False))
        if (
            is_causal
            or not fits
            or mask.rank > rank
            or mask.dtype not in (torch.bool, torch.float32, q.dtype)
        ):
            raise UnsupportedError(_REFUSAL)
        mask, is_causal = _simplified(mask.expand(scores))
    # Laid out as q is, as on the CPU: the usual transpose back to [batch, length, heads] is then free.
    order = (0, 2, 1, 3) if q.strides[2] > q.strides[1] > 0 else (0, 1, 2, 3)
    out = out or Value.new([(batch, heads, length, width)[axis] for axis in order], q.dtype).permute(order)
    current().queue(Attention(out, [q, k, values, *([mask] if mask else [])], bool(is_causal), scale))
    return out.permute(range(4 - rank, 4))


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def traced_attention(
    outs: tuple[Value, Value], q: Value, k: Value, values: Value, *settings: Any, **named: Any
) -> None:
    """What AOTAutograd makes of attention. The second result is only for `backward`, which needs none."""
    named |= dict(zip(("dropout_p", "is_causal"), settings, strict=False))
    attention(q, k, values, **named, enable_gqa=True, out=outs[0])
    fill(outs[1], math.nan)


def backward(*operands: Any, attn_mask: Any = None, scale: float | None = None) -> Any:
    """The gradients of `traced_attention`, from weights that are computed again."""
    gradient, q, k, values, _, _, _, is_causal = operands
    shared, scale = k.shape[1], q.shape[3] ** -0.5 if scale is None else scale
    k, values = (x.repeat_interleave(q.shape[1] // shared, 1) for x in (k, values))
    scores = q @ k.mT * scale
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[2:], dtype=torch.bool).triu(1), -math.inf)
    weights = torch.ops.aten._safe_softmax(scores if attn_mask is None else scores + attn_mask, -1).to(
        q.dtype
    )
    of_weights = gradient @ values.mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * scale
    by_head = of_scores.mT @ q, weights.mT @ gradient
    return of_scores @ k, *(x.unflatten(1, (shared, -1)).sum(2) for x in by_head)


def _simplified(mask: Value) -> tuple[Value | None, bool]:
    """No mask in place of one that the host can see keeps every key, or is the causal one."""
    if mask.dtype is torch.bool and mask.buffer.host is not None:
        current().note("host")
        keep = contents(mask)
        if keep.all():
            return None, False
        if (keep == torch.ones(mask.shape[2:], dtype=torch.bool, device="cpu").tril()).all():
            return None, True
    return mask, False
