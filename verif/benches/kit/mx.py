"""MX blocks that hold every element code."""

import numpy as np

from minimaia_hw.spec.formats import FORMATS, Kind

MX = [name for name, format in FORMATS.items() if format.is_mx]
SCALES = [0, 1, 2, 7, 16, 17, 127, 238, 239, 240, 246, 247, 251, 253, 254, 255]
"""Those under which some format's elements straddle the ends of FP32, with 1 and NaN."""


def pack_codes(codes, format):
    number = sum(int(code) << index * format.element_bits for index, code in enumerate(codes))
    return list(number.to_bytes(format.block_bytes - format.header_bytes, "little"))


def every_code(rng, format, scales):
    """uint8 [blocks, bytes]: each code under each scale and, if the format has them, each microexponent."""
    count, blocks = 1 << format.element_bits, []
    for scale in scales:
        codes = np.resize(rng.permutation(count), max(count, format.block)).reshape(-1, format.block)
        for row in codes:
            micro = int(rng.integers(256))
            headers = (
                [[scale, micro], [scale, micro ^ 0xFF]] if format.kind is Kind.MICROEXPONENT else [[scale]]
            )
            blocks += [header + pack_codes(row, format) for header in headers]
    return np.array(blocks, np.uint8)
