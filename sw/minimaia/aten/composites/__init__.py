"""Operators written in terms of others, where PyTorch has no decomposition that suits the device."""

from . import convolutions, losses, pooling, quantising, resizing, selecting, stock_layers  # noqa: F401
from .building import COMPOSITES, FOR_NESTED

__all__ = ["COMPOSITES", "FOR_NESTED"]
