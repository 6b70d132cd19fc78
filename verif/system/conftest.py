"""Devices, shared between tests. The model runs under its race detector, with its queues shuffled."""

import pytest

import minimaia as mm
from minimaia_sim.golden import ModelBackend
from minimaia_sim.rtl import RtlBackend
from verif.conftest import SEED
from verif.system.support import CONFIGS, assert_same_bits, backend_of


@pytest.fixture(scope="session")
def _devices():
    devices = {}
    yield devices
    for dev in devices.values():
        dev.close()


@pytest.fixture
def device(_devices):
    """Gives the device for a configuration and a backend. It has run other tests, and has been reset."""
    used = set()

    def get(config="tile", backend="model"):
        config = CONFIGS.get(config, config)
        if (config, backend) not in _devices:
            opened = {"model": ModelBackend, "rtl": RtlBackend}[backend](config, seed=int(SEED))
            if backend == "model":
                opened.check_races = True
            _devices[config, backend] = mm.Device(config, opened)
        used.add(_devices[config, backend])
        return _devices[config, backend]

    yield get
    for dev in used:
        backend_of(dev).clear_bus_faults()
        dev.reset()


@pytest.fixture(params=["model", "rtl"])
def backend(request):
    return request.param


@pytest.fixture
def dev(device, backend):
    return device("tile", backend)


@pytest.fixture
def model(device):
    return device("tile", "model")


@pytest.fixture(params=["model", "rtl"])
def everywhere(request, device):
    """Runs a function of a device on every configuration, and returns the one array that all must give."""

    def run(job):
        expected = job(device("tile", "model")).numpy()
        for config in CONFIGS:
            if (config, request.param) != ("tile", "model"):
                result = job(device(config, request.param)).numpy()
                assert_same_bits(result, expected)
        return expected

    return run
