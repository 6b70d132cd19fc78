"""The contents of a PyTorch storage, which move between the host and a device as they are needed."""

from collections.abc import Hashable

import numpy as np
import torch

from minimaia_hw.spec.errors import DeviceError
from minimaia_hw.spec.formats import BF16, F16, F32, I32, Format

from ..graph import values
from ..runtime import Runtime, Tensor, by_rows, empty

FLOATS = {torch.float32: F32, torch.bfloat16: BF16, torch.float16: F16}
INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
"""A device holds all of these as `i32`."""


class Buffer(values.Buffer):
    """`host` and `device` are each current or absent; with neither, it is undefined."""

    def __init__(self, dtype: torch.dtype, count: int, host: torch.Tensor | None = None) -> None:
        super().__init__(count, FLOATS.get(dtype, I32))
        self.dtype, self.host = dtype, host
        self.weights: dict[Hashable, Tensor] = {}
        """Parts of it, converted for products and lookups."""
        self.sparse: dict[Hashable, bool] = {}
        """Whether parts of it have few enough non-zeros for a format."""
        self.is_parameter = False
        self.awaited = False
        """Whether a step that has not reached the device writes it."""

    @property
    def is_intermediate(self) -> bool:
        return self.host is None and super().is_intermediate

    @property
    def is_undefined(self) -> bool:
        return self.host is None and self.device is None and not self.awaited

    def on_host(self) -> torch.Tensor:
        self._check()
        if self.host is None and (self.device is None or not self.count):
            self.host = torch.zeros(self.count, dtype=self.dtype, device="cpu")
        elif self.host is None and self.device is not None:
            self.host = torch.from_numpy(self.device.numpy()).to(self.dtype)
        assert self.host is not None
        return self.host

    def on_device(self, runtime: Runtime) -> Tensor:
        if self.device is not None and self.device.runtime is not runtime:
            if self.host is None:
                self.host = torch.from_numpy(self.device.numpy()).to(self.dtype)
            self.device = None
        if self.device is None and self.host is not None:
            self.device = upload(runtime, self.host, self.format)
        return super().on_device(runtime)

    def written_on_host(self) -> None:
        self.device, self.weights, self.sparse = None, {}, {}

    def written_on_device(self) -> None:
        self.host, self.weights, self.sparse, self.awaited = None, {}, {}, False

    def _new(self, count: int) -> "Buffer":
        return Buffer(self.dtype, count)

    def _check(self) -> None:
        if self.awaited:
            raise lost()


def lost() -> DeviceError:
    return DeviceError("this tensor was never computed: an error or Ctrl-C cut its operator short")


def upload(runtime: Runtime, data: torch.Tensor, format: Format, *, is_weights: bool = False) -> Tensor:
    tensor = (by_rows if is_weights else empty)(runtime, tuple(data.shape), format)
    if format is I32:
        # Every integer that a step reads has been checked. Others may lie beside them in the storage.
        array = np.clip(data.numpy().astype(np.int64), -(2**31), 2**31 - 1)
    else:
        array = data.float().numpy()
    runtime.upload_array(tensor.storage, lambda: array, format)
    return tensor


def flat(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.Tensor:
    """A storage in the host's memory, as one row."""
    with torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device="cpu").set_(storage)
