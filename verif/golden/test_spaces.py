import numpy as np
import pytest
from numpy.testing import assert_array_equal

from minimaia_hw.spec.config import Config
from minimaia_sim.golden.spaces import CommandFault, Fabric, Far, spaced


@pytest.mark.parametrize("name", ["sram", "memory"])
def test_spaced_rows_behave_as_a_list_of_their_addresses(name, rng):
    """Also where they overlap, wrap, or run off the end."""
    fabrics = [Fabric(Config(memory_mib=1)) for _ in range(2)]
    stores = [fabric.srams[0] if name == "sram" else fabric.memory for fabric in fabrics]
    spaces = stores if name == "sram" else [Far(fabric, 0) for fabric in fabrics]
    end, faults = len(stores[0].data), 0
    for _ in range(300):
        count, size, back = rng.integers(1, [6, 70, 600]).tolist()
        stride = int(rng.choice([0, size - 1, size, size + 9, (1 << stores[0].address_bits) - size]))
        rows = rng.integers(256, size=(count, size), dtype=np.uint8)
        forms = spaced(end - back, stride, count), end - back + stride * np.arange(count)
        outcomes = []
        for space, starts in zip(spaces, forms, strict=True):
            try:
                space.write(starts, rows)
                outcomes.append(space.read(starts, size).tolist())
            except CommandFault as fault:
                outcomes.append((fault.cause, fault.detail))
                faults += 1
        assert outcomes[0] == outcomes[1], (back, stride, count, size)
        assert_array_equal(*(store.data[-1000:] for store in stores))
    assert faults and len({(f.memory.bytes_read, f.memory.bytes_written) for f in fabrics}) == 1
