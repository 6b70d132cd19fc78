"""The targets of `minimaia bench` on `tile`. They are in cycles, and so do not depend on the host."""

import pytest

from minimaia.tools.bench import jobs, network, runner
from minimaia_hw.spec.config import PRESETS

TILE = PRESETS["tile"]
GROUPS = jobs.groups(seed=0)
MOST_QUICK_CYCLES = 150_000
SHORTFALLS = {"triton-attention-4x256x64": 0.66, "triton-attention-2x355x64": 0.65}
"""These miss their targets, as docs/performance.md says and explains. They are held to what they reach."""


def case(job):
    config = job.configure(TILE)
    own_build = config.is_cluster or config.dma_in_flight != TILE.dma_in_flight
    long = job.work(config) / job.target > MOST_QUICK_CYCLES or own_build
    return pytest.param(job, id=job.name, marks=[pytest.mark.full] * long)


@pytest.mark.parametrize(
    "job",
    [
        case(job)
        for group in ("kernels", "random", "narrow", "dram", "triton")
        for job in GROUPS.get(group, [])
        if job.target
    ],
)
def test_job_is_right_and_meets_its_target(job):
    record = runner.measure(job, TILE)
    assert record["ok"], record
    assert record["score"] >= SHORTFALLS.get(job.name, job.target), record
    assert record["met"] != (job.name in SHORTFALLS), record


@pytest.mark.full
def test_nvdla_needs_more_cycles():
    records = [runner.measure(job, TILE) for job in GROUPS["nvdla"]]
    assert all(record["ok"] for record in records)
    assert runner.against_nvdla(records, TILE)["speedup"] >= 1.35


@pytest.mark.full
@pytest.mark.parametrize(
    "job", [job for job in network.network_jobs() if job.target], ids=lambda job: job.name
)
def test_transfer_is_right_and_meets_its_target(job):
    record = job.measure(TILE)
    assert record["ok"], record
    assert record["met"], record
