"""The HTML report, as text and in a real browser."""

import json
import re

import numpy as np
import pytest

import minimaia as mm
from verif.profiler.browser import drawn

MARKUP = '</script><!--<script><b id="planted">$data \\ " \u2028 \x1b[2J'


@pytest.fixture
def profile(dev):
    """A product and a deadlock, with markup for the names of a file and a semaphore."""
    x, program = dev.tensor(np.ones((64, 64)), "bf16"), mm.Program(dev)
    program.tile(0).sync("vector", wait=program.tile(0).semaphore(MARKUP))
    with pytest.raises(mm.DeadlockError), dev.profile() as profile:
        exec(compile("mm.ops.linear(x, x)", '<b id="planted">.py', "exec"), {"mm": mm, "x": x})
        dev.run(program)
    return profile


def test_users_text_stays_text(profile, trace_of, tmp_path):
    *product, stuck = trace_of(profile).slices
    assert stuck["args"]["waits"] == [f'1 of "{MARKUP}"']
    assert stuck["ts"] >= product[-1]["ts"] + product[-1]["dur"]
    page = (tmp_path / "report.html").read_text()
    data = json.loads(re.search(r'type="application/json">([^<]*)</script>', page)[1])
    assert data["version"] == 1
    assert f'1 of "{MARKUP}"' in data["strings"]
    assert not re.search(r"https?:|\b(src|href)=", page)
    assert profile.summary().replace("\n", "").isprintable()


def test_a_save_that_fails_leaves_the_earlier_files(profile, tmp_path):
    (tmp_path / "trace.json").write_text("earlier")
    (tmp_path / "report.html").mkdir()
    with pytest.raises(mm.Error, match=r"cannot write .*report\.html"):
        profile.save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "trace.json"]
    assert (tmp_path / "trace.json").read_text() == "earlier"


def test_the_report_draws_itself_in_chromium(profile, tmp_path):
    body = drawn(profile, tmp_path)
    assert f">Bottleneck: {profile.bottleneck}</h1>" in body
    assert f"<dd>{profile.cycles:,}</dd>" in body
    assert body.count("<circle") == 2
    assert re.search(r'<canvas [^>]*width="[1-9]', body)
    assert body.count('&lt;b id="planted"&gt;') == 2
    assert "<b " not in body
