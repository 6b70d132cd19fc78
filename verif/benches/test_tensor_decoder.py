"""`Decoder`: stored operands to BF16."""

import cocotb
import numpy as np
import pytest

from minimaia_hw.spec.formats import F32, FORMATS
from minimaia_hw.tensor.decoder import Decoder, part_bytes
from minimaia_hw.tensor.panels import step_elements
from minimaia_sim.golden import codec
from verif import corners
from verif.benches.kit import mx
from verif.benches.kit.bench import start
from verif.benches.kit.memories import to_int
from verif.benches.kit.streams import Source


def design(config):
    return Decoder(config)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
def test_decoder(simulate, preset):
    simulate(preset)


def flush(halves):
    """As the array sees BF16 values: subnormals are zero, and zeros have no sign."""
    return np.where(halves & 0x7F80, halves, 0)


async def check(bench, raw, format, expected):
    """Send the bytes `raw` as the loader cuts them, and compare with the BF16 bits `expected`."""
    elements, most, beats = step_elements(bench.config), part_bytes(bench.config), []
    if format.block > elements:
        # The second half of a block comes with the byte before it.
        half, blocks = format.block_bytes // 2, raw.reshape(-1, format.block_bytes)
        entries = np.stack([blocks[:, : half + 1], blocks[:, half:]], axis=1).reshape(-1, half + 1)
    else:
        entries = raw.reshape(-1, format.row_bytes(elements))
    source = Source(bench, bench.ports.i, 0.05)
    for index, bytes_ in enumerate(entries):
        entry = {"index": index % 128, "format": format.code, "live": elements}
        for at in range(0, len(bytes_), most):
            tag = {"entry": entry, "part": at // most, "last": at + most >= len(bytes_)}
            source.send([{"data": to_int(bytes_[at : at + most].tobytes()), "tag": tag}])

    out = bench.ports.o
    bench.each_cycle(lambda: out.valid.bits() and beats.append(out.payload.get()["values"]))
    await bench.until(lambda: len(beats) == len(entries), "the entries", 100_000)
    for bytes_, beat, wanted in zip(entries, beats, flush(expected).reshape(len(entries), -1), strict=True):
        actual = flush(np.frombuffer(beat.to_bytes(2 * elements, "little"), "<u2"))
        assert actual.tolist() == wanted.tolist(), f"{format.name} bytes {bytes_.tobytes().hex(' ')}"


@cocotb.test()
@cocotb.parametrize(name=mx.MX)
async def every_element_code_is_decoded_under_extreme_scales(dut, name):
    bench, format = await start(dut), FORMATS[name]
    raw = mx.every_code(bench.rng, format, mx.SCALES)
    values = codec.decode(raw, format, format.block)
    await check(bench, raw, format, (values.view(np.uint32) >> 16).astype(np.uint16))


@cocotb.test()
async def f32_is_rounded_to_nearest_even(dut):
    bench = await start(dut)
    bits = corners.float_bits(bench.rng, 4096)
    await check(bench, bits.view(np.uint8), F32, codec.round_to_bf16(bits))
