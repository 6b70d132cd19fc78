"""PyTorch on minimaia. Importing this makes "minimaia" a device of PyTorch's.

The names in `__all__` are public. The modules beside this one are internal.
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "minimaia.torch needs PyTorch: pip install 'minimaia[torch]'", name=error.name
    ) from None

from .blocks import report, use
from .registration import register
from .saving import save_program

__all__ = ["report", "save_program", "use"]

register()
