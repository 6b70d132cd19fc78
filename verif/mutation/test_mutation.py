"""The mutation run, and the checks of its method."""

import subprocess
import sys
from pathlib import Path

import pytest

from verif.mutation.draw import draw
from verif.mutation.faults import Mutant, Site
from verif.mutation.run import CAUGHT, EXCUSED, SURVIVED, reasons, report


def mutants(file, count, line=1):
    return [Mutant(Site(file, f"a & b{index}", 1, line), "| for &") for index in range(count)]


@pytest.mark.full
def test_the_tests_catch_the_mutants(capsys):
    """In a process of its own, which imports the hardware with hooks."""
    command = [sys.executable, "-m", "verif.mutation"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(run.stdout.split()[1]) >= 100, "too few were drawn"
    with capsys.disabled():
        print(run.stdout[run.stdout.rindex("\nblock ") :])


def test_the_draw_follows_the_sizes_of_blocks_and_outlives_an_edit():
    others = {
        "hub": mutants("hub/a.py", 300),
        "top": mutants("tile.py", 10),
        "mesh": mutants("noc/a.py", 100),
    }
    drawn = draw({"dma": mutants("dma/a.py", 690)} | others, count=100)
    assert [len(each) for each in drawn.values()] == [69, 30, 4, 10]
    edited = draw({"dma": mutants("dma/a.py", 700, line=9)[::-1]} | others, count=100)
    assert len({each.id for each in drawn["dma"]} - {each.id for each in edited["dma"]}) <= 3


@pytest.mark.parametrize(("caught", "met"), [(19, True), (18, False)])
def test_harmless_mutants_count_neither_way(caught, met):
    verdicts = [SURVIVED] + [CAUGHT] * caught + [EXCUSED] * 50
    assert report({"dma": dict(zip(mutants("dma/a.py", len(verdicts)), verdicts, strict=True))}) == met


def test_every_harmless_mutant_has_a_reason():
    assert all(len(reason.split()) >= 5 for reason in reasons().values())
