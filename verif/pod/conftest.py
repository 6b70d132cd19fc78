"""Pods for the tests. On the model, chips and their queues take turns at random."""

from contextlib import ExitStack
from functools import partial

import pytest

import minimaia as mm
from minimaia_sim.golden import ModelPod
from verif.conftest import SEED


@pytest.fixture
def open_pod(monkeypatch):
    """Takes the arguments of `mm.Pod`, whose backend is here the model by default."""
    monkeypatch.setattr("minimaia.pod.pod.ModelPod", partial(ModelPod, seed=int(SEED)))
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            mm.Pod(*arguments, **{"backend": "model"} | options)
        )
