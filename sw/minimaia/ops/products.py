"""Matrix products."""

from collections.abc import Callable

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import BF16, F32, I32, Format

from .. import vector
from ..kernels.gemm import gemm
from ..lowering.vector import kernel_for
from ..tensor import Tensor, empty
from ..vector import Expr, Kernel
from ..view import Shape, View
from .checks import broadcast_shapes, check_tensors, float_format, scheduled
from .movement import swapped

ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "relu": vector.relu,
    "gelu": vector.gelu,
    "gelu_tanh": vector.gelu_tanh,
    "silu": vector.silu,
}


def linear(
    x: Tensor, w: Tensor, bias: Tensor | None = None, *, activation: str | None = None, format: str = "f32"
) -> Tensor:
    """activation(x[..., K] times the transpose of w[N, K], plus bias). The bias broadcasts to the result."""
    inputs = [x, w] if bias is None else [x, w, bias]
    check_tensors("linear", inputs)
    _check_factors("linear", x, w)
    stored = float_format("linear", format)
    if len(w.shape) != 2 or x.shape[-1] != w.shape[1]:
        raise ShapeError(f"linear takes x[..., K] and w[N, K], not {x.shape} and {w.shape}")
    if activation not in (None, *ACTIVATIONS):
        raise ShapeError(
            f"the activation must be None or one of {', '.join(ACTIVATIONS)}, not {activation!r}"
        )
    shape = (*x.shape[:-1], w.shape[0])
    if bias is not None and broadcast_shapes("linear", bias.shape, shape) != shape:
        raise ShapeError(f"a bias of shape {bias.shape} does not broadcast to the result's {shape}")

    result = empty(x.runtime, shape, stored)
    addend = None if bias is None else bias.view
    epilogue = _epilogue(addend, activation, stored)
    with scheduled("linear", result, inputs) as tile:
        gemm(tile, _matrix(result.view), _matrix(x.view), w.view, addend, epilogue)
    return result


def matmul(a: Tensor, b: Tensor, *, format: str = "f32") -> Tensor:
    """numpy's `a @ b`: leading axes broadcast, and a vector stands for one row or one column."""
    check_tensors("matmul", [a, b])
    _check_factors("matmul", a, b)
    stored = float_format("matmul", format)
    shape = product_shape(a.shape, b.shape)
    if len(b.shape) == 1 and stored.is_mx:
        raise ShapeError(f"matmul by a vector cannot give {stored.name}: cast the result afterwards")

    result = empty(a.runtime, shape, stored)
    out, w = result.view, b
    if len(b.shape) == 1:
        out = _with_axis(out, len(shape))
    else:
        w = swapped("matmul", b)
    if len(a.shape) == 1:
        out = _with_axis(out, len(out.shape) - 1)
    with scheduled("matmul", result, [a, w]) as tile:
        gemm(tile, out, _matrix(a.view), _matrix(w.view), None, _epilogue(None, None, stored))
    return result


def product_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b or a[-1] != b[-2:][0]:
        raise ShapeError(f"matmul takes a[..., M, K] and b[..., K, N], not {a} and {b}")
    return broadcast_shapes("matmul's batch", a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _check_factors(name: str, *factors: Tensor) -> None:
    for factor in factors:
        if not factor.shape:
            raise ShapeError(f"the factors of {name} need at least one axis")
        if factor.view.format is I32:
            raise ShapeError(f"{name} does not multiply i32: cast to a floating format first")


def _with_axis(view: View, at: int) -> View:
    shape, strides = view.shape, view.strides
    return view._replace(shape=(*shape[:at], 1, *shape[at:]), strides=(*strides[:at], 0, *strides[at:]))


def _matrix(view: View) -> View:
    return view if len(view.shape) > 1 else _with_axis(view, 0)


def _epilogue(bias: View | None, activation: str | None, stored: Format) -> Kernel | None:
    if bias is None and activation is None and stored is not BF16:
        return None
    finish = vector.to_float if activation is None else ACTIVATIONS[activation]
    if bias is None:
        return kernel_for(finish, [F32])
    return kernel_for(lambda sums, addend: finish(sums + addend), [F32, bias.format])
