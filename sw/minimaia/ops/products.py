"""Matrix products."""

from collections.abc import Callable
from math import prod

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import BF16, F32, Format

from .. import vector
from ..base.view import Shape, View
from ..encoding.functions import kernel_for
from ..kernels.product.gemm import gemm
from ..kernels.product.mlp import choose_panel, two_layers
from ..kernels.product.parts import Parts, check_precision, parts_for, split
from ..runtime import Tensor, copied, empty, run_kernel, temporary
from ..vector import Expr, Kernel
from .checks import broadcast_shapes, check_broadcast, check_floats, check_tensors, float_format
from .layout import as_matrix, finished, swapped, unblocked
from .verified import VerifiedProduct

ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "relu": vector.relu,
    "gelu": vector.gelu,
    "gelu_tanh": vector.gelu_tanh,
    "silu": vector.silu,
}


def linear(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    format: str = "f32",
    verify: bool = False,
    precision: str = "default",
) -> Tensor:
    """activation(x[..., K] times the transpose of w[N, K], plus bias). The bias broadcasts to the result.

    With `verify`, the device checks the result and recomputes the blocks that fail, and the call waits.
    With `precision="high"`, `f32` and `f16` factors keep about 16 bits, for up to three times the products.
    """
    check_tensors("linear", [x, w] if bias is None else [x, w, bias])
    _check_factors("linear", x, w)
    stored = float_format("linear", format)
    if len(w.shape) != 2 or x.shape[-1] != w.shape[1]:
        raise ShapeError(f"linear takes x[..., K] and w[N, K], not {x.shape} and {w.shape}")
    _check_activation(activation)
    check_broadcast("linear", "bias", bias, (*x.shape[:-1], w.shape[0]))
    check_precision(precision)
    result = empty(x.runtime, (*x.shape[:-1], w.shape[0]), stored)
    x, w, macs = _factors("linear", precision, result, x, w)
    if verify and result.view.size:
        finish = epilogue(None if bias is None else bias.view, activation, stored)
        for own in result.runtime.on_each_chip(result, x, w, bias):
            VerifiedProduct(own[0], own[1], own[2], own[3], finish).compute(macs)
        return result
    return _layer("linear", result, x, w, bias, activation, macs)


def mlp(
    x: Tensor,
    w1: Tensor,
    w2: Tensor,
    *,
    activation: str | None = "gelu",
    exchange: str = "bf16",
    format: str = "f32",
) -> Tensor:
    """linear(linear(x, w1, activation=activation, format=exchange), w2), bit for bit."""
    check_tensors("mlp", [x, w1, w2])
    _check_factors("mlp", x, w1, w2)
    between, stored = float_format("mlp's first layer", exchange), float_format("mlp", format)
    if not len(w1.shape) == len(w2.shape) == 2 or (x.shape[-1], w1.shape[0]) != (w1.shape[1], w2.shape[1]):
        raise ShapeError(
            f"mlp takes x[..., K], w1[H, K] and w2[N, H], not {x.shape}, {w1.shape} and {w2.shape}"
        )
    _check_activation(activation)

    # The second layer would round f32 to BF16.
    runtime, between, count = x.runtime, BF16 if between is F32 else between, prod(x.shape[:-1])
    result = empty(runtime, (*x.shape[:-1], w2.shape[0]), stored)
    if runtime.chips == 1 and (panel := choose_panel(runtime.machine(), count, x.view, w1.view, between)):
        first = w1, kernel_for(_activation(activation), [F32]), ()
        second = w2, epilogue(None, None, stored), ()
        run_kernel(
            "mlp", two_layers, as_matrix("mlp", result, -1), as_matrix("mlp", x, -1), first, second, panel
        )
        return result
    hidden = _layer("mlp", temporary(runtime, (*x.shape[:-1], w1.shape[0]), between), x, w1, None, activation)
    return _layer("mlp", result, hidden, w2, None, None)


def matmul(a: Tensor, b: Tensor, *, format: str = "f32", precision: str = "default") -> Tensor:
    """numpy's `a @ b`: leading axes broadcast, and a vector stands for one row or one column.

    `precision` is as for `linear`.
    """
    check_tensors("matmul", [a, b])
    _check_factors("matmul", a, b)
    stored = float_format("matmul", format)
    shape = product_shape(a.shape, b.shape)
    check_precision(precision)
    if stored.is_mx and not shape:
        raise ShapeError(f"matmul leaves no axis for the blocks of {stored.name} to run along")

    # By a vector, the result's last axis runs down the product's one column.
    written = unblocked(stored) if len(b.shape) == 1 else stored
    result = empty(a.runtime, shape, written)
    out, w = (result[..., None], b) if len(b.shape) == 1 else (result, swapped("matmul", b))
    if len(a.shape) == 1:
        out = out[..., None, :]
    a, w, macs = _factors("matmul", precision, result, a, w)
    run_kernel("matmul", gemm, out, _matrix(a), _matrix(w), epilogue(None, None, written), macs=macs)
    return finished("matmul", result, stored)


def product_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b or a[-1] != b[-2:][0]:
        raise ShapeError(f"matmul takes a[..., M, K] and b[..., K, N], not {a} and {b}")
    return broadcast_shapes("matmul's batch", a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _factors(
    name: str, precision: str, result: Tensor, x: Tensor, w: Tensor
) -> tuple[Tensor, Tensor, int | None]:
    """What to multiply for this precision, and the useful MACs if that takes more."""
    parts = parts_for(precision, x.view.format, w.view.format)
    if parts is None or not (macs := result.view.size * x.shape[-1]):
        return x, w, None
    return _split(name, x, parts[0]), _split(name, w, parts[1]), macs


def _split(name: str, x: Tensor, parts: Parts) -> Tensor:
    result = empty(x.runtime, (*x.shape[:-1], len(parts) * x.shape[-1]), BF16)
    run_kernel(name, split, result, x, parts)
    return result


def _layer(
    name: str,
    result: Tensor,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    activation: str | None,
    macs: int | None = None,
) -> Tensor:
    stored = result.view.format
    if bias is not None and bias.view.format.block > stored.block:
        # The product's blocks respect only the result's MX blocks, and could cut those of the bias.
        bias = copied(name, bias, F32)
    finish = epilogue(None if bias is None else bias.view, activation, stored)
    run_kernel(
        name, gemm, _matrix(result), _matrix(x), w, finish, *([] if bias is None else [bias]), macs=macs
    )
    return result


def _check_factors(name: str, *factors: Tensor) -> None:
    if not all(factor.shape for factor in factors):
        raise ShapeError(f"the factors of {name} need at least one axis")
    check_floats(name, *factors)


def _check_activation(activation: str | None) -> None:
    if activation not in (None, *ACTIVATIONS):
        raise ShapeError(
            f"the activation must be None or one of {', '.join(ACTIVATIONS)}, not {activation!r}"
        )


def _activation(name: str | None) -> Callable[[Expr], Expr]:
    return vector.to_float if name is None else ACTIVATIONS[name]


def _matrix(x: Tensor) -> Tensor:
    return x if len(x.shape) > 1 else x[None]


def epilogue(bias: View | None, activation: str | None, stored: Format) -> Kernel | None:
    """What the vector unit does to the sums of a product, if DMA cannot store them as they are."""
    if bias is None and activation is None and stored is not BF16:
        return None
    finish = _activation(activation)
    if bias is None:
        return kernel_for(finish, [F32])
    return kernel_for(lambda sums, addend: finish(sums + addend), [F32, bias.format])
