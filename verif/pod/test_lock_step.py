"""The pod's harness, cables and capture, around stand-in chips."""

import shutil
import signal
import struct
import subprocess

import numpy as np
import pytest

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import ConfigError, DeviceError
from minimaia_hw.spec.network import GAP_BYTES, LINK_LATENCY, PREAMBLE_BYTES
from minimaia_hw.spec.topology import SWITCH, SWITCH_LATENCY, Impairments, make_topology
from minimaia_sim.pod import RtlPod
from minimaia_sim.pod.group import CabledChip
from minimaia_sim.rtl import RtlBackend, build
from verif.pod import standin
from verif.pod.standin import CONFIG, Reg, frame, get, hashed, load, put
from verif.pod.traffic import STORM, storm

LONG = 1_000_000


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setattr(build, "chip", standin.design)


@pytest.fixture
def open_pod():
    opened = []

    def open_pod(name="quad", chips=2, shape=None, impairments=None, **options):
        topology = make_topology(name, None if shape else chips, shape)
        opened.append(RtlPod(CONFIG, topology, impairments or Impairments(), **options))
        return opened[-1]

    yield open_pod
    for pod in opened:
        pod.close()


def send(chip, port, data, times=1):
    load(chip, port, data)
    put(chip, port, Reg.SENDS, times)


def read_capture(path):
    """The nanoseconds and bytes of each frame."""
    data, offset, frames = path.read_bytes(), 24, []
    while offset < len(data):
        seconds, nanoseconds, size, _ = struct.unpack_from("<4I", data, offset)
        offset += 16 + size
        frames.append((seconds * 10**9 + nanoseconds, data[offset - size : offset]))
    return frames


@pytest.mark.parametrize("host", ["waits", "polls"])
def test_a_frame_longer_than_a_window_arrives_whole_one_latency_later(open_pod, host):
    pod = open_pod(chips=3)
    sender, _, receiver = pod.chips
    send(sender, 1, data := frame(0, 2, 1514))
    if host == "waits":
        receiver.wait(LONG)
    for _ in range(1000 * (host == "polls")):
        get(receiver, 0, Reg.BYTES)
    assert (get(receiver, 0, Reg.FRAMES), get(receiver, 0, Reg.HASH)) == (1, hashed(data))
    # The harness's register before the pins takes one more cycle.
    assert get(receiver, 0, Reg.HEARD_AT) - get(sender, 1, Reg.SENT_AT) == LINK_LATENCY
    assert get(pod.chips[1], 0, Reg.BYTES) == get(receiver, 1, Reg.BYTES) == 0


def test_a_wait_ends_when_all_is_quiet_or_its_cycles_are_up(open_pod):
    one, other = open_pod().chips
    put(other, 0, Reg.BUSY, 5000)
    assert one.clock_cycles == 0 < (start := other.clock_cycles)
    one.wait(0)
    assert one.clock_cycles == other.clock_cycles == start
    one.wait(1000)
    assert one.clock_cycles == start + 1000
    one.wait(LONG)
    assert 5000 <= (end := one.clock_cycles) < start + 5000 + LINK_LATENCY
    one.wait(LONG)
    assert one.clock_cycles == end


def test_accesses_to_different_chips_overlap_in_time(open_pod):
    alone, pod = open_pod().chips[0], open_pod(chips=4)
    for _ in range(500):
        for chip in alone, *pod.chips:
            get(chip, 0, Reg.BYTES)
    assert {chip.clock_cycles for chip in pod.chips} == {alone.clock_cycles}


def test_the_cycles_are_those_in_which_any_chip_counted(open_pod):
    pod = open_pod(chips=3)
    first, second, third = pod.chips
    put(first, 0, Reg.BUSY, 1000)
    began = first.clock_cycles
    pod.wait(600)
    put(second, 0, Reg.BUSY, 1000)
    put(third, 0, Reg.BUSY, 10)
    overlapping = second.clock_cycles - began + 1000
    pod.wait(LONG)
    assert pod.cycles == overlapping
    put(third, 0, Reg.BUSY, 7)
    while get(third, 0, Reg.BUSY):
        pass
    assert pod.cycles == overlapping + 7


