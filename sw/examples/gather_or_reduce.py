"""Two ways to run gelu(x @ w1.T) @ w2.T on four tiles, side by side.

Maia's way is `mm.ops.mlp`: tiles own output columns of both layers, and all-gather quantised activations.
The usual way is below: tiles own hidden columns, so the second layer is split along K, and they all-reduce
FP32 partial sums.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import minimaia as mm

SHAPES = [(8, 192, 768, 192), (128, 128, 512, 128), (128, 64, 1024, 64), (128, 256, 256, 256)]
"""Rows, and the three widths. `split_k` needs x and a tile's weights to fit its SRAM."""
PANEL, BLOCK = 32, 64


def split_k(dev: mm.Device, x: mm.Tensor, w1: mm.Tensor, w2: mm.Tensor) -> mm.Tensor:
    (rows, depth), width = x.shape, w2.shape[0]
    program, y = mm.Program(dev), dev.empty((rows, width))
    tiles, hub = [program.tile(number) for number in range(dev.config.tiles)], program.hub
    panel, own = min(rows, PANEL), w1.shape[0] // len(tiles)

    def buffers(shape: tuple[int, ...], format: str = "f32") -> list[Any]:
        return [tile.buffer(shape, format) for tile in tiles]

    def semaphores(name: str, initial: int = 0) -> list[Any]:
        return [tile.semaphore(name, initial) for tile in tiles]

    ups, downs = buffers((own, depth), "bf16"), buffers((width, own), "bf16")
    inputs, partials = buffers(x.shape, "bf16"), buffers((2, panel, width))
    sums, hidden = buffers((panel, own)), buffers((panel, own), "bf16")
    loaded, arrived, summed, activated, partial = map(semaphores, ("w", "x", "summed", "gelu", "partial"))
    stored, staged = semaphores("stored", 2), hub.semaphore("staged")
    shared, blocks = hub.buffer(x.shape, "bf16"), [slice(at, at + BLOCK) for at in range(0, own, BLOCK)]

    def finish(row: int) -> None:
        slot = [each[row // panel % 2] for each in partials]
        mm.collectives.all_reduce(slot, slot, wait=partial)
        part = panel // len(tiles)
        parts = [each[number * part : (number + 1) * part] for number, each in enumerate(slot)]
        program.gather(y[row : row + panel], parts, signal=stored)

    for n, tile in enumerate(tiles):
        mine = slice(n * own, (n + 1) * own)
        for block in blocks:
            tile.load(ups[n][block], w1[mine][block], signal=loaded[n])
        for block in blocks:
            tile.load(downs[n][:, block], w2[:, mine][:, block], signal=loaded[n])

    for row in range(0, rows, panel):
        slot, some = row // panel % 2, slice(row, row + panel)
        hub.load(shared[some], x[some], signal=staged)
        hub.store([each[some] for each in inputs], shared[some], wait=staged, signal=arrived)
        for n, tile in enumerate(tiles):
            weights = [loaded[n]] if row == 0 else []
            tile.sync("tensor", wait=arrived[n])
            for block in blocks:
                tile.matmul(sums[n][:, block], inputs[n][some], ups[n][block], wait=weights, signal=summed[n])
                tile.vector(
                    mm.vector.gelu,
                    hidden[n][:, block],
                    sums[n][:, block],
                    wait=summed[n],
                    signal=activated[n],
                )
            tile.sync("tensor", wait=stored[n])
            for block in blocks:
                ends: dict[str, Any] = {"first": block is blocks[0], "last": block is blocks[-1]}
                tile.matmul(
                    partials[n][slot],
                    hidden[n][:, block],
                    downs[n][:, block],
                    wait=[activated[n], *weights],
                    **ends,
                )
            tile.sync("tensor", signal=partial[n])
        # A panel late, so that its sums do not hold up this panel's GELU in the vector queue.
        if row:
            finish(row - panel)
    finish(rows - panel)
    dev.run(program)
    return y


SCHEMES: dict[str, Callable[..., mm.Tensor]] = {
    "gather mx9": lambda dev, *operands: mm.ops.mlp(*operands, exchange="mx9"),
    "gather bf16": lambda dev, *operands: mm.ops.mlp(*operands, exchange="bf16"),
    "all-reduce": split_k,
}

rng = np.random.default_rng(0)
with mm.Device("cluster", backend="model" if "--model" in sys.argv else "rtl") as dev:
    print(f"{'rows, widths':<22}{'scheme':<13}{'cycles':>8}{'NoC bytes':>12}")
    for rows, depth, width, outputs in SHAPES:
        shapes = (rows, depth), (width, depth), (outputs, width)
        operands = [dev.tensor(rng.normal(size=shape) / shape[1] ** 0.25, "bf16") for shape in shapes]
        expected = mm.ops.linear(mm.ops.linear(*operands[:2], activation="gelu"), operands[2]).numpy()
        for name, scheme in SCHEMES.items():
            before = dev.counters()
            y = scheme(dev, *operands).numpy()
            used = dev.counters() - before
            assert np.linalg.norm(y - expected) <= 0.02 * np.linalg.norm(expected)
            title, cycles = f"{rows}, {depth}-{width}-{outputs}", f"{used.cycles:,}" if used.cycles else "-"
            print(f"{title:<22}{name:<13}{cycles:>8}{used.noc_bytes:>12,}")
