"""One Llama-style decoder layer on the RTL, with MX weights: RMSNorm, rotary embedding, GQA and SwiGLU.

Between the input and the result, every number is computed on the device.
"""

from typing import Any

import numpy as np

import minimaia as mm
from minimaia import ops
from minimaia import vector as v

TOKENS, WIDTH, HEADS, KEY_HEADS, DIM, HIDDEN = 80, 128, 4, 2, 32, 256
WEIGHTS = "mx9"
SHAPES = {
    "q": (HEADS, DIM, WIDTH),
    "k": (KEY_HEADS, DIM, WIDTH),
    "v": (KEY_HEADS, DIM, WIDTH),
    "o": (WIDTH, HEADS * DIM),
    "gate": (HIDDEN, WIDTH),
    "up": (HIDDEN, WIDTH),
    "down": (WIDTH, HIDDEN),
}
FREQUENCIES = 10_000 ** (-np.arange(DIM // 2) / (DIM // 2))


def rotate(low: v.Expr, high: v.Expr, cos: v.Expr, sin: v.Expr) -> tuple[v.Expr, v.Expr]:
    return low * cos - high * sin, high * cos + low * sin


def layer(x: mm.Tensor, w: dict[str, mm.Tensor], angles: mm.Tensor) -> mm.Tensor:
    def heads(name: str) -> mm.Tensor:
        each = [ops.linear(normed, w[name][head])[None, None] for head in range(w[name].shape[0])]
        return ops.concatenate(each, axis=1)

    def rotary(t: mm.Tensor) -> mm.Tensor:
        halves = ops.apply(rotate, t[..., : DIM // 2], t[..., DIM // 2 :], cos, sin, format="bf16")
        return ops.concatenate(halves, axis=-1, format="bf16")

    cos, sin = ops.cos(angles), ops.sin(angles)
    normed = ops.rms_norm(x, w["attention_norm"], format="bf16")
    mixed = ops.attention(rotary(heads("q")), rotary(heads("k")), heads("v"), causal=True, format="bf16")
    joined = ops.concatenate([mixed[0, head] for head in range(HEADS)], axis=-1, format="bf16")
    x = ops.linear(joined, w["o"], bias=x)

    normed = ops.rms_norm(x, w["ffn_norm"], format="bf16")
    gate, up = ops.linear(normed, w["gate"]), ops.linear(normed, w["up"])
    hidden = ops.apply(lambda g, u: v.silu(g) * u, gate, up, format="bf16")
    return ops.linear(hidden, w["down"], bias=x)


def reference(x: Any, w: dict[str, Any]) -> Any:
    """The same layer in float64."""

    def norm(t: Any, gain: Any) -> Any:
        return t / np.sqrt(np.mean(t * t, axis=-1, keepdims=True) + 1e-6) * gain

    def rotary(t: Any) -> Any:
        turned = (t[..., : DIM // 2] + 1j * t[..., DIM // 2 :]) * np.exp(
            1j * np.outer(range(TOKENS), FREQUENCIES)
        )
        return np.concatenate([turned.real, turned.imag], axis=-1)

    q, k, values = (np.einsum("tc,hdc->htd", norm(x, w["attention_norm"]), w[name]) for name in "qkv")
    k, values = (t.repeat(HEADS // KEY_HEADS, axis=0) for t in (rotary(k), values))
    weights = np.tril(np.exp(rotary(q) @ k.mT / DIM**0.5))
    x = x + np.hstack(list(weights @ values / weights.sum(axis=-1, keepdims=True))) @ w["o"].T
    gate, up = (norm(x, w["ffn_norm"]) @ w[name].T for name in ("gate", "up"))
    return x + (gate / (1 + np.exp(-gate)) * up) @ w["down"].T


rng = np.random.default_rng(0)
x = rng.normal(size=(TOKENS, WIDTH))
matrices = {name: rng.normal(size=shape) / shape[-1] ** 0.5 for name, shape in SHAPES.items()}
gains = {name: rng.uniform(0.5, 1.5, WIDTH) for name in ("attention_norm", "ffn_norm")}

results = {}
for backend in ("model", "rtl"):
    with mm.Device("tile", backend=backend) as dev:
        w = {name: dev.tensor(matrix, WEIGHTS) for name, matrix in matrices.items()}
        w |= {name: dev.tensor(gain) for name, gain in gains.items()}
        angles = ops.mul(dev.tensor(np.arange(TOKENS)[:, None], "i32"), dev.tensor(FREQUENCIES))
        results[backend] = layer(dev.tensor(x), w, angles).numpy()
        stored, used = {name: tensor.numpy().astype(np.float64) for name, tensor in w.items()}, dev.counters()

# Against the weights as stored, and less the input, which the residuals would let hide an error.
exact = reference(x, stored)
error = np.linalg.norm(results["rtl"] - exact) / np.linalg.norm(exact - x)
assert results["rtl"].tobytes() == results["model"].tobytes()
assert error < 0.01
print(f"rtl equals model bit for bit; error to float64 {error:.2%}; {used.cycles:,} cycles")
