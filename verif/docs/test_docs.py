"""The manual is true: its samples run, its links lead somewhere, and its reference matches the spec."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from verif.docs import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SAMPLES = {
    f"{page.name}-{number}": sample
    for page in PAGES
    for number, sample in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S), 1)
}


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.render(), "run `make reference`"


@pytest.mark.parametrize("name", SAMPLES)
def test_sample_runs(name, tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLES[name])
    finished = subprocess.run([sys.executable, "sample.py"], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_the_compiler_s_dumps_are_real(tmp_path):
    subprocess.run([sys.executable, "-c", SAMPLES["compiler.md-1"]], cwd=tmp_path, check=True)
    page = (ROOT / "docs" / "compiler.md").read_text()
    excerpts = re.findall(r"`(\d-\w+\.txt)`.*?^```text\n(.*?)^```", page, re.M | re.S)
    assert len(excerpts) == 3
    for name, excerpt in excerpts:
        lines = iter((tmp_path / "dump" / "0000-gemm" / name).read_text().splitlines())
        assert all(line in lines for line in excerpt.splitlines()), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_every_long_test_has_a_target_in_the_manual():
    targets = dict(re.findall(r"^(test-\w+): FOLDERS := (.*) ##", (ROOT / "Makefile").read_text(), re.M))
    tests = (
        path for path in (ROOT / "verif").glob("*/**/*.py") if re.search(r"mark\.full", path.read_text())
    )
    assert {path.relative_to(ROOT).parts[1] for path in tests} <= set(" ".join(targets.values()).split())
    assert all(f"`{name}`" in (ROOT / "docs" / "verification.md").read_text() for name in targets)
