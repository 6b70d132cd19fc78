"""Real chips give the same bits, cycles and frame times on any number of threads or ranks.

Run as a script, this prints the outcome of its work.
"""

import hashlib
import json
import os
from functools import cache

import numpy as np
import pytest

import minimaia as mm
from verif.pod.launch import finish, start

BAD_CABLES = {"loss": 0.05, "damage": 0.05, "duplication": 0.05, "reordering": 0.05, "seed": 3}


def outcome():
    """Keys differ from run to run, so frames are compared by all but their contents."""
    normal = np.random.default_rng(0).standard_normal
    with mm.Pod("tile", chips=4, **BAD_CABLES) as pod:
        pod.backend.tap((frames := []).append)
        sums = pod.all_reduce([chip.tensor(normal((16, 256)), "f32") for chip in pod.chips])
        x, w = pod.tensor(normal((8, 64)), "bf16"), pod.tensor(normal((128, 64)), "bf16", shard=0)
        results = [tensor.numpy().tobytes() for tensor in (*sums, mm.ops.linear(x, w))]
        used = pod.counters()
    assert used.resent > 0
    return {
        "bits": hashlib.sha256(b"".join(results)).hexdigest(),
        "cycles": used.cycles,
        "frames": [[frame.cycle, frame.chip, frame.port, len(frame.data)] for frame in frames],
    }


@cache
def outcome_on(cores):
    with pytest.MonkeyPatch.context() as patch:
        mm.Pod("tile", chips=4).close()  # Any build uses the real cores.
        patch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
        return outcome()


@pytest.mark.parametrize("threads", [pytest.param(2, marks=pytest.mark.full), 4])
def test_threads_change_nothing(threads):
    assert outcome_on(threads) == outcome_on(1)


@pytest.mark.parametrize("ranks", [2, *(pytest.param(ranks, marks=pytest.mark.full) for ranks in (1, 4))])
def test_ranks_change_nothing(ranks):
    expected = outcome_on(1)
    status, out, err = finish(start(ranks, __file__))
    assert status == 0, err
    assert json.loads(out) == expected


if __name__ == "__main__":
    print(json.dumps(outcome()))
