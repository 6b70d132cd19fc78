"""Transposed and three-dimensional convolution, and all gradients, as 2-D convolutions and products."""

from collections.abc import Sequence
from itertools import product
from math import gcd, prod
from typing import Any, NamedTuple

import torch
import torch.nn.functional as functional
from torch import Tensor

from ..schemas import layouts
from .building import along, composes, each_axis

aten = torch.ops.aten


class Axis(NamedTuple):
    stride: int
    padding: int
    dilation: int


class Phase(NamedTuple):
    """The results of a transposed convolution that lie a stride apart are an ordinary convolution."""

    results: slice
    taps: slice
    """Of the flipped filters."""
    axis: Axis
    kept: slice
    """Of that convolution's results."""


@composes("convolution")
def convolution(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    stride, padding, dilation, transposed, _, groups = settings
    if not (x.numel() and w.numel()):
        return NotImplemented
    shape = layouts(aten.convolution.default, (x, w, bias, *settings), {}).shape
    axes = _axes(w, stride, padding, dilation)
    sums = _transposed(x, w, axes, groups, shape[2:]) if transposed else _forward(x, w, axes, groups)
    return sums if bias is None else sums + along(1 - x.dim(), bias)


@composes("convolution_backward")
def gradients(gradient: Tensor, x: Tensor, w: Tensor, _: Any, *settings: Any) -> Any:
    stride, padding, dilation, transposed, _, groups, wanted = settings
    if not (x.numel() and w.numel()):
        return NotImplemented
    axes, of_x, of_w = _axes(w, stride, padding, dilation), None, None
    if wanted[0] and transposed:
        of_x = _forward(gradient, w, axes, groups)[tuple(map(slice, x.shape))].contiguous()
    elif wanted[0]:
        of_x = _transposed(gradient, w, axes, groups, x.shape[2:])
    if wanted[1]:
        image, result = (gradient, x) if transposed else (x, gradient)
        of_w = _of_filters(image, result, axes, groups, w.shape)
    return of_x, of_w, gradient.flatten(2).sum(2).sum(0) if wanted[2] else None


def _axes(w: Tensor, *settings: Sequence[int]) -> list[Axis]:
    return list(map(Axis, *(each_axis(setting, w.dim() - 2) for setting in settings)))


def _forward(x: Tensor, w: Tensor, axes: Sequence[Axis], groups: int) -> Tensor:
    """In three dimensions, each slice of the filters is a 2-D convolution of a batch of slices of x."""
    if len(axes) < 3:
        return aten.convolution(x, w, None, *zip(*axes, strict=True), False, [0] * len(axes), groups)
    depth, *others = axes
    slices = _windows(x.movedim(2, 0), 0, w.shape[2], depth)
    sums, *rest = (
        _forward(slices[..., tap].flatten(0, 1), w[:, :, tap], others, groups) for tap in range(w.shape[2])
    )
    return sum(rest, sums).unflatten(0, slices.shape[:2]).movedim(0, 2)


def _windows(x: Tensor, dim: int, taps: int, axis: Axis) -> Tensor:
    """x with the places of a window along `dim`, and its taps as a new last axis."""
    if axis.padding:
        x = functional.pad(x, [0, 0] * (x.dim() - 1 - dim) + [axis.padding] * 2)
    return x.unfold(dim, (taps - 1) * axis.dilation + 1, axis.stride)[..., :: axis.dilation]


def _transposed(x: Tensor, w: Tensor, axes: Sequence[Axis], groups: int, sizes: Sequence[int]) -> Tensor:
    """By phases, so that the tensor unit multiplies no zeros between the pixels."""
    w = w.unflatten(0, (groups, -1)).movedim(1, -1).flatten(0, 1).contiguous()
    w = w.flip(list(range(1, 1 + len(axes)))).movedim(-1, 1)
    out = x.new_zeros(len(x), *sizes, len(w)).movedim(-1, 1)
    for phases in product(*map(_phases, axes, x.shape[2:], w.shape[2:], sizes)):
        results, taps, own, kept = zip(*phases, strict=True)
        sums = _forward(x, w[..., *taps], own, groups)[..., *kept]
        if sums.shape == out.shape:
            return sums.contiguous()
        out[..., *results] = sums
    return out


def _phases(axis: Axis, length: int, taps: int, size: int) -> list[Phase]:
    """Those that any tap reaches."""
    (stride, padding, dilation), found = axis, []
    common = gcd(stride, dilation)
    for first in range(min(taps, stride // common)):
        # With this tap, result `start + i * stride` takes input `i + shift`.
        reach = (taps - 1 - first) * dilation - padding
        shift, start = -(reach // stride), reach % stride
        count, own = len(range(start, size, stride)), range(first, taps, stride // common)
        border = max(0, -shift, shift + count + (len(own) - 1) * dilation // common - length)
        results, kept = slice(start, None, stride), slice(shift + border, shift + border + count)
        if count:
            found.append(
                Phase(results, slice(first, None, own.step), Axis(1, border, dilation // common), kept)
            )
    return found


def _of_filters(x: Tensor, result: Tensor, axes: Sequence[Axis], groups: int, shape: Sequence[int]) -> Tensor:
    """For each group, one product whose K runs over the batch and the pixels."""
    for dim, axis in enumerate(axes, 2):
        x = _windows(x, dim, shape[dim], axis).narrow(dim, 0, result.shape[dim])
    pixels, taps = range(2, 2 + len(axes)), range(2 + len(axes), x.dim())
    patches = x.permute(1, *taps, 0, *pixels).reshape(groups, prod(shape[1:]), -1)
    return (result.transpose(0, 1).reshape(groups, shape[0] // groups, -1) @ patches.mT).view(shape)
