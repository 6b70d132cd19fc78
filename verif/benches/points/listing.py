"""List the benches' test points: `python -m verif.benches.points.listing`."""

from importlib import import_module
from pathlib import Path

from verif.benches.kit.coverage import points_of

BENCHES = Path(__file__).parents[1]


def points_by_bench():
    names = sorted(path.stem for path in BENCHES.glob("test_*.py"))
    points = {name.removeprefix("test_"): points_of(import_module(f"verif.benches.{name}")) for name in names}
    return {name: found for name, found in points.items() if found}


if __name__ == "__main__":
    for bench, points in points_by_bench().items():
        print(bench, *(point.text for point in points), sep="\n  ")
