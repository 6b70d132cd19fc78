"""The runtime's half of a Triton backend."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
from triton.backends.driver import DriverBase

from ..aten.session import LOCK, current
from ..aten.storages import DEVICE
from .backend import TARGET
from .clock import Clock
from .launch import Kernel, launch
from .ttir import parse

_LIBRARY = f"{Path(triton.__file__).parent}/"
_PLENTY = 1 << 16
"""Of what only a GPU runs out of."""


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature, self._metadata = source.signature, metadata

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *given: Any) -> None:
        grid, (_, kernel, _, details, on_entry, on_exit), arguments = given[:3], given[3:9], given[9:]
        if on_entry is not None:
            on_entry(details)
        launch(kernel, grid, self._signature, arguments, fuses=self._metadata.enable_fp_fusion)
        if on_exit is not None:
            on_exit(details)


class _Utilities:
    def load_binary(
        self, name: str, text: bytes, shared: int, device: int
    ) -> tuple[Any, Kernel, int, int, int]:
        """A module, its function, its registers, its spills and its most threads."""
        return name, Kernel(name, parse(text.decode(), _LIBRARY)), 1, 0, _PLENTY

    def unload_module(self, module: Any) -> None:
        pass

    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        """A tile is a multiprocessor."""
        with LOCK:
            machine = current().device.runtime.machine()
        return {
            "multiprocessor_count": machine.tiles,
            "max_shared_mem": machine.config.sram_bytes,
            "max_num_regs": _PLENTY,
            "warpSize": TARGET.warp_size,
        }


class Driver(DriverBase):  # type: ignore[misc]
    launcher_cls = _Launcher

    def __init__(self) -> None:
        self.utils, self._clock = _Utilities(), Clock()

    @classmethod
    def is_active(cls) -> bool:
        """Triton wants exactly one, and there may be a GPU. So `register` chooses this one instead."""
        return False

    def get_current_target(self) -> Any:
        return TARGET

    def get_active_torch_device(self) -> torch.device:
        return torch.device(DEVICE, 0)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def map_python_to_cpp_type(self, ty: str) -> str:
        raise NotImplementedError("minimaia generates no C++ launcher")

    def get_benchmarker(self) -> Callable[..., Any]:
        return self._clock.benchmark

    def get_device_interface(self) -> Clock:
        return self._clock

    def get_empty_cache_for_benchmark(self) -> None:
        """The device has no cache."""

    def clear_cache(self, cache: None) -> None:
        pass
