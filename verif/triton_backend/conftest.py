"""Triton's backend is registered only once a test here runs, so that collecting these changes no process."""

from importlib.util import find_spec

import pytest

import minimaia as mm
from verif.conftest import SEED
from verif.system.conftest import _devices, device  # noqa: F401

collect_ignore_glob = [] if find_spec("torch") and find_spec("triton") else ["*.py"]


@pytest.fixture(autouse=True)
def _fresh_triton(tmp_path_factory, monkeypatch):
    import torch

    import minimaia.triton  # noqa: F401

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    torch.manual_seed(int(SEED))
    torch.compiler.reset()


@pytest.fixture
def strict(device):  # noqa: F811
    """The model of `tile`, under its race detector and with its queues shuffled."""
    with mm.torch.use(dev := device("tile"), strict=True):
        yield dev


@pytest.fixture
def everywhere(device):  # noqa: F811
    """Runs a function on several devices, and returns the one tensor that all must give."""
    import torch

    def run(job, rtl=False):
        results = []
        for where in [("tile", "model"), ("small", "model"), ("cluster", "model"), *[("tile", "rtl")] * rtl]:
            with mm.torch.use(device(*where), strict=True):
                results.append(job().cpu())
            torch.testing.assert_close(
                results[-1], results[0], rtol=0, atol=0, equal_nan=True, msg=str(where)
            )
        return results[0]

    return run
