"""The eager device is registered only once a test here runs, so that collecting these changes no process."""

from importlib.util import find_spec

import pytest

import minimaia as mm
from minimaia_sim.golden import ModelBackend
from verif.conftest import SEED

collect_ignore_glob = [] if find_spec("torch") and find_spec("transformers") else ["*.py"]


@pytest.fixture(autouse=True)
def _fresh_torch():
    import torch

    import minimaia.torch  # noqa: F401

    torch.manual_seed(int(SEED))
    torch.compiler.reset()


@pytest.fixture
def dev():
    """The model, under its race detector and with its queues shuffled."""
    backend = ModelBackend(mm.Config(), seed=int(SEED))
    backend.check_races = True
    with mm.Device(mm.Config(), backend) as opened:
        yield opened


@pytest.fixture
def strict(dev):
    with mm.torch.use(dev, strict=True):
        yield dev
