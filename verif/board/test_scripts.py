"""Host scripts and commands on the board's Verilog, which they reach only through its UART pins."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minimaia as mm
from minimaia.cli import main
from minimaia_hw.boards.protocol import DEFAULT_BAUD
from minimaia_hw.boards.ulx3s import bit_period
from minimaia_hw.spec.config import PRESETS
from minimaia_sim.rtl.board import SimulatedBoard

EXAMPLES = Path(__file__).parents[2] / "sw" / "examples"


def test_the_first_example_runs_unchanged(board, capsys):
    assert main(["board", "--port", board.port, str(EXAMPLES / "first_matmul.py")]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("correct: 6,291,456 MACs in ")
    assert f"the board on {board.port}, with the configuration fpga, replaces the RTL" in err
    assert "replaced nothing" not in err


def test_a_script_that_leaves_the_board_unused_is_told_so(tmp_path, capsys):
    (script := tmp_path / "script.py").write_text("import minimaia as mm\nmm.Device(backend='model').close()")
    assert main(["board", "--port", str(tmp_path / "absent"), str(script)]) == 0
    assert "never opened the RTL, so the board replaced nothing" in capsys.readouterr().err


def test_so_is_one_that_exits_and_it_keeps_its_status(tmp_path, capsys):
    (script := tmp_path / "script.py").write_text("import sys\nsys.exit(3)")
    with pytest.raises(SystemExit, match="3"):
        main(["board", "--port", str(tmp_path / "absent"), str(script)])
    assert "replaced nothing" in capsys.readouterr().err


def test_all_four_engines_give_the_models_bits_at_the_real_bit_rate(rng):
    x, w, bias = (rng.standard_normal(shape) for shape in ((2, 32), (3, 32), (3,)))

    def layer(dev):
        operands = dev.tensor(x, "bf16"), dev.tensor(w, "mxfp4"), dev.tensor(bias)
        return mm.ops.linear(*operands, activation="gelu").numpy()

    with (
        SimulatedBoard(PRESETS["fpga"], period=bit_period(DEFAULT_BAUD)) as board,
        mm.Device("fpga", "serial", port=board.port) as dev,
        mm.Device("fpga", "model") as model,
    ):
        assert_array_equal(layer(dev), layer(model))


def test_memory_is_the_boards_whatever_the_configuration_says(board):
    with mm.Device("fpga", "serial", port=Path(board.port), baud=115_200) as dev:
        kept = dev.empty(64 * 1024)
        with pytest.raises(mm.OutOfMemoryError, match=r"of its 270,336.*smaller parts"):
            dev.empty(2048)
        assert_array_equal(mm.ops.relu(dev.tensor([-1, 2])).numpy(), [0, 2])
        del kept


def test_hosts_take_turns(board):
    with mm.Device("fpga", "serial", port=board.port) as dev:
        mm.ops.exp(dev.empty(1000))
        with pytest.raises(mm.ConfigError, match="another program or Device has it open"):
            mm.Device("fpga", "serial", port=board.port)
    with pytest.raises(mm.ConfigError, match="It is the preset 'fpga'"):
        mm.Device("tile", "serial", port=board.port)
    with mm.Device("fpga", "serial", port=board.port) as dev:
        assert_array_equal(mm.ops.relu(dev.tensor([-1, 2])).numpy(), [0, 2])


def test_a_script_keeps_its_arguments_and_its_model(tmp_path, capsys):
    script = tmp_path / "my script.py"
    script.write_text(
        "import sys, minimaia as mm\n"
        "with mm.Device() as board, mm.Device(backend='model') as model:\n"
        "    print(sys.argv[1:], board.config.macs_per_cycle, model.config.macs_per_cycle)\n"
    )
    assert main(["board", "--simulate", str(script), "--port", "x"]) == 0
    assert capsys.readouterr().out == "['--port', 'x'] 64 256\n"


def test_a_simulated_board_serves_other_processes_until_ctrl_c(tmp_path, capsys):
    a, c = tmp_path / "a.npy", tmp_path / "c.npy"
    np.save(a, matrix := np.arange(9.0).reshape(3, 3))
    command = [sys.executable, "-m", "minimaia", "board", "--simulate"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            where = ["--port", server.stdout.readline().split()[1], "--config", "fpga"]
            assert main(["board", *where, "--json"]) == 0
            assert json.loads(capsys.readouterr().out)["memory_bytes"] == 264 * 1024
            assert main(["matmul", str(a), str(a), "-o", str(c), "--backend", "serial", *where]) == 0
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 130
    assert_array_equal(np.load(c), matrix @ matrix)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either --port"),
        (["--simulate", "--port", "x"], "either --port"),
        (["--port", ""], "either --port"),
        (["--simulate", "."], "it is a directory"),
        (["--simulate", "absent.py"], "cannot run absent.py"),
    ],
)
def test_the_board_command_refuses(arguments, message, capsys):
    assert main(["board", *arguments]) == 2
    assert message in capsys.readouterr().err
