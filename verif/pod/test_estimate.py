"""Pods on the `estimate` backend. `test_rules.py` has their faults and deadlocks."""

import subprocess
import sys

import numpy as np
import pytest

import minimaia as mm
from minimaia_hw.spec.network import LINK_LATENCY, MOST_PAYLOAD, WIRE_OVERHEAD
from verif.benchmarks.pod_estimate import PODS, compare, cycles_of, draw_jobs
from verif.pod.support import LAYOUTS, SMALL, check_collectives, on_chips, sharded_mlp
from verif.system.support import assert_same_bits
from verif.system.test_examples import EXAMPLES


@pytest.mark.parametrize(
    ("layout", "loss"), [("quad", 0), ("switched 6", 0.05), ("torus 4x1x3", 0.02), ("boardfly 2x2x4", 0)]
)
def test_it_gives_the_model_s_bits(open_pod, layout, loss, rng):
    pod = open_pod(SMALL, backend="estimate", loss=loss, damage=loss, **LAYOUTS[layout])
    check_collectives(pod, LAYOUTS[layout], rng, (37, 50))
    with mm.Device(SMALL, "model") as dev:
        assert_same_bits(sharded_mlp(pod, 1), sharded_mlp(dev, 1))
    used = pod.counters()
    assert used.estimated
    assert (used.damaged > 0) == (loss > 0)


def test_a_few_transfers_take_the_rtl_s_cycles():
    for layout, jobs in (
        ("quad", [("reduce_scatter", 2001)]),
        ("switched 8", [("all_reduce", 3), ("all_gather", 301)]),
        ("torus 2x2x2", [("copy", 901), ("all_to_all", 50)]),
    ):
        for job, actual, estimated in compare(layout, jobs):
            assert estimated == pytest.approx(actual, rel=0.04), job


@pytest.mark.full
@pytest.mark.parametrize("layout", PODS)
def test_ragged_jobs_are_within_a_tenth_of_the_rtl(layout, rng):
    for job, actual, estimated in compare(layout, draw_jobs(rng, 64 << 10, sizes=2)):
        assert estimated == pytest.approx(actual, rel=0.1), job


def test_a_chip_counts_only_while_it_has_work_and_the_pod_while_any_has(open_pod):
    pod = open_pod(SMALL, 3, backend="estimate")
    tensors = on_chips(pod, np.ones((3, 4000)))
    mm.ops.exp(tensors[0]).numpy()
    mm.ops.exp(tensors[1]).numpy()
    one, other, idle = (chip.counters().cycles for chip in pod.chips)
    assert (one, idle) == (pytest.approx(other, abs=1), 0)
    assert pod.counters().cycles == pytest.approx(one + other, abs=1)
    for chip, x in enumerate(tensors):
        mm.ops.exp(x[: 1000 * (1 + chip)])
    together = pod.counters().cycles - one - other
    assert together == pytest.approx(pod.chips[2].counters().cycles, abs=2)
    assert pod.chips[0].counters().cycles - one < together / 2


def test_lost_frames_cost_time_and_a_seed_repeats_them(open_pod):
    clean, lossy, again, other = (
        cycles_of(open_pod("tile", 2, backend="estimate", **options), "copy", 100_000)
        for options in ({}, {"loss": 0.05}, {"loss": 0.05}, {"loss": 0.05, "seed": 1})
    )
    assert clean == pytest.approx(400_000 * (1 + WIRE_OVERHEAD / MOST_PAYLOAD), rel=0.01)
    assert 1.02 * clean < lossy == again != other


def test_a_link_that_loses_everything_is_an_error(open_pod):
    pod = open_pod(SMALL, 2, backend="estimate", loss=1)
    with pytest.raises(mm.DeviceError, match=r"chip 0 hub network.*not answer.*\(chip 1\)"):
        pod.copy(pod.chips[0].tensor([1]), to=1).numpy()


def test_frames_take_the_new_route_after_a_link_fails(open_pod, rng):
    pod, array = open_pod("tile", 3, backend="estimate"), rng.standard_normal(30_000, np.float32)
    direct = cycles_of(pod, "copy", 1)
    copy = pod.copy(pod.chips[0].tensor(array), to=2)
    pod.runtime.driver.host.push()
    pod.backend.wait(20_000)
    pod.fail_link(0, 2)
    assert_same_bits(copy.numpy(), array)
    assert pod.counters().resent
    assert cycles_of(pod, "copy", 1) > direct + 2 * (LINK_LATENCY + WIRE_OVERHEAD)


def test_a_lone_chip_with_ports_takes_the_rtl_s_cycles():
    cycles = []
    for backend in ("rtl", "estimate"):
        with mm.Device(mm.Config(network_ports=4), backend) as dev:
            sharded_mlp(dev, 1)
            cycles.append(dev.counters().cycles)
    assert cycles[1] == pytest.approx(cycles[0], rel=0.05)


@pytest.mark.parametrize(
    ("shapes", "diameters"),
    [
        (["--torus", "2", "2", "3", "--boardfly", "2", "1"], [3, 3]),
        pytest.param([], [16, 7], marks=pytest.mark.full),
    ],
)
def test_the_example_compares_a_torus_with_a_boardfly(shapes, diameters, tmp_path):
    command = [sys.executable, EXAMPLES / "torus_or_boardfly.py", *shapes, "-o", tmp_path / "plot.png"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    assert "estimates" in lines[0]
    assert [int(x.split()[-1]) for x in lines if "diameter" in x] == diameters
    assert sum(x.startswith("all_") for x in lines) == 8
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
