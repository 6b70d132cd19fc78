"""One cable's impairments, and the switch."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from minimaia_hw.spec.network import GAP_BYTES, LINK_LATENCY, PREAMBLE_BYTES
from minimaia_hw.spec.topology import SWITCH_BUFFER_BYTES, Impairments
from minimaia_sim.pod.cable import LONGEST_HOLD, Cable
from minimaia_sim.pod.frames import Joiner, source
from minimaia_sim.pod.switch import Switch
from verif.pod.standin import PREAMBLE, frame

COUNT = 1000


def spaced(frames, pauses=None):
    """Each frame with the cycle at which its preamble begins."""
    cycle, timed = 0, []
    for data, pause in zip(frames, [0] * len(frames) if pauses is None else pauses, strict=True):
        timed.append((cycle, data))
        cycle += PREAMBLE_BYTES + len(data) + GAP_BYTES + int(pause)
    return timed


def carry(sent, impairments, *, window=LINK_LATENCY, link=(0, 1)):
    """What arrives, if the sender's bytes are handed over in windows as the harness does it."""
    arrived, now = [], 0
    joiner = Joiner(lambda *timed: arrived.append(timed))

    def sink(cycle, data, last):
        assert cycle + (not data) >= now, "too late for the receiver"
        joiner.take(cycle, data, last)

    cable, waiting = Cable(sink, impairments, link), [(cycle, PREAMBLE + data) for cycle, data in sent[::-1]]
    while waiting or cable.is_busy(now):
        now += window
        while waiting and waiting[-1][0] < now:
            cycle, data = waiting.pop()
            cable.take(cycle, data[: now - cycle], last := cycle + len(data) < now)
            if not last:
                waiting.append((now, data[now - cycle :]))
        cable.advance(now)
    return arrived


def numbers(arrived):
    return [int.from_bytes(data[18:22]) for _, data in arrived]


NUMBERED = spaced([frame(0, 1, fill=number) for number in range(COUNT)])


def test_a_sound_cable_only_delays():
    assert carry(NUMBERED, Impairments()) == [(cycle + LINK_LATENCY, data) for cycle, data in NUMBERED]


def test_losses_follow_the_seed_the_link_and_the_frames_number():
    kept = numbers(carry(NUMBERED, lossy := Impairments(loss=0.2)))
    assert 750 < len(kept) < 850 and kept == sorted(set(kept))
    assert numbers(carry([(3 * cycle, data) for cycle, data in NUMBERED], lossy)) == kept
    assert numbers(carry(NUMBERED, lossy, link=(1, 0))) != kept
    assert numbers(carry(NUMBERED, Impairments(loss=0.2, seed=1))) != kept
    assert carry(NUMBERED, Impairments(loss=1)) == []


def test_a_doubled_frame_follows_itself():
    arrived = numbers(carry(NUMBERED, Impairments(duplication=0.2)))
    assert 1150 < len(arrived) < 1250 and arrived == sorted(arrived)
    assert set(Counter(arrived).values()) == {1, 2} and len(set(arrived)) == COUNT


def test_a_reordered_frame_is_overtaken_by_the_next_or_comes_late():
    assert numbers(carry(NUMBERED[:4], Impairments(reordering=1))) == [1, 0, 3, 2]
    ((cycle, data),) = carry(NUMBERED[:1], Impairments(reordering=1))
    assert cycle == PREAMBLE_BYTES + len(data) + LONGEST_HOLD + LINK_LATENCY
    arrived = numbers(carry(NUMBERED, Impairments(reordering=0.2)))
    assert sorted(arrived) == list(range(COUNT)) and 130 < sum(a > b for a, b in pairwise(arrived)) < 210


@pytest.mark.parametrize("size", [106, 1514])
def test_damage_strikes_every_part_of_a_frame_and_takes_no_time(size):
    sent = spaced([frame(0, 1, size)] * COUNT)
    arrived = carry(sent, Impairments(damage=1))
    assert [cycle - LINK_LATENCY for cycle, _ in arrived] == [cycle for cycle, _ in sent]
    flipped = np.array([list(data) for _, data in arrived]) != list(sent[0][1])
    assert (flipped.sum(axis=1) == 1).all()
    assert all(part.any() for part in np.array_split(flipped, 16, axis=1))


def test_frames_keep_their_gap_and_no_window_changes_them(rng):
    frames = [frame(0, 1, int(size), number) for number, size in enumerate(rng.integers(64, 700, 200))]
    sent = spaced(frames, rng.choice([0, 0, 5, LONGEST_HOLD - 100, LONGEST_HOLD + 100], len(frames)))
    arrived = carry(sent, bad := Impairments(0.2, 0.2, 0.2, 0.3))
    for (cycle, data), (following, _) in pairwise(arrived):
        assert following >= cycle + PREAMBLE_BYTES + len(data) + GAP_BYTES
    assert all(carry(sent, bad, window=window) == arrived for window in (7, 100))


def forward(inputs):
    """The frames that leave a switch of eight ports, by port, and its drops. Chip 7 has no route."""
    left = {port: [] for port in range(8)}
    outputs = {port: Joiner(lambda *timed, port=port: left[port].append(timed)).take for port in left}
    switch = Switch(outputs, [*range(7), None])
    for port, frames in inputs.items():
        for cycle, data in frames:
            switch.receive(port, cycle, data)
    switch.advance(10**9)
    return left, switch.drops


def test_the_switch_drops_damaged_frames_and_those_for_no_chip():
    good = frame(0, 3)
    left, drops = forward({0: spaced([good[:-1] + b"?", frame(0, 7), frame(0, 8), frame(0, -1), b"", good])})
    assert [(port, data) for port in left for _, data in left[port]] == [(3, good)]
    assert drops == {"damaged": 2, "no route": 3}


def test_each_output_has_its_own_buffer():
    fits = SWITCH_BUFFER_BYTES // 1024
    left, drops = forward({0: [(0, frame(0, 1, 1024))] * (fits + 3), 1: [(0, frame(1, 2, 1024))] * fits})
    assert (len(left[1]), len(left[2]), drops) == (fits, fits, {"full": 3})


def test_senders_in_step_share_a_busy_port_fairly():
    left, drops = forward({port: spaced([frame(port, 0, 1514)] * 700) for port in range(1, 8)})
    shares = Counter(source(data) for _, data in left[0])
    assert len(shares) == 7 and min(shares.values()) > 75 and drops == {"full": 4900 - len(left[0])}
    assert {b - a for (a, _), (b, _) in pairwise(left[0])} == {PREAMBLE_BYTES + 1514 + GAP_BYTES}
