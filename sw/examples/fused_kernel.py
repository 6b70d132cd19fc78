"""A custom fused kernel: add a residual, RMS-normalise the sum, and give both."""

import numpy as np

import minimaia as mm
from minimaia import vector as v

WIDTH = 512


def add_and_norm(x: v.Expr, residual: v.Expr, weight: v.Expr) -> tuple[v.Expr, v.Expr]:
    total = x + residual
    return total, total * v.rsqrt(v.dot(total, total) / WIDTH + 1e-6) * weight


rng = np.random.default_rng(0)
x, residual, weight = rng.normal(size=(32, WIDTH)), rng.normal(size=(32, WIDTH)), rng.normal(size=WIDTH)

with mm.Device("tile", backend="rtl") as dev:
    total, normed = mm.ops.apply(add_and_norm, dev.tensor(x), dev.tensor(residual), dev.tensor(weight))
    exact = (x + residual) / np.sqrt(np.mean((x + residual) ** 2, axis=1, keepdims=True) + 1e-6) * weight
    np.testing.assert_allclose(total.numpy(), x + residual, atol=1e-6)
    np.testing.assert_allclose(normed.numpy(), exact, atol=1e-4)
    print(f"correct in {dev.counters().cycles:,} cycles")
