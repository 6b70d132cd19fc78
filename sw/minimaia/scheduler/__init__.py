"""Derives semaphores and buffer reuse from what commands read and write. Internal."""

from .ordering import Ordering
from .team import Team
from .workspace import Workspace

__all__ = ["Ordering", "Team", "Workspace"]
