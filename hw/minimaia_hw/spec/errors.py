"""Every error that minimaia raises on purpose."""


class Error(Exception):
    """The base of all minimaia errors."""


class ConfigError(Error, ValueError):
    """A configuration that cannot be built, or that does not match the device."""


class ShapeError(Error, ValueError):
    """Operands whose shapes, formats or placement do not suit an operation."""


class OutOfMemoryError(Error):
    """Device memory, SRAM, accumulators or semaphores have run out."""


class DeviceError(Error):
    """The device faulted. `Device.reset()` recovers."""


class DeadlockError(Error):
    """Every engine with work left waits for a semaphore. `Device.reset()` recovers."""


class RaceError(Error):
    """Two commands touch the same bytes in no fixed order, or one reads what nothing wrote."""


class ToolchainError(Error):
    """A tool that the RTL needs is missing, too old or has failed."""