def test_the_switch_stores_and_forwards_and_follows_a_cut(open_pod):
    pod = open_pod("switched", 8)
    send(pod.chips[0], 3, data := frame(0, 6, 500))
    pod.wait(LONG)
    took = get(pod.chips[6], 3, Reg.HEARD_AT) - get(pod.chips[0], 3, Reg.SENT_AT)
    assert took == 2 * LINK_LATENCY + PREAMBLE_BYTES + len(data) + SWITCH_LATENCY
    pod.cut(6, SWITCH)
    put(pod.chips[0], 3, Reg.SENDS, 1)
    pod.wait(LONG)
    heard = [get(chip, 3, Reg.HASH) for chip in pod.chips]
    detour = make_topology("switched", 8).without(6, SWITCH).switch_routes[6]
    assert heard == [hashed(data) * (chip in (6, detour)) for chip in range(8)]


def test_the_switch_counts_what_it_drops(open_pod):
    pod = open_pod("switched", 8)
    for number, chip in enumerate(pod.chips[1:], 1):
        load(chip, 3, frame(number, 0, 200))
    for chip in pod.chips[1:]:
        put(chip, 3, Reg.SENDS, 100)
    pod.wait(LONG)
    assert 0 < pod.switch_drops["full"] == 700 - get(pod.chips[0], 3, Reg.FRAMES)


def test_a_cut_ends_a_frame_at_once_both_ways(open_pod):
    pod = open_pod()
    for number, chip in enumerate(pod.chips):
        load(chip, 0, frame(number, 1 - number, 1500))
    pod.wait(0)
    for chip in pod.chips:
        put(chip, 0, Reg.SENDS, 3)
    pod.wait(600)
    pod.wait(100)
    pod.cut(1, 0)
    pod.wait(LONG)
    for chip in pod.chips:
        assert abs(get(chip, 0, Reg.BYTES) - (700 - LINK_LATENCY)) <= 2
    with pytest.raises(ConfigError, match="no cable joins chip 0 and chip 1"):
        pod.cut(0, 1)
    pod.wait(0)


def test_an_injected_frame_follows_the_one_on_the_cable(open_pod):
    pod = open_pod()
    send(pod.chips[0], 0, data := frame(0, 1, 1000))
    pod.wait(300)
    for port in 0, 2:
        pod.inject(1, port, forged := frame(0, 1, fill=7))
    pod.wait(LONG)
    assert [get(pod.chips[1], port, Reg.HASH) for port in (0, 2)] == [hashed(data, forged), hashed(forged)]
    with pytest.raises(ConfigError, match="no chip 1 with a port 4"):
        pod.inject(1, 4, forged)


def test_threads_change_no_bit_and_no_time():
    alone, *shared = (storm(threads=threads) for threads in (1, 2, 8))
    assert shared == [alone, alone]
    assert storm(seed=STORM.seed + 1)["heard"] != alone["heard"]


def test_64_chips_each_hear_their_neighbours(open_pod):
    pod, neighbours = open_pod("torus", shape=(8, 8)), make_topology("torus", shape=(8, 8)).neighbours
    for column in zip(*((*standin.PREAMBLE, number) for number in range(64)), strict=True):
        for chip, byte in zip(pod.chips, column, strict=True):
            for port in range(4):
                put(chip, port, Reg.LOAD, byte)
    for chip in pod.chips:
        for port in range(4):
            put(chip, port, Reg.SENDS, 1)
    pod.wait(LONG)
    heard = [[get(chip, port, Reg.HASH) for port in range(4)] for chip in pod.chips]
    assert heard == [[hashed(bytes([far])) for far in row] for row in neighbours]


def test_the_capture_has_each_whole_frame_once_from_its_source_in_order(open_pod, tmp_path):
    pod = open_pod(chips=3, impairments=Impairments(0.3, 0.3, 0.3, 0.3), pcap=(path := tmp_path / "a.pcap"))
    pod.tap((tapped := []).append)
    first, second, third = pod.chips
    load(first, 0, long := frame(0, 1, 1500))
    load(second, 0, short := frame(1, 0))
    load(second, 1, frame(0, 2))  # As if forwarded.
    load(third, 0, frame(2, 0, 900))
    load(third, 1, [*frame(2, 1)[:40], 0x100, *frame(2, 1)[41:]])  # With tx_er.
    for chip, port, times in (first, 0, 1), (second, 0, 5), (second, 1, 1), (third, 0, 1), (third, 1, 1):
        pod.wait(0)
        put(chip, port, Reg.SENDS, times)
    pod.wait(400)
    put(third, 0, Reg.SENDS, 0)  # As a reset would.
    pod.wait(LONG)
    times, frames = zip(*read_capture(path), strict=True)
    assert frames == (long, *[short] * 5) and len(tapped) == 9 and tapped == sorted(tapped)
    assert times[0] == 20 * tapped[0].cycle
    assert set(np.diff(times[1:])) == {20 * (PREAMBLE_BYTES + len(short) + GAP_BYTES)}


