"""Where the cycles go. Only `Profile`, which `Device.profile` and `Pod.profile` give, is public."""

from .profile import Profile, profiling
from .recorder import Cabling

__all__ = ["Cabling", "Profile", "profiling"]
