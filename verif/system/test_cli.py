"""The command line."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import minimaia as mm
from minimaia.cli import main

A, B = np.arange(-6, 6).reshape(3, 4), np.arange(20).reshape(4, 5)
MATMUL = ["matmul", "--backend", "model", "-o", "c.npy"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.asfortranarray(A, ">f8"))
    np.save("b.npy", B)
    np.savez_compressed("both.npz", a=A.astype(np.float16), **{"kernel:0": B})
    np.savez("one.npz", B)
    save_file({"a": A.astype(ml_dtypes.bfloat16), "weight": np.float32(B.T).copy()}, "model.safetensors")


@pytest.mark.parametrize(
    "operands",
    [
        ["a.npy", "b.npy"],
        ["both.npz:a", "both.npz:kernel:0"],
        ["model.safetensors:a", "one.npz"],
        ["a.npy", "model.safetensors:weight", "--transpose-b", "--format", "mx9"],
    ],
)
def test_matmul_reads_every_kind_of_file(operands, capsys):
    assert main([*MATMUL, *operands]) == 0
    np.testing.assert_array_equal(np.load("c.npy"), np.float32(A @ B), strict=True)
    assert "60 MACs" in capsys.readouterr().out


def test_matmul_on_the_rtl_as_a_process():
    command = [sys.executable, "-m", "minimaia", "matmul", "a.npy", "b.npy", "-o", "c.npy", "--json"]
    result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert result["utilisation"] == 60 / 256 / result["cycles"]
    np.testing.assert_array_equal(np.load("c.npy"), A @ B)


@pytest.mark.full
def test_waves():
    assert main(["matmul", "a.npy", "b.npy", "-o", "c.npy", "--config", "fpga", "--waves", "run.fst"]) == 0
    assert Path("run.fst").stat().st_size > 1000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.npy", "b.npy"], "cannot read missing.npy: No such file"),
        (["both.npz", "b.npy"], "as FILE:KEY. It holds a, kernel:0"),
        (["a.npy", "model.safetensors:wieght"], "no array 'wieght'. It holds weight"),
        (["a.npy:a", "b.npy"], "takes no key"),
        (["objects.npy", "b.npy"], "pickles are refused"),
        (["list.pkl", "b.npy"], "pickles are refused"),
        (["complex.npy", "b.npy"], "real numbers, not complex128"),
        (["cut.npy", "b.npy"], "cannot read cut.npy"),
        (["cut.npz:a", "b.npy"], "cannot read cut.npz"),
        (["cut.safetensors:a", "b.npy"], "cannot read cut.safetensors"),
        (["a.npy", "a.npy"], "not (3, 4) and (3, 4). Try with --transpose-b"),
        (["a.npy", "b.npy", "--config", "tlie"], "did you mean tile?"),
        (["a.npy", "b.npy", "--waves", "w.fst"], "only the 'rtl' backend"),
        (["a.npy", "b.npy", "-o", "nowhere/c.npy"], "cannot write nowhere/c.npy"),
        (["a.npy", "b.npy", "-o", "."], "Is a directory"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(arguments, message, capsys):
    np.save("objects.npy", np.array([{}]))
    np.save("complex.npy", A * 1j)
    Path("list.pkl").write_bytes(pickle.dumps([1]))
    for name in ("a.npy", "both.npz", "model.safetensors"):
        Path(name).with_stem("cut").write_bytes(Path(name).read_bytes()[:-30])
    Path("c.npy").write_text("earlier")
    before = set(Path().iterdir())

    assert main([*MATMUL, *arguments]) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert not out
    assert set(Path().iterdir()) == before
    assert Path("c.npy").read_text() == "earlier"


@pytest.mark.parametrize(("error", "code"), [(mm.DeviceError("bus error"), 1), (KeyboardInterrupt(), 130)])
def test_a_run_that_stops_leaves_no_output(monkeypatch, error, code):
    def fail(*_):
        raise error

    monkeypatch.setattr(mm.ops, "matmul", fail)
    before = set(Path().iterdir())
    assert main([*MATMUL, "a.npy", "b.npy"]) == code
    assert set(Path().iterdir()) == before


def test_demo_on_the_rtl(capsys):
    assert main(["demo", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["equals_model"] is True
    assert result["cycles"] < 400_000
    assert result["utilisation"] > 0.8


def test_demo_fails_when_its_result_is_wrong(monkeypatch, capsys):
    assert main(["demo", "--backend", "model"]) == 0
    monkeypatch.setitem(mm.ops.products.ACTIVATIONS, "gelu", mm.vector.relu)
    assert main(["demo", "--backend", "model"]) == 1
    verdicts = [line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("result")]
    assert verdicts == ["PASS", "FAIL"]


def test_verilog_refuses_a_file_for_its_directory():
    assert main(["verilog", "-o", "a.npy"]) == 2


def test_doctor_says_what_is_missing(monkeypatch, tmp_path, capsys):
    assert main(["doctor"]) == 0
    capsys.readouterr()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["doctor", "--json"]) == 1
    checks = {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert not checks["g++"]["ok"]
    assert checks["g++"]["remedy"]
