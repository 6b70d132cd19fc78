"""The proof of the NIC's receive window, with fewer chips, places and bits than a chip has."""

import pytest

from minimaia_hw.network.window import Window
from verif.formal.blocks import verify


@pytest.mark.parametrize(("size", "number_bits"), [(4, 4), pytest.param(16, 8, marks=pytest.mark.full)])
def test_each_packet_is_delivered_once(size, number_bits):
    verify("window", {f"{size}_places": Window(2, size, number_bits)})
