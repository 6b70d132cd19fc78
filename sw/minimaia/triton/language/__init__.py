"""Runs Triton's IR at launch. The host works out addresses, masks and loops, and the rest becomes a graph."""

from . import access, atomics, blocks, conversions, debugging, floats, integers, products, reductions
from .interpreter import Interpreter, check
from .pointers import Descriptor, Pointers, Region

__all__ = [
    "Descriptor",
    "Interpreter",
    "Pointers",
    "Region",
    "access",
    "atomics",
    "blocks",
    "check",
    "conversions",
    "debugging",
    "floats",
    "integers",
    "products",
    "reductions",
]
