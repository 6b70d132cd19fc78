"""Test points: what must have happened at a design's ports before its bench may pass."""

import json
from collections import Counter
from enum import Enum
from itertools import product

import numpy as np

REPORT = "coverage.json"
"""The file, beside a simulation's results, with the count of every bin."""
BOTH = (False, True)


class Point:
    """Something to be seen, with a bin for each combination of values on its `axes`.

    A bench declares it as a global, and calls `hit` from code that watches the design, never from code that
    makes stimuli. An axis is an iterable, or a function that gives one for the `Bench`.
    """

    def __init__(self, text, *axes):
        self.text, self._hits = text, Counter()
        self._axes = [axis if callable(axis) and not isinstance(axis, type) else list(axis) for axis in axes]

    def hit(self, *values, when=True):
        """Count the bin with one value for each axis, `when` that holds. Values with no bin are ignored."""
        assert len(values) == len(self._axes), f"{self.text!r} has {len(self._axes)} axes: {values}"
        if when:
            self._hits[values] += 1

    def hit_if(self, **conditions):
        """Count each bin whose condition holds, on a single axis of names."""
        for name, holds in conditions.items():
            self.hit(name, when=holds)

    def hit_each(self, *columns):
        """Count a bin for each row of `columns`: arrays or single values, one for each axis."""
        assert len(columns) == len(self._axes), f"{self.text!r} has {len(self._axes)} axes"
        self._hits.update(
            zip(*(each.ravel().tolist() for each in np.broadcast_arrays(*columns)), strict=True)
        )

    def counts(self, bench):
        bins = product(*(axis(bench) if callable(axis) else axis for axis in self._axes))
        return {", ".join(map(_label, values)): self._hits[values] for values in bins}


def _label(value):
    return value.name if isinstance(value, Enum) else str(value)


def points_of(module):
    """Its globals that are points, and those of the module that it may name `points`."""
    names = vars(module) | (vars(module.points) if hasattr(module, "points") else {})
    return [value for value in names.values() if isinstance(value, Point)]


def save(module, bench, path):
    """Write the counts of all the tests so far."""
    path.write_text(json.dumps({point.text: point.counts(bench) for point in points_of(module)}))


def misses(module, path):
    """A line for each of the module's points that has an empty bin in the report at `path`."""
    report = json.loads(path.read_text()) if path.exists() else {}
    for point in points_of(module):
        empty = [name for name, count in report.get(point.text, {"": 0}).items() if not count]
        if empty:
            shown = "; ".join(empty[:10]) + f" and {len(empty) - 10} more" * (len(empty) > 10)
            yield f"Test point not reached: {point.text}" + f" [{shown}]" * bool(shown)
