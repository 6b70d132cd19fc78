"""Makes minimaia Triton's active backend, and tells PyTorch's compiler that there is one."""

import torch
import triton
from torch._higher_order_ops import triton_kernel_wrap
from torch.utils import _triton
from triton import backends

from .backend import NAME, Backend
from .driver import Driver


def register() -> None:
    backends.backends[NAME] = backends.Backend(Backend, Driver)
    # The default too, which `reset_active` goes back to.
    triton.runtime.driver._default = driver = Driver()
    triton.runtime.driver.set_active(driver)

    # Dynamo puts a launch into its graph only if it finds one of the devices on its list.
    _triton.has_triton = _triton.has_triton_tensor_descriptor_host_tma = lambda: True
    for kind in ("mutation", "functional"):
        launch = getattr(triton_kernel_wrap, f"triton_kernel_wrapper_{kind}")
        launch.fallthrough(torch._C.DispatchKey.AutogradPrivateUse1)
        launch.fallthrough(torch._C.DispatchKey.AutocastPrivateUse1)
