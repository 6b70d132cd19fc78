"""Medians, and tests of whole tensors."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .building import composes


def _median(x: Tensor, dim: int | None = None, keepdim: bool = False, *, skips_nan: bool) -> Any:
    """The lower of two in the middle. Unless it `skips_nan`, the first NaN if there is one."""
    if dim is None:
        return _median(x.flatten(), 0, skips_nan=skips_nan)[0] if x.numel() else x.new_full((), math.nan)
    if not x.dim():
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    numbers = (~x.isnan()).sum(dim, keepdim=True)
    place = ((numbers - 1) // 2).clamp(min=0)
    place = place if skips_nan else torch.where(numbers < x.shape[dim], numbers, place)
    results = (own.gather(dim, place) for own in x.sort(dim=dim, stable=True))
    return tuple(own if keepdim else own.squeeze(dim) for own in results)


composes("median median.dim", widens=False)(partial(_median, skips_nan=False))
composes("nanmedian nanmedian.dim", widens=False)(partial(_median, skips_nan=True))


@composes("equal", widens=False)
def equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


@composes("nonzero", widens=False)
def nonzero(x: Tensor) -> Tensor:
    return (x != 0).nonzero()
