"""Interpolation. A resize works along one axis at a time, where each result is a weighted sum of taps."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .building import along, composes, spread, taps_of

Taps = tuple[Tensor, Tensor | None]
"""Positions and any weights, both [places, taps]."""
Rule = Callable[[Tensor, int, float, bool], Taps]
"""Of the places, the input's length, the step from one place to the next, and `align_corners`."""
_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).relu()


def _cubic(distance: Tensor, a: float = -0.75) -> Tensor:
    """Keys's kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0))


def _around(centres: Tensor, reach: int) -> tuple[Tensor, Tensor]:
    """The whole positions up to `reach` on either side of each centre, as floats, and their weights."""
    positions = centres.floor() + torch.arange(1 - reach, reach + 1, device=centres.device)
    return positions, (_triangle, _cubic)[reach - 1]((positions - centres).abs())


def _nearest(offset: float, places: Tensor, length: int, step: float, _: bool) -> Taps:
    return ((places + offset) * step).long().clamp(max=length - 1), None


def _interpolating(reach: int, places: Tensor, length: int, step: float, align_corners: bool) -> Taps:
    if reach == 1 and len(places) == length:  # As on the CPU, whatever the scale factor.
        return places.long(), None
    centres = places * step if align_corners else (places + 0.5) * step - 0.5
    positions, weights = _around(centres.relu() if reach == 1 else centres, reach)
    return positions.long().clamp(0, length - 1), weights


def _antialiased(reach: int, places: Tensor, length: int, step: float, _: bool) -> Taps:
    """The kernel widens with the step, and is normalised over its taps inside the image."""
    if len(places) == length:
        return places.long(), None
    centres, width = (places + 0.5) * step, max(step, 1)
    first = (centres - reach * width + 0.5).relu().floor()
    positions = first + torch.arange(2 * math.ceil(reach * width) + 1, device=places.device)
    distances = (positions - centres + 0.5).abs() / width
    weights = _triangle(distances) if reach == 1 else _cubic(distances, -0.5)
    weights = torch.where(positions < length, weights, 0)
    return positions.long().clamp(max=length - 1), weights / weights.sum(1, keepdim=True)


def _axes(
    rule: Rule, device: torch.device, lengths: Sequence[int], sizes: Sequence[int], settings: Sequence[Any]
) -> Iterator[tuple[int, Taps]]:
    """From the last. The `settings` are `align_corners` if the mode has it, and any scale factors."""
    has_corners = bool(settings) and isinstance(settings[0], bool)
    align_corners, scales = has_corners and settings[0], [*settings[has_corners:], None, None, None]
    for axis in range(-1, -1 - len(sizes), -1):
        length, size, scale = lengths[axis], sizes[axis], scales[len(sizes) + axis]
        step = 1 / scale if scale else length / size
        step = (length - 1) / max(size - 1, 1) * (size > 1) if align_corners else step
        if size != length or step != 1:
            places = torch.arange(size, dtype=torch.float32, device=device)[:, None]
            yield axis, rule(places, length, step, align_corners)


def _resize(rule: Rule, x: Tensor, sizes: Sequence[int], *settings: Any) -> Tensor:
    for axis, (positions, weights) in _axes(rule, x.device, x.shape, sizes, settings):
        taps = taps_of(x, axis, positions)
        x = taps.squeeze(axis) if weights is None else (taps * along(axis, weights)).sum(axis)
    return x


def _gradient(rule: Rule, x: Tensor, sizes: Sequence[int], shape: Sequence[int], *settings: Any) -> Tensor:
    for axis, (positions, weights) in _axes(rule, x.device, shape, sizes, settings):
        taps = x.unsqueeze(axis)
        x = spread(taps if weights is None else taps * along(axis, weights), axis, positions, shape[axis])
    return x


for _names, _rule in (
    ("upsample_nearest1d upsample_nearest2d upsample_nearest3d", partial(_nearest, 0)),
    ("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", partial(_nearest, 0.5)),
    ("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", partial(_interpolating, 1)),
    ("upsample_bicubic2d", partial(_interpolating, 2)),
    ("_upsample_bilinear2d_aa", partial(_antialiased, 1)),
    ("_upsample_bicubic2d_aa", partial(_antialiased, 2)),
):
    composes(_names)(partial(_resize, _rule))
    composes(" ".join(f"{name}_backward" for name in _names.split()))(partial(_gradient, _rule))


@composes("grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    """The taps of a point are every combination of its taps along the axes."""
    points = grid.flatten(1, -2)
    positions = torch.zeros((*points.shape[:2], 1), dtype=torch.int64, device=x.device)
    weights, inside = x.new_ones(positions.shape), positions == 0
    for length, coordinates in zip(x.shape[2:], points.split(1, -1)[::-1], strict=True):
        bounded = partial(_bounded, length=length, padding=padding, align_corners=align_corners)
        centres = (coordinates + 1) * ((length - align_corners) / 2) - (0 if align_corners else 0.5)
        if mode == _NEAREST:
            own, factors = bounded(centres).round(), torch.ones_like(centres)
        elif mode == _BILINEAR:
            own, factors = _around(bounded(centres), 1)
        else:
            own, factors = _around(centres, 2)
            own = bounded(own)
        whole = own.long()
        kept = whole.clamp(0, length - 1)
        positions = (positions[..., None] * length + kept[..., None, :]).flatten(2)
        inside = (inside[..., None] & (whole == kept)[..., None, :]).flatten(2)
        weights = (weights[..., None] * factors[..., None, :]).flatten(2)
    # With the channels last, a tap is one run of memory.
    images = torch.arange(len(x), device=x.device)[:, None, None]
    taps = x.flatten(2).mT.contiguous()[images, positions]
    sums = torch.where(inside[..., None], taps * weights[..., None], 0).sum(2)
    return sums.mT.unflatten(2, grid.shape[1:-1])


def _bounded(positions: Tensor, length: int, padding: int, align_corners: bool) -> Tensor:
    if padding == _REFLECTION and length > 1:
        edge, span = 0 if align_corners else -0.5, length - align_corners
        phase = (positions - edge).abs().fmod(2 * span)
        positions = torch.minimum(phase, 2 * span - phase) + edge
    return positions if padding == _ZEROS else positions.clamp(0, length - 1)
