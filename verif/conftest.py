"""What all tests share: one seed, which the environment variable SEED replaces."""

import os
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

SEED = os.environ.get("SEED") or "1"


def pytest_configure():
    # A run started in the background ignores SIGINT, and the tests of Ctrl-C would then never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not SEED.isdecimal():
        raise pytest.UsageError(f"SEED must be a whole number, not {SEED!r}")
    # No result may depend on luck or on how busy the machine is.
    settings.register_profile(
        "minimaia", deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow]
    )
    settings.load_profile("minimaia")


def pytest_report_header():
    return f"SEED={SEED}"


@pytest.fixture
def rng():
    return np.random.default_rng(int(SEED))
