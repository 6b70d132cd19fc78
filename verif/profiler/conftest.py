import json

import pytest

import minimaia as mm


@pytest.fixture
def dev():
    with mm.Device("tile") as device:
        yield device


class Trace:
    """A saved trace as a viewer reads it: arrows belong to the slices around their two ends."""

    def __init__(self, directory):
        document = json.loads((directory / "trace.json").read_text())
        self.about, events = document["otherData"], document["traceEvents"]
        self.slices = [event for event in events if event["ph"] == "X"]
        self.threads = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
        starts, ends = ({e["id"]: e for e in events if e["ph"] == phase} for phase in "sf")
        assert starts.keys() == ends.keys()
        assert all(starts[key]["ts"] < ends[key]["ts"] for key in starts)
        self.arrows = [(self._around(starts[k]), self._around(ends[k]), starts[k]["name"]) for k in starts]

    def on(self, engine):
        return [event for event in self.slices if event["cat"] == engine]

    def _around(self, end):
        (found,) = [s for s in self.slices if s["tid"] == end["tid"] and 0 < end["ts"] - s["ts"] < s["dur"]]
        return found


@pytest.fixture
def trace_of(tmp_path):
    def save(profile):
        profile.save(tmp_path)
        return Trace(tmp_path)

    return save
