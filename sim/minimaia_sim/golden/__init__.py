"""The numpy statement of the device's arithmetic, and the untimed model built on it."""

from .model import ModelBackend
from .pod import ModelPod
from .races import Race

__all__ = ["ModelBackend", "ModelPod", "Race"]
