"""The proofs, for every instance in every preset. See docs/formal.md."""

import pytest

from minimaia_hw.noc.flits import mesh_of, message_flit, request_flit, response_flit
from minimaia_hw.noc.router import Router
from minimaia_hw.spec.config import Config
from verif.formal.blocks import PROPERTIES, verify
from verif.formal.kit.shipped import shipped

pytestmark = pytest.mark.full


@pytest.mark.parametrize("kind", PROPERTIES, ids=lambda kind: kind.__name__)
def test_every_instance(kind):
    verify(kind.__name__, shipped(kind))


def test_a_router_with_all_five_ports():
    """No preset has one: it takes a mesh of at least 3x3."""
    config = Config(mesh_rows=4, mesh_cols=4)
    flits = request_flit, response_flit, message_flit
    verify("five_ports", {flit.__name__: Router(flit(config), mesh_of(config), 5) for flit in flits})
