"""The proof of the NIC's receive window. Its numbers and bitmaps have their real sizes, for a few chips."""

import pytest

from minimaia_hw.network.window import Window
from verif.formal.blocks import verify


@pytest.mark.parametrize("chips", [2, pytest.param(4, marks=pytest.mark.full)])
def test_each_packet_is_delivered_once(chips):
    verify("window", {f"{chips}_chips": Window(chips)})
