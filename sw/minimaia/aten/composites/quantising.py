"""Fake quantisation. The second result says where the gradient passes."""

import torch
from torch import Tensor

from .building import along, composes


def _quantised(x: Tensor, scale: Tensor, zero: Tensor | int, low: int, high: int) -> tuple[Tensor, Tensor]:
    codes = (x * scale.reciprocal()).round() + zero
    kept = codes.fmax(codes.new_full((), low)).clamp(max=high)
    return (kept - zero) * scale, kept == codes


@composes("fake_quantize_per_tensor_affine_cachemask")
def by_numbers(x: Tensor, scale: float, zero: int, low: int, high: int) -> tuple[Tensor, Tensor]:
    if not low <= zero <= high:
        raise RuntimeError(f"the zero point must lie from {low} to {high}, not at {zero}")
    return _quantised(x, x.new_full((), scale), zero, low, high)


@composes("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def by_tensors(
    x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, *bounds: int
) -> tuple[Tensor, Tensor]:
    if not enabled:
        return x, torch.ones_like(x, dtype=torch.bool)
    return _quantised(x, scale.reshape(()), zero.reshape(()), *bounds)


@composes("fake_quantize_per_channel_affine_cachemask")
def by_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, *bounds: int) -> tuple[Tensor, Tensor]:
    if zero.is_floating_point():
        return NotImplemented  # type: ignore[no-any-return]
    if ((zero < bounds[0]) | (zero > bounds[1])).any():
        raise RuntimeError(f"the zero points must lie from {bounds[0]} to {bounds[1]}")
    return _quantised(x, along(axis - x.dim(), scale), along(axis - x.dim(), zero), *bounds)
