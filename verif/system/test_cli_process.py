"""The command line among pipes, links, permissions, signals and terminals."""

import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from minimaia.cli import main
from minimaia.driver import progress

A, B = np.arange(-6, 6).reshape(3, 4), np.arange(20).reshape(4, 5) % 7
MATMUL = ["matmul", "--backend", "model", "-o", "c.npy"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_fp8_weights(dtype):
    save_file({"other": np.ones(3), "w": B.astype(dtype)}, "w.safetensors")
    assert main([*MATMUL, "a.npy", "w.safetensors:w"]) == 0
    np.testing.assert_array_equal(np.load("c.npy"), A @ B)


def test_an_array_that_numpy_saved_without_its_type(capsys):
    np.save("b.npy", B.astype(ml_dtypes.bfloat16))
    assert main([*MATMUL, "a.npy", "b.npy"]) == 2
    assert "bfloat16: use float32 or safetensors" in capsys.readouterr().err


@pytest.mark.parametrize(("a", "b"), [(A, B), (A[0], B[:, 0]), (A[:0], B)])
def test_the_output_may_be_a_pipe(a, b):
    np.savez("in.npz", a=a, b=b)
    os.mkfifo("c.npy")
    with os.fdopen(os.open("c.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert main([*MATMUL, "in.npz:a", "in.npz:b"]) == 0
        np.testing.assert_array_equal(np.load(io.BytesIO(pipe.read())), np.float32(a @ b), strict=True)


def test_an_input_that_is_a_pipe_is_named_as_one(capsys):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDWR), "wb"):
        assert main([*MATMUL, "a.npy", "pipe"]) == 2
    assert "it is a pipe" in capsys.readouterr().err


def test_an_output_that_links_to_itself(capsys):
    Path("c.npy").symlink_to("c.npy")
    assert main([*MATMUL, "a.npy", "b.npy"]) == 2
    assert "cannot write c.npy" in capsys.readouterr().err


def test_a_private_output_stays_private():
    Path("c.npy").touch(0o600)
    assert main([*MATMUL, "a.npy", "b.npy"]) == 0
    assert Path("c.npy").stat().st_mode & 0o777 == 0o600


def run_with(patch, *arguments):
    script = f"import signal, sys, minimaia.cli\n{patch}\nsys.exit(minimaia.cli.main())"
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120
    )


def test_termination_leaves_no_draft():
    before = set(Path().iterdir())
    patch = "minimaia.ops.matmul = lambda *_: signal.raise_signal(signal.SIGTERM)"
    result = run_with(patch, *MATMUL, "a.npy", "b.npy")
    assert (result.returncode, result.stderr) == (128 + signal.SIGTERM, "")
    assert set(Path().iterdir()) == before


def test_ctrl_c_during_elaboration_says_only_that():
    patch = """
from minimaia_hw.tile import Tile
elaborate = Tile.elaborate
def interrupted(*arguments):
    elaborate(*arguments)
    raise KeyboardInterrupt
Tile.elaborate = interrupted
"""
    result = run_with(patch, "verilog", "--config", "fpga", "-o", "out")
    assert (result.returncode, result.stderr) == (130, "minimaia: interrupted\n")


@pytest.mark.parametrize("terminal", [False, True])
def test_work_of_unknown_length_shows_only_on_a_terminal(monkeypatch, terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    with progress.busy("converting"):
        deadline = time.monotonic() + (30 if terminal else 0.3)
        while not stderr.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert ("converting" in stderr.getvalue()) == terminal
