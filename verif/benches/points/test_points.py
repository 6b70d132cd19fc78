"""The counting of test points."""

from types import SimpleNamespace

import numpy as np

from minimaia_hw.spec.commands import Engine
from verif.benches.kit import coverage
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.points import listing

BLOCKS = {"parts", "sram", "sync", "control", "noc", "hub", "tensor", "vector", "dma", "board"}
BLOCKS |= {"network", "transport"}


def test_every_block_has_points():
    assert {name.split("_")[0] for name in listing.points_by_bench()} >= BLOCKS


def test_the_points_of_a_bench_have_different_texts():
    for name, points in listing.points_by_bench().items():
        assert len({point.text for point in points}) == len(points), name


def test_each_empty_bin_is_a_miss(tmp_path):
    plain, crossed = Point("Plain"), Point("Crossed", Engine, BOTH)
    sized = Point("Sized", lambda bench: range(bench.size))
    module, path = SimpleNamespace(a=plain, b=crossed, points=SimpleNamespace(c=sized)), tmp_path / "report"

    def misses():
        coverage.save(module, SimpleNamespace(size=3), path)
        return [line.removeprefix("Test point not reached: ") for line in coverage.misses(module, path)]

    assert len(list(coverage.misses(module, path))) == 3, "with no report, nothing was reached"
    plain.hit(when=False)
    crossed.hit_each(np.arange(4), [[0], [2]])
    crossed.hit_each([0, 1, 3], True)
    sized.hit(1)
    assert misses() == ["Plain", "Crossed [TENSOR, True]", "Sized [0; 2]"]
    plain.hit()
    crossed.hit(Engine.TENSOR, 1)
    sized.hit_each([0, 2])
    assert misses() == []
