"""`minimaia mpi`, with stand-in chips."""

import json
import signal
import textwrap

import pytest

from minimaia_sim.rtl import build
from verif.pod import standin
from verif.pod.launch import finish, start
from verif.pod.traffic import storm

STAND_IN = """
import os
from minimaia_sim.rtl import build
from verif.pod import standin
build.chip = standin.design
"""
OPENING = """
import sys
from minimaia_hw.spec.topology import Impairments, make_topology
from minimaia_sim.pod import RtlPod
from verif.pod.standin import *
def quad(chips=4):
    return RtlPod(CONFIG, make_topology("quad", chips), Impairments())
"""


@pytest.fixture
def launch(tmp_path):
    def launch(ranks, script, *arguments, first=""):
        (path := tmp_path / "script.py").write_text(OPENING + textwrap.dedent(script))
        return start(ranks, path, *arguments, first=STAND_IN + textwrap.dedent(first))

    return launch


@pytest.mark.parametrize("ranks", [2, pytest.param(4, marks=pytest.mark.full)])
def test_ranks_change_no_bit_and_no_time(launch, monkeypatch, ranks):
    monkeypatch.setattr(build, "chip", standin.design)
    expected = storm()
    script = "import json; from verif.pod.traffic import storm; print(json.dumps(storm()))"
    status, out, err = finish(launch(ranks, script))
    assert (status, err) == (0, "") and json.loads(out) == expected


def test_pods_in_turn_and_at_once_on_more_ranks_than_chips(launch):
    script = """
        import atexit, numpy as np, pytest
        quad().close()
        one, other = quad(2), quad(3)
        data = np.random.default_rng(0).bytes(32 << 20)
        one.chips[1].write_memory(64, data)
        other.chips[1].write_memory(64, np.arange(4, dtype=np.uint8))
        assert one.chips[1].read_memory(64, len(data)) == data
        assert other.chips[1].read_memory(64, 5) == bytes([0, 1, 2, 3, 0])
        with pytest.raises(ValueError, match="lie outside"):
            one.chips[1].read_memory(1 << 40, 1)
        far = other.chips[2]
        far.trace(True)
        put(far, 1, Reg.BUSY, 9)
        assert list(far.trace(False)) == [(0, 2, 0)] and far.dram_counts() is None
        atexit.register(lambda: print(get(far, 0, Reg.BYTES)))
    """
    first = """
        from minimaia_sim.pod import group
        opened = group.Chips.__init__
        def announce(self, config, numbers, threads):
            sys.stderr.write(f"{os.environ['PMI_RANK']}:{numbers[0]} ")
            sys.stderr.flush()
            opened(self, config, numbers, threads)
        group.Chips.__init__ = announce
    """
    status, out, err = finish(launch(4, script, first=first))
    assert status == 0, err
    assert {word for word in err.split() if word[1:2] == ":"} == {"0:0", "1:1", "2:2", "3:3"}
    assert out == "0\n"


@pytest.mark.parametrize(
    ("ending", "expected", "message"),
    [("sys.exit(7)", 7, ""), ("get(pod.chips[3], 0, 1 << 20)", 1, "ValueError: 0x400000 is not a register")],
)
def test_the_run_ends_as_the_script_does(launch, ending, expected, message):
    status, out, err = finish(launch(2, f"pod = quad(); print(__name__, sys.argv[1:]); {ending}", "--json"))
    assert (status, out) == (expected, "__main__ ['--json']\n")
    assert (
        message in err and ("script.py" in err) == bool(message) and "died" not in err and "runpy" not in err
    )


@pytest.mark.parametrize(
    ("rank", "death"), [(2, "os.kill(os.getpid(), 9)"), (1, "1 // 0"), (0, "os._exit(3)")]
)
def test_a_rank_that_dies_is_named_and_ends_the_run(launch, rank, death):
    first = f"""
        from minimaia_sim.pod import group
        if os.environ["PMI_RANK"] == "{rank}":
            group.Chips.run_until = lambda *_: {death}
    """
    status, _, err = finish(launch(3, "quad().wait(0)", first=first))
    assert status != 0 and [line for line in err.splitlines() if "died" in line] == [
        f"minimaia: rank {rank} died"
    ]
    assert ("ZeroDivisionError" in err) == (death == "1 // 0")


def test_ctrl_c_reaches_only_the_script_and_leaves_its_pod_working(launch):
    script = """
        pod = quad()
        put(pod.chips[3], 0, Reg.BUSY, 2**32 - 1)
        try:
            print("running", flush=True)
            pod.wait(2**32)
        except KeyboardInterrupt:
            put(pod.chips[3], 0, Reg.BUSY, 5)
            pod.wait(2**32)
            print("recovered", get(pod.chips[3], 0, Reg.BUSY))
    """
    process = launch(2, script)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    status, out, _ = finish(process)
    assert status == 0 and "recovered 0" in out


def test_without_mpiexec_it_runs_the_script(launch):
    assert finish(launch(None, "print(quad().cycles)"))[:2] == (0, "0\n")


def test_without_the_extra_it_says_what_to_install(launch):
    status, _, err = finish(launch(None, "", first="sys.modules['mpi4py'] = None"))
    assert status == 1 and "pip install 'minimaia[mpi]'" in err


def test_a_missing_script_is_reported_once(tmp_path):
    status, _, err = finish(start(2, tmp_path / "absent.py"))
    assert (status, err.count("there is no such file")) == (2, 1)
