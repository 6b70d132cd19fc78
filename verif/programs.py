"""A small layer to save as a compiled program, with all that makes a capture hard."""

import struct
import zlib

import numpy as np

import minimaia as mm
from minimaia.device.compiled.file import HEADER, MAGIC

CHECKED = len(MAGIC) + 4 * HEADER.index("constants_checksum")
"""Where the bytes under the first checksum start."""


def layer_inputs(rng):
    return {"ids": rng.integers(50, size=8), "x": rng.normal(size=(8, 32))}


def layer(dev, arrays):
    """Its inputs and outputs. `x` is a strided view, and an explicit program adds to `total` in place."""
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(8, 40))
    wide[::-1, 3:35] = arrays["x"]
    ids, whole, total = dev.tensor(arrays["ids"], "i32"), dev.tensor(wide, "bf16"), dev.tensor(wide[:, 36:])
    hidden = mm.ops.embedding(dev.tensor(rng.normal(size=(50, 40)), "mx9"), ids)
    for _ in range(2):
        weights = dev.tensor(rng.normal(size=(40, 40)) / 6, "mx6")
        hidden = mm.ops.linear(mm.ops.add(hidden, whole), weights, activation="gelu")

    program = mm.Program(dev)
    tile = program.tile(0)
    old, new = tile.buffer((8, 4)), tile.buffer((8, 4))
    loaded, added = tile.semaphore("loaded", initial=1), tile.semaphore("added")
    tile.load(old, total)
    tile.load(new, hidden[:, :4], signal=loaded)
    tile.vector(lambda a, b: a + b, old, old, new, wait=(loaded, 2), signal=added)
    tile.store(total, old, wait=added)
    dev.run(program)
    outputs = {"hidden": hidden[:, ::2], "total": total, "shares": mm.ops.softmax(total)}
    return {"ids": ids, "x": whole[::-1, 3:35]}, outputs


def save_layer(dev, path):
    with dev.capture() as capture:
        inputs, outputs = layer(dev, layer_inputs(np.random.default_rng(0)))
    capture.save(path, inputs=inputs, outputs=outputs)


def resealed(data):
    """The file, with right checksums whatever else it holds."""
    data = bytearray(data)
    (end,) = struct.unpack_from("<I", data, len(MAGIC) + 4 * HEADER.index("constants"))
    struct.pack_into("<I", data, CHECKED, zlib.crc32(data[end:]))
    struct.pack_into("<I", data, CHECKED - 4, zlib.crc32(data[CHECKED:end]))
    return bytes(data)
