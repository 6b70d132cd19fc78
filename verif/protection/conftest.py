import pytest

from minimaia_hw.spec.config import PRESETS
from verif.system.support import MESHES

# The small mesh has all that a lone tile has, and L2, junctions and a read queue too.
CONFIGS = {"1x2": MESHES["1x2"], "tile": PRESETS["tile"]}


@pytest.fixture(params=["1x2", pytest.param("tile", marks=pytest.mark.full)])
def config(request):
    return CONFIGS[request.param]
