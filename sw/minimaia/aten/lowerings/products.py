"""Matrix products. Fusion moves a bias, and what follows it, into the product."""

import torch

from minimaia_hw.spec.formats import BF16, Format

from ... import vector as v
from ...graph.splitting import Split
from ...graph.steps import Product
from ...kernels.product.parts import Parts, parts_for
from ..session import current
from ..values import Value
from .building import elementwise, fill, lowers


def weight_format(w: Value, default: Format | None = BF16) -> Format | None:
    """The tensor unit would round a parameter to BF16 in every product, so by default that is done once."""
    session = current()
    return session.formats.of(session.layer) or default if w.buffer.is_parameter else None


def parts_of_factors(x: Value, w: Value) -> tuple[Parts, Parts] | None:
    """As the precision in force asks."""
    return parts_for(current().precision, x.buffer.format, weight_format(w, None) or w.buffer.format)


def in_parts(x: Value, parts: Parts, weights: Format | None = None, row_axes: int = 1) -> Value:
    """The parts of each row side by side. A row that is only repeated is split once."""
    shape = (*x.shape[:-1], len(parts) * x.shape[-1])
    for axis in range(x.rank - row_axes):
        x = x if x.strides[axis] else x.narrow(axis, 0, min(1, x.shape[axis]))
    out = Value.new((*x.shape[:-1], shape[-1]), torch.bfloat16)
    current().queue(Split(out, [x], parts, weights, row_axes))
    return out.expand(shape)


@lowers("mm bmm")
def matmul(out: Value, a: Value, b: Value) -> Value:
    if a.dtype != b.dtype:
        raise RuntimeError(f"the factors of a product must have one dtype, not {a.dtype} and {b.dtype}")
    if a.shape[-1] == 0:
        return fill(out, 0)
    w = b.swap()
    if w.rank == 3 and w.strides[0] == 0:
        w = w.select(0, 0)
    if parts := parts_of_factors(a, w):
        factors = [in_parts(a, parts[0]), in_parts(w, parts[1], weight_format(w, None))]
        current().queue(Product(out, [*factors], macs=out.size * a.shape[-1]))
    else:
        current().queue(Product(out, [a, w], weight_format(w)))
    return out


@lowers("addmm baddbmm")
def addmm(out: Value, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> None:
    sums = matmul(Value.new(out.shape), a, b)
    if beta == 0:
        elementwise(out, lambda sums: sums * alpha, sums)
    else:
        elementwise(out, lambda sums, bias: v.fma(sums, alpha, bias * beta), sums, bias)


@lowers("mv")
def mv(out: Value, a: Value, b: Value) -> None:
    matmul(out.unsqueeze(0), b.unsqueeze(0), a.swap())


@lowers("addmv")
def addmv(out: Value, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> None:
    addmm(out.unsqueeze(0), bias, b.unsqueeze(0), a.swap(), beta, alpha)


@lowers("dot")
def dot(out: Value, a: Value, b: Value) -> None:
    mv(out.unsqueeze(0), a.unsqueeze(0), b)
