"""The explicit level: buffers, commands and semaphores, all placed by the user."""

from .program import Program

__all__ = ["Program"]