def test_a_frame_that_its_own_source_forwards_is_not_captured_again(open_pod, tmp_path):
    pod = open_pod(pcap=(path := tmp_path / "a.pcap"))
    for chip in *pod.chips, pod.chips[0]:
        send(chip, 0, data := frame(0, 2))
        pod.wait(LONG)
    assert [captured for _, captured in read_capture(path)] == [data]


def test_closing_completes_the_capture(open_pod, tmp_path):
    pod = open_pod(pcap=(path := tmp_path / "a.pcap"))
    load(pod.chips[1], 0, short := frame(1, 0))
    send(pod.chips[0], 0, frame(0, 1, 1500))
    pod.wait(10)
    put(pod.chips[1], 0, Reg.SENDS, 1)
    for _ in range(len(short) + PREAMBLE_BYTES):
        if not get(pod.chips[1], 0, Reg.SENDS):
            break
    pod.close()
    assert [data for _, data in read_capture(path)] == [short]
    with pytest.raises(DeviceError, match="the pod is closed"):
        get(pod.chips[0], 0, Reg.BYTES)


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_wireshark_reads_the_capture(open_pod, tmp_path):
    pod = open_pod(pcap=tmp_path / "a.pcap")
    send(pod.chips[1], 0, frame(1, 0, 100), times=2)
    pod.wait(LONG)
    options = ["-n", "-o", "eth.fcs:always", "-o", "eth.check_fcs:TRUE", "-T", "fields"]
    fields = ["-e", "frame.time_relative", "-e", "eth.src", "-e", "eth.fcs.status"]
    shown = subprocess.check_output(["tshark", "-r", tmp_path / "a.pcap", *options, *fields], text=True)
    assert shown.split() == ["0.000000000", "02:00:00:00:00:01", "1", "0.000002400", "02:00:00:00:00:01", "1"]


def test_a_bad_pod_is_refused_before_any_build(monkeypatch, tmp_path):
    monkeypatch.setattr(build, "chip", None)
    quad, big = make_topology("quad", 4), make_topology("switched", 68)
    for message, config, topology, options in (
        ("cannot write the capture", CONFIG, quad, {"pcap": tmp_path / "absent" / "a.pcap"}),
        ("threads must be", CONFIG, quad, {"threads": -1}),
        ("network.ports of 3 or more, not 2", Config(network_ports=2), quad, {}),
        ("network.chips of 68 or more, not 64", CONFIG, big, {}),
    ):
        with pytest.raises(ConfigError, match=message):
            RtlPod(config, topology, Impairments(), **options)


def test_ctrl_c_ends_a_wait_between_two_windows(open_pod):
    pod = open_pod(threads=2)
    pod.tap(lambda frame: seen.append(frame) or (len(seen) == 3 and signal.raise_signal(signal.SIGINT)))
    seen = []
    send(pod.chips[0], 0, data := frame(0, 1), times=100)
    with pytest.raises(KeyboardInterrupt):
        pod.wait(LONG)
    assert len(seen) < 10
    pod.wait(LONG)
    assert get(pod.chips[1], 0, Reg.HASH) == hashed(*[data] * 100) and len(seen) == 100


def test_a_window_that_fails_stops_the_clocks_and_leaves_memory(open_pod):
    pod = open_pod()
    pod.tap(lambda frame: 1 // 0)
    pod.chips[1].write_memory(8, b"kept")
    send(pod.chips[0], 0, frame(0, 1))
    with pytest.raises(ZeroDivisionError):
        pod.wait(LONG)
    with pytest.raises(DeviceError, match="only a new pod helps"):
        get(pod.chips[0], 0, Reg.BYTES)
    assert pod.chips[1].read_memory(8, 4) == b"kept"


def test_bytes_that_are_fed_too_late_are_an_error():
    chip = CabledChip(CONFIG)
    chip.run_until(100)
    chip.feed(0, 100, b"on time")
    with pytest.raises(DeviceError, match="cycle 99 of port 1 came too late"):
        chip.feed(1, 99, b"late")
    chip.close()


def test_a_chip_with_ports_runs_without_cables():
    chip = RtlBackend(CONFIG, seed=3)
    send(chip, 0, frame(0, 1), times=3)
    chip.wait(LONG)
    assert [get(chip, port, name) for port in range(4) for name in (Reg.SENDS, Reg.BYTES)] == [0] * 8
    chip.close()
