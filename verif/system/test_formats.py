"""Every format through the device's own conversions, and every pair of them through the tensor unit."""

import gfloat
import numpy as np
import pytest

import minimaia as mm
from verif import corners
from verif.golden.test_codec import MAGNITUDE_BITS, microexponent_block, oracle
from verif.system.drawn import stored
from verif.system.support import FORMATS, MX_FORMATS, assert_product, assert_same_bits

OPERANDS = ["f32", "bf16", "f16", *MX_FORMATS]


def quantised(name, block):
    if name in MAGNITUDE_BITS:
        return microexponent_block(block.tolist(), MAGNITUDE_BITS[name])[1]
    return gfloat.quantize_block(oracle(name), block, gfloat.compute_scale_amax)


@pytest.mark.filterwarnings("ignore:overflow")  # -2 in `mxint8`, under the largest scale.
@pytest.mark.parametrize("name", MX_FORMATS)
def test_host_and_device_quantise_as_the_oracles_do(device, rng, name):
    """With ties, saturation, values just below a power of two, and tiny blocks."""
    blocks = corners.mx_blocks(rng, FORMATS[name], 300, finite=True)
    expected = np.float32([quantised(name, block) for block in np.float64(blocks)])
    for config in ("tile", "fpga"):
        dev = device(config, "rtl")
        on_host, on_device = dev.tensor(blocks, name), mm.ops.cast(dev.tensor(blocks), name)
        assert dev.runtime.download(on_device.storage, on_device.view) == dev.runtime.download(
            on_host.storage, on_host.view
        )
        assert_same_bits(on_device.numpy(), expected)
        assert_same_bits(mm.ops.cast(on_host, "f32").numpy(), expected)


@pytest.mark.parametrize("a", OPERANDS)
def test_every_pair_of_operand_formats(everywhere, model, rng, a):
    for b in OPERANDS:
        x, w = (rng.normal(size=(rows, 77)) * 2.0 ** rng.integers(-6, 6, (rows, 77)) for rows in (5, 11))
        result = everywhere(lambda dev, x=x, w=w, b=b: mm.ops.linear(dev.tensor(x, a), dev.tensor(w, b)))
        left, right = (stored(model, stored(model, *operand), "bf16") for operand in ((x, a), (w, b)))
        assert_product(result, left, right.T)
