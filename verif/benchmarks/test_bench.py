"""`minimaia bench`: its sums, its checks and its output."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minimaia as mm
from minimaia.cli import main
from minimaia.tools.bench import baselines, jobs, meshes, network, references, runner
from minimaia.tools.bench.probe import probe
from minimaia_hw.spec.config import PRESETS
from minimaia_sim.golden import tensor
from verif.benchmarks import page

TILE = PRESETS["tile"]
JOBS = {job.name: job for group in jobs.groups(seed=0).values() for job in group}


@pytest.fixture
def bench(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        assert main(["bench", "--json", *arguments]) == code
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    ("name", "cycles"),
    [
        ("gemm-512x512x512", 524_288),
        ("gemm-100x70x130", 2 * (100 * 130 + 70 * 130 + 100 * 70) / 16),
        ("gemm-1x576x576", 2 * (576 + 576 * 576 + 576) / 16),
        ("mxfp4-1x1536x576", (2 * 576 + 1536 * 576 * 4.25 / 8 + 2 * 1536) / 16),
        ("add-1048576", 3 * 2 * 2**20 / 16),
        ("attention-4x256x64", 131_072),
        ("mx-mx9-512x512x512", 512**3 / 512),
        ("mx-mxfp4-512x512x512", 512**3 / 1024),
        ("sparse-1x1536x576", (2 * 576 + 1536 * 576 * 18 / 16 + 2 * 1536) / 16),
        ("nvdla-1x576x576", (577 * 576 * 8.25 / 8 + 2 * 576) / 8),
    ],
)
def test_rooflines(name, cycles):
    assert JOBS[name].roofline(JOBS[name].configure(TILE)) == cycles


def test_random_shapes_follow_the_seed_and_count_padding():
    shapes = [
        [(*job.result, job.operands[0].shape[1]) for job in jobs.groups(seed)["random"]] for seed in (0, 1)
    ]
    assert len({*shapes[0], *shapes[1]}) == 40
    assert all(side == 1 or 256 <= side <= 1024 for shape in shapes[0] for side in shape)
    job, (m, n, k) = jobs.groups(0)["random"][1], shapes[0][1]
    assert job.work(TILE) == m * -(-n // 8) * -(-k // 32) > job.roofline(TILE)


def test_a_run_reports_its_counters_and_keeps_its_json(bench):
    result = bench("gemm-128x128x128", "nvdla-32*", "-o", "out.json", "--profile", "profiles")
    assert result == json.loads(Path("out.json").read_text())
    gemm, small = result["jobs"]
    assert gemm["score"] == gemm["share_of_peak"] == 8192 / gemm["cycles"]
    assert (gemm["target"], gemm["met"], gemm["equals_model"]) == (0.82, True, True)
    assert small["baselines"] == {"scalesim_ws": 311, "scalesim_os": 247, "nvdla": 1564}
    assert result["nvdla"] is None
    trace = json.loads(Path("profiles", small["name"], "trace.json").read_text())["otherData"]
    assert (trace["cycles"], trace["config"]["memory_latency"]) == (small["cycles"], 32)


def test_a_reader_that_has_gone_does_not_cost_the_json(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["bench", "nvdla-32x32x32", "-o", "out.json", "--profile", "p"]
    with os.fdopen(writer, "wb") as pipe:
        command = [sys.executable, "-u", "-m", "minimaia", *arguments]
        child = subprocess.run(command, cwd=tmp_path, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert child.returncode == 1
    assert "Broken pipe" not in child.stderr
    assert json.loads((tmp_path / "out.json").read_text())["ok"]


def test_other_configurations_have_no_targets_or_peers(capsys):
    assert main(["bench", "gemm-100x70x130", "--config", "fpga"]) == 0
    out, err = capsys.readouterr()
    assert out.split("\n")[0].split() == ["job", "cycles", "reaches", "estimate", "cycles/s", "check"]
    assert "[1/1] gemm-100x70x130; about" in err


def test_estimated_cycles_are_called_so(capsys):
    assert main(["bench", "gemm-100x70x130", "--backend", "estimate"]) == 0
    assert capsys.readouterr().out.split()[:3] == ["job", "estimated", "cycles"]


def test_the_network_s_bandwidths_are_those_of_nccl_tests(capsys, tmp_path):
    names = ["net-*-16k", "net-copy", "net-overlap"]
    assert main(["bench", *names, "--backend", "estimate", "-o", str(tmp_path / "out.json")]) == 0
    *collectives, copy, overlap = json.loads((tmp_path / "out.json").read_text())["network"]
    assert {x["operation"]: round(x["busbw"] * x["cycles"] / 16384, 6) for x in collectives} == {
        "all_reduce": 1.5,
        "all_gather": 0.75,
        "reduce_scatter": 0.75,
        "all_to_all": 0.75,
        "broadcast": 1,
    }
    assert copy["score"] == pytest.approx(2**18 / copy["cycles"] * 1534 / 1408)
    assert network.LEAST_OVERLAP < overlap["overlap"] < 1
    assert overlap["met"] == (overlap["score"] <= 0.05)
    out = capsys.readouterr().out
    assert out.split()[:7] == ["job", "chips", "bytes", "estimated", "cycles", "algbw", "busbw"]
    assert f"{copy['busbw']:.3f}  {copy['score']:.1%} of 0.918" in out
    assert "7 of 7 results are right" in out


def test_a_wrong_transfer_fails(bench, monkeypatch):
    gather = mm.Pod.all_gather
    monkeypatch.setattr(
        mm.Pod, "all_gather", lambda pod, tensors: gather(pod, [mm.ops.add(x, x) for x in tensors])
    )
    assert bench("net-all_gather-1k", "--backend", "model", code=1)["network"][0]["ok"] is False


def test_every_kernel_is_within_its_bound_on_the_model(bench):
    result = bench("kernels", "--backend", "model")
    # Rounding to BF16 alone uses most of a bound, so one that is far too loose shows here.
    assert [job["name"] for job in result["jobs"] if not 0.1 < job["error_over_bound"] <= 1] == []
    assert {job["cycles"] for job in result["jobs"]} == {None}


def test_a_result_that_differs_from_the_model_fails(bench, monkeypatch):
    monkeypatch.setattr(tensor, "_KEPT", 2.0**8)
    (job,) = bench("nvdla-32x32x32", "-o", "out.json", code=1)["jobs"]
    assert json.loads(Path("out.json").read_text())["ok"] is False
    assert (job["equals_model"], job["ok"]) == (False, False)
    assert job["error_over_bound"] <= 1


def test_a_result_far_from_float64_fails(bench, monkeypatch):
    monkeypatch.setitem(mm.ops.products.ACTIVATIONS, "gelu", mm.vector.gelu_tanh)
    assert bench("gelu-*", "--backend", "model", code=1)["jobs"][0]["error_over_bound"] > 1


def test_a_nan_is_never_within_a_bound():
    assert references.add(np.ones(2), np.ones(2)).worst_error(np.array([2, np.nan])) > 1


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["kernals"], 2, "did you mean kernels?"),
        (["--seed", "-1"], 2, "0 or more"),
        (["simulator", "--backend", "model"], 2, "leave out --backend model"),
        (["--backend", "model", "--profile", "p"], 2, "needs the 'rtl' backend"),
        (["sim-model", "--profile", "p"], 2, "have no profile"),
        (["--list", "-o", "out.json"], 2, "--list runs nothing"),
        (["--list", "--profile", "p"], 2, "--list runs nothing"),
        (["-o", "nowhere/out.json"], 2, "cannot write nowhere/out.json"),
        (["sim-instructions"], 1, "needs valgrind"),
    ],
)
def test_refusals_come_before_any_run(arguments, code, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["bench", *arguments]) == code
    out, err = capsys.readouterr()
    assert message in err
    assert not out
    assert not list(tmp_path.iterdir())


def test_the_probe_runs_the_work_that_it_is_asked_for():
    cost = probe(TILE, "rtl", (64, 64, 64), repeats=3)
    assert 3 * 1024 < cost.clock_cycles < 3 * 3000
    assert cost.native_seconds <= cost.seconds


def test_the_turns_of_a_mesh_are_timed_while_its_tiles_are_busy():
    for turns, share in meshes._take_turns((TILE, 1), (meshes.mesh_of(TILE, 2), 1)):
        assert len(turns) > 10 and share > 0.9
    assert meshes.mesh_of(TILE, 2) == PRESETS["cluster"]


def test_the_mean_against_nvdla_is_geometric():
    records = [{"baselines": {"nvdla": cycles}, "cycles": cycles} for cycles in baselines.NVDLA.values()]
    records[0]["cycles"] /= 512
    assert runner.against_nvdla(records, TILE) == {"speedup": pytest.approx(2), "target": 1.35, "met": True}


def test_the_page_is_written_only_from_a_whole_and_right_run(bench):
    run = {"cycles": 7000, "cosine": 0.5, "share_of_peak": 0.5, "equals_model": True}
    wide, narrow = {"tile": run, "target": 0.8, "ok": True}, run | {"target": 6000, "ok": False}
    models = {"jobs": {"minilm": wide, "minilm_mx9": narrow}}
    result = bench("nvdla-32x32x32")
    with pytest.raises(ValueError, match="needs all"):
        page.render(result, models)
    result["jobs"] = [result["jobs"][0] | {"name": name, "cycles": 1000 + i} for i, name in enumerate(JOBS)]
    result["nvdla"] = runner.against_nvdla(result["jobs"], TILE)
    drawn = [record for record in result["jobs"] if "random" in record["name"]]
    for record in drawn:
        record |= {"score": 0.95, "target": 0.9, "met": True}
    drawn[0] |= {"score": 0.5, "met": False}
    result["cluster"] = runner.cluster_mean(result["jobs"])
    figures = dict.fromkeys(["mean", "worst", "mean_target", "worst_target", "speedup"], 0.02)
    result["estimate"] = figures | {"met": True}
    with pytest.raises(ValueError, match="needs all"):
        page.render(result, models)
    (sample,) = bench("net-broadcast-1k", "--backend", "estimate")["network"]
    result["network"] = [
        sample | {"name": job.name, "operation": job.operation, "target": job.target, "busbw": number}
        for number, job in enumerate(network.network_jobs())
    ]
    text = page.render(result, models)
    assert "| `all_gather` | 3.00 | 4.00 | 5.00 |" in text
    assert text.count("| net-") == 7
    for i, name in enumerate(JOBS):
        listed = "random" not in name and not name.startswith("estimate")
        assert text.count(f"| {name} | {1000 + i:,} |") == listed, name
    assert "20 shapes reach 50.0% to 95.0% of the padded roofline (target 90% each, 1 MISSED)" in text
    assert "20 shapes reach 95.0% to 95.0% of the padded roofline (target 90% each)" in text
    assert "The estimate is off by 2.0% on average" in text
    assert "| 7,000 | 6,000 MISSED |" in text
    with pytest.raises(ValueError, match="was wrong"):
        page.render(result | {"ok": False}, models)
    with pytest.raises(ValueError, match="only version 1"):
        page.render(result | {"version": 2}, models)
    with pytest.raises(ValueError, match="needs `minilm`"):
        page.render(result, {"jobs": {}})
