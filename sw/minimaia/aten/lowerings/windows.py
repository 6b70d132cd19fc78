"""Convolution and pooling. Both read the image with its padding, and with channels last."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import torch

from ... import vector as v
from ...vector import Expr
from ..session import UnsupportedError, current
from ..steps import Convolution, Function
from ..values import Value
from .building import constant, elementwise, lowers, reshaped, writing
from .movement import pad
from .products import weight_format

_CHANNELS_LAST = (0, 2, 3, 1)
_AT_ONCE = 5
"""The inputs of one vector program."""


class _Window(NamedTuple):
    """Along one axis of the image."""

    size: int
    stride: int
    padding: int
    dilation: int
    places: int

    @property
    def reach(self) -> int:
        return (self.places - 1) * self.stride + (self.size - 1) * self.dilation + 1


@lowers("convolution")
def convolution(out: Value, x: Value, w: Value, bias: Value | None, *settings: Any) -> None:
    stride, padding, dilation, transposed, _, groups = settings
    if x.dtype != w.dtype:
        raise RuntimeError(f"the input and the weights must have one dtype, not {x.dtype} and {w.dtype}")
    if transposed or x.rank > 4 or not x.size:
        raise UnsupportedError("it is transposed, three-dimensional or empty")
    if x.rank == 3:
        out, x, w = (y.unsqueeze(2) for y in (out, x, w))
        stride, padding, dilation = [1, *stride], [0, *padding], [1, *dilation]
    down, across = _windows(out, w.shape[2:], stride, padding, dilation)
    batch, (filters, channels) = x.shape[0], (w.shape[0] // groups, w.shape[1])
    sums = Value.new(out.shape) if bias else out
    for group in range(groups):
        image = _padded(x.narrow(1, group * channels, channels), down, across, torch.bfloat16, 0)
        item, line, pixel, channel = image.strides
        windows = Value(
            image.buffer,
            (batch, down.places, across.places, down.size, across.size, channels),
            (
                item,
                line * down.stride,
                pixel * across.stride,
                line * down.dilation,
                pixel * across.dilation,
                channel,
            ),
        )
        # A kernel's row is one run of the image, unless it is dilated: then this makes a copy.
        windows = reshaped(windows, (*windows.shape[:4], across.size * channels))
        own = w.narrow(0, group * filters, filters).permute(_CHANNELS_LAST)
        if (format := weight_format(own)) is None:
            own = reshaped(own, (filters, math.prod(own.shape[1:])))
        _convolve(sums.narrow(1, group * filters, filters), [windows, own], format)
    if bias:
        elementwise(out, lambda sums, bias: sums + bias, sums, bias.unsqueeze(1).unsqueeze(1))


def _convolve(out: Value, inputs: list[Value], format: Any) -> None:
    shape = (*out.shape[:2], out.shape[2] * out.shape[3])
    writing(out, shape, lambda to: current().queue(Convolution(to, inputs, format)))


@lowers("max_pool2d")
def max_pool(out: Value, x: Value, *settings: Any, **named: Any) -> None:
    max_pool_with_indices((out, None), x, *settings, **named)


@lowers("max_pool2d_with_indices")
def max_pool_with_indices(
    outs: tuple[Value, Value | None],
    x: Value,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> None:
    if not x.dtype.is_floating_point:
        raise UnsupportedError
    out, x = _batched(outs[0]), _batched(x)
    down, across = _windows(out, kernel_size, stride or kernel_size, padding, dilation)
    parts = list(_offsets(_padded(x, down, across, x.dtype, -math.inf), down, across))
    best = out.permute(_CHANNELS_LAST)
    _combine(best, v.maximum, parts)
    if outs[1] is None:
        return

    def choose(x: Expr, best: Expr, place: Expr, later: Expr) -> Expr:
        # The first of the largest, or the last NaN.
        return v.where((place >= 0) & ((x == best) | ((x != x) & (later < 0))), place, later)

    if math.prod(x.shape[2:]) > 2**24:
        raise UnsupportedError("its image has over 2**24 pixels")
    places = constant(torch.arange(math.prod(x.shape[2:]), device="cpu").view(1, 1, *x.shape[2:]))
    index: Value | float = -1.0
    for part, place in reversed(
        list(
            zip(parts, _offsets(_padded(places, down, across, torch.float32, -1), down, across), strict=True)
        )
    ):
        index = elementwise(Value.new(best.shape), choose, part, best, place, index)
    elementwise(_batched(outs[1]).permute(_CHANNELS_LAST), v.to_int, index)


@lowers("avg_pool2d")
def avg_pool(
    out: Value,
    x: Value,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> None:
    out, x = _batched(out), _batched(x)
    windows = down, across = _windows(out, kernel_size, stride or kernel_size, padding, 1)
    out = out.permute(_CHANNELS_LAST)
    sums = Value.new(out.shape)
    _combine(sums, Expr.__add__, list(_offsets(_padded(x, down, across, x.dtype, 0), down, across)))
    counts = []
    for window, length in zip(windows, x.shape[2:], strict=True):
        border = window.padding if count_include_pad else 0
        starts = torch.arange(window.places, device="cpu") * window.stride - window.padding
        counts.append((starts + window.size).clamp(max=length + border) - starts.clamp(min=-border))
    divisor = divisor_override or constant(torch.outer(*counts)[..., None])
    elementwise(out, Expr.__truediv__, sums, divisor)


def _batched(x: Value) -> Value:
    return x if x.rank == 4 else x.unsqueeze(0)


def _windows(out: Value, *settings: int | Sequence[int]) -> list[_Window]:
    pairs = [(setting,) * 2 if isinstance(setting, int) else (*setting, *setting)[:2] for setting in settings]
    return [_Window._make(own) for own in zip(*pairs, out.shape[2:], strict=True)]


def _padded(x: Value, down: _Window, across: _Window, dtype: torch.dtype, value: float) -> Value:
    """x as [N, H, W, C], just as far as the windows reach."""
    image = Value.new((x.shape[0], down.reach, across.reach, x.shape[1]), dtype)
    widths = [0, 0]
    for window, length in ((across, x.shape[3]), (down, x.shape[2])):
        widths += [window.padding, window.reach - length - window.padding]
    pad(image, x.permute(_CHANNELS_LAST), widths, value)
    return image


def _offsets(image: Value, down: _Window, across: _Window) -> Iterator[Value]:
    """For each offset within the window, its elements in all the window's places."""
    for row, col in product(range(down.size), range(across.size)):
        lines = image.narrow(1, row * down.dilation, down.places, down.stride)
        yield lines.narrow(2, col * across.dilation, across.places, across.stride)


def _combine(out: Value, function: Function, parts: list[Value]) -> Value:
    while len(parts) > _AT_ONCE:
        parts = [_combine(Value.new(out.shape), function, parts[:_AT_ONCE]), *parts[_AT_ONCE:]]
    return elementwise(out, lambda *values: reduce(function, values), *parts)
