"""The fused operators that PyTorch's own layers pick for inference, and the nested tensors that they make."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as functional
from torch import Tensor

from .building import composes
from .recurrent import lstm

aten = torch.ops.aten
_KEY_PADDING = 1
"""A `mask_type`. The others broadcast as they are."""


@composes("_native_multi_head_attention", nested=True, widens=False)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    width: int,
    heads: int,
    w: Tensor,
    bias: Tensor,
    out_w: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Any element of the mask but zero hides its key, as on the CPU."""
    kept = _kept(q) if q.is_nested else None
    if kept is not None:
        mask, mask_type = ~_kept(k), _KEY_PADDING
        q, k, v = (padded(x, 0) for x in (q, k, v))
    if mask is not None:
        mask = ~(mask[:, None, None] if mask_type == _KEY_PADDING and mask.dim() == 2 else mask).bool()
    q, k, v = (
        functional.linear(*operands).unflatten(2, (heads, -1)).transpose(1, 2)
        for operands in zip((q, k, v), w.chunk(3), bias.chunk(3), strict=True)
    )
    weights = None
    if need_weights:
        scores = q @ k.mT * (width // heads) ** -0.5
        weights = (scores if mask is None else torch.where(mask, scores, -math.inf)).softmax(-1)
        weights = weights if kept is None else torch.where(kept[:, None, :, None], weights, 0)
        mixed, weights = weights @ v, weights.mean(1) if average else weights
    else:
        mixed = functional.scaled_dot_product_attention(q, k, v, mask)
    out = functional.linear(mixed.transpose(1, 2).flatten(2), out_w, out_bias)
    return out if kept is None else nested(out, kept), weights


@composes("_transformer_encoder_layer_fwd", nested=True, widens=False)
def encoder_layer(x: Tensor, width: int, heads: int, *arguments: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps) = arguments[:4], arguments[4:7]
    norms, layers, (mask, mask_type) = arguments[7:11], arguments[11:15], (*arguments[15:], None, None)[:2]
    kept = _kept(x) if x.is_nested else None
    if kept is not None:
        x, mask, mask_type = padded(x, 0), ~kept, _KEY_PADDING

    def attend(x: Tensor) -> Tensor:
        return attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, *layers[:2])
        return functional.linear(functional.gelu(hidden) if use_gelu else hidden.relu(), *layers[2:])

    for block, (gain, offset) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], gain, offset, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], gain, offset, eps)
    return x if kept is None else nested(x, kept)


@composes("mkldnn_rnn_layer", widens=False)
def lstm_layer(x: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    """One direction of one layer, over x[time, batch, features]. The last result is only for oneDNN."""
    w, state_w, bias, state_bias, state, cell, reverse, _, _, _, _, has_biases, *_ = arguments
    biases, states = (bias, state_bias) if has_biases else (), []
    for of_input in (x @ w.T).unbind()[:: -1 if reverse else 1]:
        state, cell, _ = lstm(of_input, state @ state_w.T, cell, *biases)
        states.append(state)
    return torch.stack(states[:: -1 if reverse else 1]), state, cell, x.new_empty(0, dtype=torch.uint8)


@composes("_nested_tensor_from_mask_left_aligned", widens=False)
def is_left_aligned(x: Tensor, kept: Tensor) -> bool:
    return not (kept[:, 1:] & ~kept[:, :-1]).any()


@composes("_nested_tensor_from_mask", nested=True, widens=False)
def nested(x: Tensor, kept: Tensor, mask_check: bool = True) -> Tensor:
    """The first rows of each x[i], as many as `kept[i]` keeps."""
    if mask_check and not is_left_aligned(x, kept):
        raise RuntimeError("a nested tensor needs a mask whose padding comes last")
    lengths, width = kept.sum(1).tolist(), x.shape[2]
    rows = torch.cat([item[:length] for item, length in zip(x, lengths, strict=True)])
    # PyTorch reads these straight from memory, so no operator may make them.
    sizes, strides, starts = (
        torch.tensor(numbers, device="cpu")
        for numbers in (
            [[length, width] for length in lengths],
            [[width, 1]] * len(x),
            [sum(lengths[:item]) * width for item in range(len(x))],
        )
    )
    return aten._nested_view_from_buffer(rows.flatten(), sizes, strides, starts)


@composes("to_padded_tensor", nested=True, widens=False)
def padded(x: Tensor, padding: float, shape: Sequence[int] | None = None) -> Tensor:
    items = x.unbind()
    least = [len(items), *map(max, zip(*(item.shape for item in items), strict=True))]
    if shape and any(size < own for size, own in zip(shape, least, strict=True)):
        raise RuntimeError(f"a nested tensor of up to {least} cannot be padded to {list(shape)}")
    out = torch.full(shape or least, padding, dtype=x.dtype, device=x.device)
    for number, item in enumerate(items):
        out[number, *map(slice, item.shape)] = item
    return out


def _kept(x: Tensor) -> Tensor:
    """Which rows of the padded form of a nested tensor are its own."""
    lengths = [len(item) for item in x.unbind()]
    return torch.arange(max(lengths), device=x.device) < torch.tensor(lengths, device=x.device)[:, None]
