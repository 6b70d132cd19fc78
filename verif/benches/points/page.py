"""Write the benches' test points into docs/coverage.md: `python -m verif.benches.points.page`."""

import re
from importlib import import_module
from pathlib import Path

from verif.benches.kit.coverage import points_of

BENCHES = Path(__file__).parents[1]
PAGE = BENCHES.parents[1] / "docs" / "coverage.md"


def points_by_bench():
    names = sorted(path.stem for path in BENCHES.glob("test_*.py"))
    points = {name.removeprefix("test_"): points_of(import_module(f"verif.benches.{name}")) for name in names}
    return {name: found for name, found in points.items() if found}


def page():
    """The page with its table of test points up to date."""
    rows = [
        f"| `{name}` | {'<br>'.join(point.text for point in points)} |\n"
        for name, points in points_by_bench().items()
    ]
    table = "".join(["| Bench | Test points |\n", "|---|---|\n", *rows])
    return re.sub(r"^\| Bench \| Test points \|\n(\|.*\n)*", lambda _: table, PAGE.read_text(), flags=re.M)


if __name__ == "__main__":
    PAGE.write_text(page())
