"""Adaptive and three-dimensional pools, and the gradients of all pools, one axis at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
import torch.nn.functional as functional
from torch import Tensor

from ..schemas import layouts, overload
from .building import along, composes, each_axis, spread, taps_of


class Spans(NamedTuple):
    """The windows along one axis."""

    positions: Tensor
    """[places, taps]. A tap that lies outside its window or the image has the image's length."""
    counts: Tensor
    """[places]: what an average divides by."""


def _adaptive(x: Tensor, sizes: Sequence[int]) -> list[Spans]:
    found = []
    for length, size in zip(x.shape[-len(sizes) :], sizes, strict=True):
        places = torch.arange(size, device=x.device)
        starts, ends = places * length // size, -(-(places + 1) * length // size)
        positions = starts[:, None] + torch.arange(max((ends - starts).tolist(), default=1), device=x.device)
        found.append(Spans(torch.where(positions < ends[:, None], positions, length), ends - starts))
    return found


def _sliding(
    x: Tensor,
    sizes: Sequence[int],
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    counts_padding: bool,
) -> list[Spans]:
    found, settings = (
        [],
        (each_axis(own, len(sizes)) for own in (kernel, stride or kernel, padding, dilation)),
    )
    for length, size, taps, step, border, gap in zip(x.shape[-len(sizes) :], sizes, *settings, strict=True):
        starts = torch.arange(size, device=x.device) * step - border
        positions = starts[:, None] + torch.arange(taps, device=x.device) * gap
        inside = (positions >= 0) & (positions < length)
        counted = positions < length + border if counts_padding else inside
        found.append(Spans(torch.where(inside, positions, length), counted.sum(1)))
    return found


def _from_the_last(spans: list[Spans]) -> list[tuple[int, Tensor]]:
    return [(-number, own.positions) for number, own in enumerate(spans[::-1], 1)]


def _divisors(spans: list[Spans]) -> Any:
    return prod(along(axis, spans[axis].counts) for axis in range(-len(spans), 0))


def _average(x: Tensor, spans: list[Spans], divisor: int | None = None) -> Tensor:
    x = functional.pad(x, [0, 1] * len(spans))
    for axis, positions in _from_the_last(spans):
        x = taps_of(x, axis, positions).sum(axis)
    return x / (divisor or _divisors(spans))


def _average_gradient(gradient: Tensor, x: Tensor, spans: list[Spans], divisor: int | None = None) -> Tensor:
    gradient = gradient / (divisor or _divisors(spans))
    for axis, positions in _from_the_last(spans):
        taps = torch.broadcast_tensors(gradient.unsqueeze(axis), along(axis, positions))[0]
        gradient = spread(taps, axis, positions, x.shape[axis] + 1).narrow(axis, 0, x.shape[axis])
    return gradient.contiguous()


def _largest(x: Tensor, spans: list[Spans]) -> tuple[Tensor, Tensor]:
    """The first largest of each window, and its index in the image."""
    image = x.shape[-len(spans) :]
    indices = torch.arange(prod(image), device=x.device).view(image).expand(x.shape)
    for axis, positions in _from_the_last(spans):
        # Repeating a window's first element changes neither result.
        first = positions.amin(1, keepdim=True).clamp(max=x.shape[axis] - 1)
        positions = torch.where(positions < x.shape[axis], positions, first)
        x, chosen = taps_of(x, axis, positions).max(axis)
        indices = taps_of(indices, axis, positions).gather(axis, chosen.unsqueeze(axis)).squeeze(axis)
    return x, indices


@composes("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average(x: Tensor, sizes: Sequence[int]) -> Tensor:
    return _average(x, _adaptive(x, sizes))


@composes("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_largest(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    return _largest(x, _adaptive(x, sizes))


def _averaging_spans(
    x: Tensor,
    sizes: Sequence[int],
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> tuple[list[Spans], int | None]:
    return _sliding(x, sizes, kernel, stride, padding, 1, count_include_pad), divisor


@composes("avg_pool3d")
def average_in_3d(x: Tensor, *settings: Any) -> Tensor:
    sizes = layouts(overload("avg_pool3d"), (x, *settings), {}).shape[-3:]
    return _average(x, *_averaging_spans(x, sizes, *settings))


@composes("max_pool3d_with_indices")
def largest_in_3d(
    x: Tensor, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> tuple[Tensor, Tensor]:
    settings = kernel, stride, padding, dilation
    sizes = layouts(overload("max_pool3d_with_indices"), (x, *settings, ceil_mode), {})[0].shape[-3:]
    return _largest(x, _sliding(x, sizes, *settings, False))


def _of_adaptive_average(axes: int, gradient: Tensor, x: Tensor) -> Tensor:
    return _average_gradient(gradient, x, _adaptive(x, gradient.shape[-axes:]))


def _of_average(axes: int, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    return _average_gradient(gradient, x, *_averaging_spans(x, gradient.shape[-axes:], *settings))


def _of_largest(axes: int, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    indices, zeros = settings[-1].flatten(-axes), x.new_zeros(x.shape).flatten(-axes)
    return zeros.scatter_add(-1, indices, gradient.flatten(-axes)).view(x.shape)


_GRADIENTS: dict[str, Callable[..., Tensor]] = {
    "_adaptive_avg_pool{}d_backward": _of_adaptive_average,
    "avg_pool{}d_backward": _of_average,
    "adaptive_max_pool{}d_backward": _of_largest,
    "max_pool{}d_with_indices_backward": _of_largest,
}
for _name, _function in _GRADIENTS.items():
    for _axes in (2, 3):
        composes(_name.format(_axes))(partial(_function, _axes))
