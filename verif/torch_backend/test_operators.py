"""The supported operators pass PyTorch's own samples, and the manual lists just those."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from minimaia.aten.lowerings import LOWERINGS
from verif.torch_backend.tolerances import ENTRIES

ROOT = Path(__file__).parents[2]
WITHOUT_SAMPLES = {
    "_index_put_impl",
    "_native_batch_norm_legit_no_training",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_unsafe_index",
    "bernoulli",
    "copy",
    "lift_fresh_copy",
    "native_dropout",
}
"""These are random, or only tracing makes them. The other tests here reach them."""


def run_samples(*options):
    command = [sys.executable, "-m", "verif.torch_backend.opinfo", *options]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    result = json.loads(finished.stdout)
    assert all(entry["samples"] for entry in result["entries"].values())
    assert {name: entry["failures"] for name, entry in result["entries"].items() if entry["failures"]} == {}
    return result


def names(operators):
    return {str(op).split(".")[1] for op in operators}


def test_some_samples_of_every_entry():
    assert list(run_samples("--most", "3")["entries"]) == ENTRIES


@pytest.mark.full
@pytest.mark.parametrize(
    ("mode", "dtype"), [("eager", "float32"), ("graph", "float32"), ("eager", "bfloat16")]
)
def test_every_sample(mode, dtype):
    result = run_samples("--mode", mode, "--dtype", dtype)
    assert names(LOWERINGS) - names(result["lowerings"]) <= WITHOUT_SAMPLES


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
