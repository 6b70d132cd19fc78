"""Chips joined by Ethernet, which one host drives."""

from .pod import Pod

__all__ = ["Pod"]
