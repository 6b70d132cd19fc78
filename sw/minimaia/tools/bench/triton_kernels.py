"""Triton kernels in the style of its tutorials, as a user would bring them, with their launches."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"
# Triton reads annotations as its own types, so a kernel has them only on its constants.

import torch
import triton
import triton.language as tl


@triton.jit
def _matmul(a, b, c, rows, cols, depth, a_stride, b_stride, side: tl.constexpr, step: tl.constexpr):
    # Eight programs in a row work down the same columns, and so share their blocks of b.
    down, across = tl.cdiv(rows, side), tl.cdiv(cols, side)
    first, place = tl.program_id(0) // (8 * across) * 8, tl.program_id(0) % (8 * across)
    height = min(down - first, 8)
    i = (first + place % height) * side + tl.arange(0, side)
    j = place // height * side + tl.arange(0, side)
    total = tl.zeros((side, side), tl.float32)
    for start in range(0, depth, step):
        k = start + tl.arange(0, step)
        left = tl.load(a + (i % rows)[:, None] * a_stride + k[None, :], k[None, :] < depth, 0.0)
        right = tl.load(b + k[:, None] * b_stride + (j % cols)[None, :], k[:, None] < depth, 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + i[:, None] * cols + j[None, :], total, (i[:, None] < rows) & (j[None, :] < cols))


def matmul(a: torch.Tensor, b: torch.Tensor, side: int = 64, step: int = 64) -> torch.Tensor:
    (rows, depth), cols = a.shape, b.shape[1]
    c = a.new_empty(rows, cols)
    grid = (triton.cdiv(rows, side) * triton.cdiv(cols, side),)
    _matmul[grid](a, b, c, rows, cols, depth, a.stride(0), b.stride(0), side, step)
    return c


@triton.jit
def _softmax(x, y, rows, cols, block: tl.constexpr):
    j = tl.arange(0, block)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        scores = tl.load(x + row * cols + j, j < cols, -float("inf")).to(tl.float32)
        weights = tl.exp(scores - tl.max(scores, 0))
        tl.store(y + row * cols + j, weights / tl.sum(weights, 0), j < cols)


def softmax(x: torch.Tensor, programs: int = 4) -> torch.Tensor:
    y = torch.empty_like(x)
    _softmax[(programs,)](x, y, *x.shape, triton.next_power_of_2(x.shape[1]))
    return y


@triton.jit
def _layer_norm(x, weight, bias, y, means, scales, cols, eps, block: tl.constexpr):
    row = tl.program_id(0)
    sums = tl.zeros((block,), tl.float32)
    for start in range(0, cols, block):
        j = start + tl.arange(0, block)
        sums += tl.load(x + row * cols + j, j < cols, 0.0).to(tl.float32)
    mean = tl.sum(sums, 0) / cols
    squares = tl.zeros((block,), tl.float32)
    for start in range(0, cols, block):
        j = start + tl.arange(0, block)
        centred = tl.where(j < cols, tl.load(x + row * cols + j, j < cols, 0.0).to(tl.float32) - mean, 0.0)
        squares += centred * centred
    scale = 1 / tl.sqrt(tl.sum(squares, 0) / cols + eps)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    for start in range(0, cols, block):
        j = start + tl.arange(0, block)
        normal = (tl.load(x + row * cols + j, j < cols, 0.0).to(tl.float32) - mean) * scale
        result = normal * tl.load(weight + j, j < cols) + tl.load(bias + j, j < cols)
        tl.store(y + row * cols + j, result, j < cols)


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, block: int = 0) -> torch.Tensor:
    (rows, cols), y = x.shape, torch.empty_like(x)
    means, scales = (x.new_empty(rows, dtype=torch.float32) for _ in range(2))
    _layer_norm[(rows,)](x, weight, bias, y, means, scales, cols, 1e-5, block or triton.next_power_of_2(cols))
    return y


@triton.jit
def _attention(
    q, k, v, out, logs, length, scale,
    dim: tl.constexpr, queries: tl.constexpr, keys: tl.constexpr, causal: tl.constexpr,
):  # fmt: skip
    head, d = tl.program_id(1) * length, tl.arange(0, dim)[None, :]
    i = tl.program_id(0) * queries + tl.arange(0, queries)
    asked = tl.load(q + (head + i)[:, None] * dim + d, i[:, None] < length, 0.0)
    top = tl.full((queries,), -float("inf"), tl.float32)
    total, sums = tl.zeros((queries,), tl.float32), tl.zeros((queries, dim), tl.float32)
    scale *= 1.44269504
    for start in range(0, min(length, (tl.program_id(0) + 1) * queries) if causal else length, keys):
        j = start + tl.arange(0, keys)
        scores = tl.dot(asked, tl.load(k + (head + j)[:, None] * dim + d, j[:, None] < length, 0.0).T)
        seen = j[None, :] <= i[:, None] if causal else j[None, :] < length
        scores = tl.where(seen, scores, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1) * scale)
        weights, shrink = tl.exp2(scores * scale - higher[:, None]), tl.exp2(top - higher)
        values = tl.load(v + (head + j)[:, None] * dim + d, j[:, None] < length, 0.0)
        sums = tl.dot(weights.to(values.dtype), values, sums * shrink[:, None])
        top, total = higher, total * shrink + tl.sum(weights, 1)
    tl.store(logs + head + i, top + tl.log2(total), i < length)
    tl.store(out + (head + i)[:, None] * dim + d, sums / total[:, None], i[:, None] < length)


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = False,
    queries: int = 128,
    keys: int = 64,
) -> torch.Tensor:
    batch, heads, length, dim = q.shape
    out, logs = torch.empty_like(q), q.new_empty(batch, heads, length, dtype=torch.float32)
    grid = triton.cdiv(length, queries), batch * heads
    _attention[grid](q, k, v, out, logs, length, dim**-0.5, dim, queries, keys, causal)
    return out
