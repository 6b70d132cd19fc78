"""The profile of a pod, and of one of its chips."""

import re
from collections import Counter

import numpy as np
import pytest

import minimaia as mm
from minimaia.device.profiler.ledger import Ledger
from minimaia.device.profiler.recording import Command
from minimaia_hw.spec.commands import Wait, WaitMode
from minimaia_hw.spec.registers import Network, network_address
from verif.pod.support import on_chips, sharded_mlp
from verif.profiler.browser import drawn

timed = pytest.mark.parametrize("backend", ["estimate", "rtl"])


def end(event):
    return event["ts"] + event["dur"]


def assert_adds_up(profile):
    assert {sum(engine[-5:]) for engine in profile.engines} == {profile.cycles}
    assert min(min(engine[-5:]) for engine in profile.engines) >= 0


@timed
def test_chips_that_take_turns_follow_each_other_on_the_pod_s_time(backend, trace_of):
    with mm.Pod("tile", 3, backend) as pod:
        tensors = on_chips(pod, np.ones((3, 500)))
        pod.copy(tensors[0], to=2)  # So that the chips' own counters differ at the start.
        marks = [pod.counters().cycles]
        with pod.profile() as profile:
            for chip in 1, 0, 1:
                mm.ops.exp(tensors[chip])
                marks.append(pod.counters().cycles)
    marks, slices = np.subtract(marks, marks[0]), trace_of(profile).slices
    assert profile.cycles == marks[-1]
    assert_adds_up(profile)
    assert [x.empty for x in profile.engines if x.chip == 2] == [profile.cycles] * 8
    for chip, first, last in zip((1, 0, 1), marks, marks[1:], strict=False):
        own = [event for event in slices if first <= event["ts"] < last]
        assert {event["pid"] for event in own} == {chip + 1}
        assert last - 20 < max(map(end, own)) <= last + 1


@timed
def test_sends_are_sized_and_their_signals_cross_chips(backend, trace_of, tmp_path):
    with mm.Pod("tile", 3, backend) as pod:
        x = pod.chips[2].tensor(np.ones(6000))
        with pod.profile() as profile:
            pod.copy(x, to=0)
        used = pod.counters()
    trace = trace_of(profile)
    sends = trace.on("network")
    assert sum(event["args"]["network_bytes"] for event in sends) == 24_000
    assert all(x["name"] == f"send {x['args']['network_bytes']} bytes to chip 0" for x in sends)
    assert {trace.threads[x["pid"], x["tid"]].partition(" +")[0] for x in sends} == {"hub network"}
    assert re.findall(r'"process_name".*"name": "(.*)"', (tmp_path / "trace.json").read_text()) == [
        f"chip {chip}" for chip in range(3)
    ]
    crossing = [(send, store) for send, store, _ in trace.arrows if send["pid"] != store["pid"]]
    assert [send for send, _ in crossing] == sends
    assert all(send["ts"] + send["args"]["network_bytes"] < store["ts"] for send, store in crossing)

    assert sum(profile.links.values()) == used.network_bytes
    assert [link for link, sent in profile.links.items() if sent] == [(0, 2), (2, 0)]
    assert 24_000 < profile.links[2, 0] < 27_000
    assert profile.bottleneck == trace.about["bottleneck"] == "network"
    share = f"{profile.links[2, 0] / profile.cycles:.1%}"
    assert re.search(rf"\nchip 2 to chip 0 +{profile.links[2, 0]:,} +{share}\n", profile.summary())


@timed
def test_it_changes_no_cycle_and_counts_a_sharded_op_once(backend):
    with mm.Pod("tile", 2, backend) as pod:
        sharded_mlp(pod, 0)
        plain = pod.counters()
    with mm.Pod("tile", 2, backend) as pod, pod.profile() as profile:
        sharded_mlp(pod, 0)
    assert profile.cycles == plain.cycles
    assert_adds_up(profile)
    rows = profile._ready().operations()
    assert {row.calls for row in rows} == {1}
    assert sum(row.useful_macs for row in rows) == 5 * 200 * (48 + 70)


@timed
def test_the_switch_s_links_are_counted_too(backend):
    with mm.Pod("tile", 5, backend, topology="switched") as pod:
        tensors = on_chips(pod, np.ones((5, 1000)))
        with pod.profile() as profile:
            for tensor in tensors[:2]:
                pod.copy(tensor, to=4)
    links = profile.links
    assert links["switch", 4] == links[0, "switch"] + links[1, "switch"] > 8000
    assert "The busiest link, from switch to chip 4," in profile.summary()


