"""The reference SoC, as `make soc` runs it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

EXAMPLE = Path(__file__).parents[2] / "sw" / "examples" / "soc"
SENTENCE = r"Sentence \d: (\d+) cycles of the chip, (\d+) with the CPU's work\. (\d+) of 2176 words differ"
SENTENCE_BYTES = 4 * (2 * 16 + 2176)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    for package in ("litex", "litedram", "pythondata_cpu_vexriscv", "ziglang"):
        pytest.importorskip(package, reason="it needs the extra `soc`")
    return tmp_path_factory.mktemp("the soc")


@pytest.fixture(scope="module")
def first_run(folder):
    finished = subprocess.run([sys.executable, EXAMPLE / "run.py", folder], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture
def dram(folder, first_run):
    return bytearray((folder / "dram.bin").read_bytes())


@pytest.fixture
def simulate(folder, monkeypatch, capfd):
    monkeypatch.syspath_prepend(EXAMPLE)
    from run import simulate

    return lambda dram: (simulate(folder, bytes(dram)), capfd.readouterr().out)


def test_firmware_gets_the_models_bits_for_two_sentences(first_run, dram):
    runs = [tuple(map(int, numbers)) for numbers in re.findall(SENTENCE, first_run)]
    assert len(runs) == 2
    assert all(0 < chip < whole and wrong == 0 for chip, whole, wrong in runs)
    assert dram[:SENTENCE_BYTES] != dram[SENTENCE_BYTES : 2 * SENTENCE_BYTES]


def test_one_wrong_bit_fails_the_run(simulate, dram):
    dram[SENTENCE_BYTES - 4] ^= 1
    status, output = simulate(dram)
    assert (status, [wrong for *_, wrong in re.findall(SENTENCE, output)]) == (1, ["1", "0"])
