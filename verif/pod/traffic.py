"""Traffic between stand-in chips, whose outcome must not depend on threads or ranks."""

import hashlib
from contextlib import closing
from dataclasses import replace

import numpy as np

from minimaia_hw.spec.topology import SWITCH, Impairments, make_topology
from minimaia_sim.pod import RtlPod
from verif.pod.standin import CONFIG, PORTS, Reg, frame, get, load, put

STORM = Impairments(loss=0.1, damage=0.1, duplication=0.1, reordering=0.1, seed=5)


def storm(*, threads=0, seed=STORM.seed):
    """Every port of six switched chips sends, while the host polls and cuts cables. Returns what it saw."""
    topology, rng = make_topology("switched", 6), np.random.default_rng(0)
    with closing(RtlPod(CONFIG, topology, replace(STORM, seed=seed), threads=threads)) as pod:
        pod.tap((frames := []).append)
        places = [(number, chip, port) for port in range(PORTS) for number, chip in enumerate(pod.chips)]
        for number, chip, port in places:
            load(chip, port, frame(number, number % 2, 400 if port == 3 else 64 + number))
        for _, chip, port in places:
            put(chip, port, Reg.SENDS, 40)
        polled = []
        for turn in range(30):
            pod.wait(int(rng.integers(400)))
            polled += [get(pod.chips[n], 3, Reg.BYTES) for n in rng.integers(6, size=rng.integers(20))]
            if turn in (5, 25):
                pod.cut(*((2, 3) if turn == 5 else (1, SWITCH)))
        pod.wait(1_000_000)
        return {
            "heard": [[get(chip, port, name) for name in (Reg.HASH, Reg.TIMES)] for _, chip, port in places],
            "polled": polled,
            "frames": hashlib.sha256(repr(frames).encode()).hexdigest(),
            "drops": dict(pod.switch_drops),
            "cycles": pod.cycles,
        }
