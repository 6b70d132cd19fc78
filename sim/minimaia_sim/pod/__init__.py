"""Verilated chips joined by simulated cables, on threads and on MPI ranks."""

from .capture import Frame
from .pod import RtlPod

__all__ = ["Frame", "RtlPod"]