def test_arithmetic_that_hides_a_transfer_is_the_bottleneck():
    with mm.Pod("tile", 2, "estimate") as pod:
        x, sent = pod.chips[1].tensor(np.ones((256, 256)), "bf16"), pod.chips[0].tensor(np.ones(13_000))
        with pod.profile() as profile:
            copy = pod.copy(sent, to=1)
            mm.ops.linear(x, x)
        assert copy.numpy().all()
    assert profile.links[0, 1] > 0.7 * profile.cycles
    assert profile.summary().startswith("Bottleneck: tensor unit. The tensor unit of chip 1 tile 0 was")


@timed
def test_one_chip_has_a_profile_of_its_own(backend, trace_of):
    with mm.Pod("tile", 2, backend) as pod:
        tensors = on_chips(pod, np.ones((2, 800)))
        with pod.chips[1].profile() as profile:
            with pytest.raises(mm.Error, match="a chip of this pod is already being profiled"), pod.profile():
                pass
            pod.all_reduce(tensors)
        assert profile.cycles == pod.chips[1].counters().cycles
    assert_adds_up(profile)
    trace = trace_of(profile)
    assert {event["name"].split()[0] for event in trace.on("vector")} == {"load", "vector"}
    assert {event["name"].partition(" bytes ")[2] for event in trace.on("network")} == {"to chip 0"}
    # Each sum waits for the other chip, and no command of this one may be taken for the sender.
    waits = Counter(text for event in trace.slices for text in event["args"].get("waits", []))
    signalled = {x["args"]["signals"][0].split(" on ")[0].removeprefix("1 to ") for x in trace.on("network")}
    unexplained = waits - Counter(text for *_, text in trace.arrows)
    assert {text.partition(" to reach")[0] for text in unexplained} == signalled


@timed
def test_a_dead_link_a_reset_and_a_deadlock_leave_a_profile(backend, trace_of, tmp_path):
    with mm.Pod("tile", 3, backend, pcap=tmp_path / "frames" if backend == "rtl" else None) as pod:
        x, program = pod.chips[0].tensor([1, 2]), mm.Program(pod.chips[1])
        program.tile(0).sync("tensor", wait=program.tile(0).semaphore("never"))
        pod.backend.cut(0, 2)
        pod.backend.chips[0].write_register(network_address(pod.config, Network.RETRIES), 0)
        with pytest.raises(mm.DeadlockError), pod.profile() as profile:
            with pytest.raises(mm.DeviceError, match="chip 2"):
                pod.copy(x, to=2).numpy()
            pod.reset()
            pod.copy(x, to=1).numpy()
            pod.chips[1].run(program)
        keys = set(pod.keys.values())
    assert "The block ended with DeadlockError" in profile.summary()
    assert_adds_up(profile)
    slices = trace_of(profile).slices
    assert [(x["pid"] - 1, x["name"]) for x in slices if x["args"]["state"] != "complete"] == [
        (0, "send 8 bytes to chip 2 (unfinished)"),
        (2, "store 2 f32 (never started)"),
        (1, "sync (never started)"),
    ]
    assert max(map(end, slices)) <= profile.cycles + 1
    text = "".join((tmp_path / name).read_text() for name in ("trace.json", "report.html"))
    words = [key[at : at + 4] for key in keys for at in range(0, len(key), 4)]
    assert not any(word.hex() in text or str(int.from_bytes(word)) in text for word in words)


def test_a_large_pod_is_shown_in_part(tmp_path):
    with mm.Pod("tile", backend="estimate", topology="torus", shape=(3, 3)) as pod:
        tensors = on_chips(pod, np.ones((9, 100)))
        with pod.profile() as profile:
            pod.all_gather(tensors)
            mm.ops.softmax(pod.chips[7].tensor(np.ones((50, 100))))
    assert (len(profile.engines), len(profile.links)) == (72, 36)
    summary = profile.summary()
    assert len(summary.splitlines()) < 70
    assert all(x in summary for x in ("\nchip 7 tile 0 vector", "and 5 chips with less to do", "and 24 more"))
    body = drawn(profile, tmp_path)
    assert re.findall(r"<option[^>]*>([^<]*)", body) == ["chips 0 to 3", "chips 4 to 7", "chip 8"]
    assert (body.count(" hub network</span>"), body.count('class="figure"')) == (4, 36)


def test_the_model_has_no_profile():
    with (
        mm.Pod("tile", 2, "model") as pod,
        pytest.raises(mm.ConfigError, match="needs the 'rtl'"),
        pod.profile(),
    ):
        pass


def test_another_chip_s_sends_may_be_queued_a_whole_wrap_ahead():
    ledger, waiter = Ledger("s", 0), Command(1, 0, "")
    sends = [Command(0, 0, "") for _ in range(70_000)]
    for send in sends:
        ledger.expect(send)
    counts = range(1, len(sends), 9_999)
    for count in counts:
        ledger.passed(waiter, Wait(WaitMode.REACH, 0, count & 0xFFFF))
    assert [wait.sender for _, wait in ledger.settle()] == [sends[count - 1] for count in counts]
