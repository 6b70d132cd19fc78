"""Triton on minimaia. Importing this makes minimaia Triton's active backend.

It has no public names. `docs/triton.md` says how a launch goes through the modules beside this one.
"""

try:
    import torch  # noqa: F401
    import triton  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "minimaia.triton needs Triton and PyTorch: pip install 'minimaia[triton]'", name=error.name
    ) from None

from .. import torch as _eager_device  # noqa: F401
from .registration import register

__all__: list[str] = []

register()
