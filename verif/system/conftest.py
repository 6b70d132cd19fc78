"""Devices, shared between tests. The model runs under its race detector, with its queues shuffled."""

import pytest

import minimaia as mm
from minimaia_sim.golden import ModelBackend
from minimaia_sim.rtl import RtlBackend
from verif.conftest import SEED
from verif.system.support import CONFIGS, MESHES, assert_same_bits, backend_of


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
        config = (CONFIGS | MESHES).get(config, config)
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


@pytest.fixture(params=["model", "rtl", pytest.param("rtl-meshes", marks=pytest.mark.full)])
def everywhere(request, device):
    """Runs a function of a device on every configuration, and returns the one array that all must give."""
    configs = {"model": ["fpga", "small", "cluster"], "rtl": CONFIGS, "rtl-meshes": ["cluster", "3x1"]}[
        request.param
    ]

    def run(job):
        expected = job(device("tile", "model")).numpy()
        for config in configs:
            assert_same_bits(job(device(config, request.param.partition("-")[0])).numpy(), expected)
        return expected

    return run
