"""Scaled dot-product attention."""

from minimaia_hw.spec.errors import ShapeError

from ..base.roofline import attention_macs
from ..kernels.attention.flash import MAX_DIM, attend
from ..runtime import Tensor, decoded, empty, rounded, run_kernel
from .checks import check_broadcast, check_floats, check_tensors, float_format
from .layout import finished, unblocked, zeros


def attention(
    q: Tensor, k: Tensor, v: Tensor, *, causal: bool = False, mask: Tensor | None = None, format: str = "f32"
) -> Tensor:
    """softmax(q times the transpose of k / sqrt(dim) + mask) times v, on [batch, heads, length, dim].

    `k` and `v` may have fewer heads than `q`, each shared by a group of neighbours. With `causal`, query i
    sees keys 0 to i. A floating mask is added to the scores, and an "i32" one keeps those where it is not 0.
    A query that sees no key gives 0.
    """
    check_tensors("attention", [q, k, v] if mask is None else [q, k, v, mask])
    check_floats("attention", q, k, v)
    stored = float_format("attention", format)
    _check_shapes(q, k, v)
    scores = (*q.shape[:3], k.shape[2])
    check_broadcast("attention", "mask", mask, scores)

    shape = (*q.shape[:3], v.shape[3])
    if k.shape[2] == 0:
        return finished("attention", zeros("attention", q, shape, unblocked(stored)), stored)
    result = empty(q.runtime, shape, stored)
    operands = q, k, rounded("attention", v), None if mask is None else decoded("attention", mask)
    macs = attention_macs(q.shape, v.shape, causal=bool(causal))
    run_kernel("attention", attend, result, *operands, bool(causal), q.shape[3] ** -0.5, macs=macs)
    return result


def _check_shapes(q: Tensor, k: Tensor, v: Tensor) -> None:
    four_axes = all(len(x.shape) == 4 for x in (q, k, v))
    if not four_axes or k.shape[:3] != v.shape[:3] or (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3]):
        raise ShapeError(
            "attention takes q[batch, heads, queries, dim], k[batch, key heads, keys, dim] and "
            f"v[batch, key heads, keys, value dim], not {q.shape}, {k.shape} and {v.shape}"
        )
    if k.shape[1] == 0 or q.shape[1] % k.shape[1]:
        raise ShapeError(f"attention cannot share {k.shape[1]} key heads evenly among {q.shape[1]} heads")
    if not 1 <= q.shape[3] <= MAX_DIM or v.shape[3] > MAX_DIM:
        raise ShapeError(
            f"attention takes heads of 1 to {MAX_DIM} dimensions, not {q.shape[3]} and {v.shape[3]}"
        )
