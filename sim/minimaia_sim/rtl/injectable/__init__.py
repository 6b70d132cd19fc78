"""A build of its own, in which bits of the chip's state can be flipped or held."""

from .backend import InjectableBackend, OutOfCycles
from .sites import Site

__all__ = ["InjectableBackend", "OutOfCycles", "Site"]
