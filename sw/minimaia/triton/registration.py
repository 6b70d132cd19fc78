"""Makes minimaia Triton's active backend."""

import triton
from triton import backends

from .backend import NAME, Backend
from .driver import Driver


def register() -> None:
    backends.backends[NAME] = backends.Backend(Backend, Driver)
    # The default too, which `reset_active` goes back to.
    triton.runtime.driver._default = driver = Driver()
    triton.runtime.driver.set_active(driver)
