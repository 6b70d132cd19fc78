"""The supported operators pass PyTorch's own samples, and the manual lists just those."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from minimaia.aten.lowerings import LOWERINGS
from verif.torch_backend.tolerances import ENTRIES, ONLY_FP32

ROOT = Path(__file__).parents[2]
WITHOUT_SAMPLES = {
    "_embedding_bag",
    "_embedding_bag_backward",
    "_embedding_bag_per_sample_weights_backward",
    "_grouped_mm",
    "_index_put_impl",
    "_logcumsumexp",
    "_native_batch_norm_legit_no_training",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_unsafe_index",
    "_unsafe_index_put",
    "bernoulli",
    "copy",
    "embedding_dense_backward",
    "lift_fresh_copy",
    "multinomial",
    "native_dropout",
}
"""These are random, have no entry, or come only from tracing or autograd. Other tests reach them."""


def output_of(program, *options):
    command = [sys.executable, "-m", f"verif.torch_backend.{program}", *options]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def sweep(options):
    """Returns the number of samples that ran."""
    entries = [json.loads(line) for line in output_of("sweep", *options.split()).splitlines()]
    assert {entry["name"]: entry["failures"] for entry in entries if entry["failures"]} == {}
    samples = sum(entry["samples"] for entry in entries)
    assert sum(entry["left_out"] for entry in entries) < samples / 10
    return samples


def run_samples(*options):
    result = json.loads(output_of("opinfo", *options))
    assert all(entry["samples"] for entry in result["entries"].values())
    assert {name: entry["failures"] for name, entry in result["entries"].items() if entry["failures"]} == {}
    return result


def names(operators):
    return {str(op).split(".")[1] for op in operators}


def test_some_samples_of_every_entry():
    assert list(run_samples("--most", "3")["entries"]) == ENTRIES


@pytest.mark.full
@pytest.mark.parametrize(
    ("mode", "dtype"),
    [("eager", "float32"), ("graph", "float32"), ("eager", "bfloat16"), ("graph", "float16")],
)
def test_every_sample(mode, dtype):
    result = run_samples("--mode", mode, "--dtype", dtype)
    not_run = set() if dtype == "float32" else set(ONLY_FP32)
    assert names(LOWERINGS) - names(result["lowerings"]) <= WITHOUT_SAMPLES | not_run


@pytest.mark.parametrize("options", ["--mode eager --variant gradient", "--mode graph"])
def test_a_sample_of_all_operators_and_modules(options):
    assert sweep(f"{options} --every 13 --most 2") > 50


@pytest.mark.full
@pytest.mark.parametrize(
    "options",
    [
        *(f"--mode {mode} --most 6" for mode in ("eager", "graph")),
        *(
            f"--mode {mode} --variant {variant}"
            for mode in ("eager", "graph")
            for variant in ("inplace", "out")
        ),
        *(f"--dtype {dtype}" for dtype in ("bfloat16", "float16", "complex64", "int64", "bool")),
        "--mode graph --dtype int64",
        "--variant gradient",
        "--mode compiled --most 1",
        "--mode compiled --most 1 --variant gradient",
    ],
)
def test_all_operators_and_modules_run_or_fall_back(options):
    assert sweep(options) > 300


@pytest.mark.full
def test_the_share_of_operators_on_the_device_meets_its_target():
    command = [sys.executable, "-m", "verif.benchmarks.operators"]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout[-200:] + finished.stderr


def test_operators_that_only_tracing_makes(strict):
    aten, x = torch.ops.aten, torch.randn(2, 3)
    for function in (
        lambda x: aten.copy(x, x[1]),
        lambda x: aten.lift_fresh_copy(x.t()),
        lambda x: aten._unsafe_index(x, [None, torch.tensor([2, 0])]),
        lambda x: aten._native_batch_norm_legit_no_training(x, x[0], x[1], x[1], x[0].abs(), 0.1, 1.0)[0],
    ):
        torch.testing.assert_close(function(x.to("minimaia")).cpu(), function(x), rtol=0, atol=2**-13)


def test_the_manual_lists_the_operators():
    table = (ROOT / "docs" / "pytorch.md").read_text().split("| Kind | ATen operators |")[1].split("\n\n")[0]
    assert set(" ".join(re.findall(r"`([^`]+)`", table)).split()) == names(LOWERINGS)
