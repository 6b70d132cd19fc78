"""y = relu(x @ w.T) with every buffer and semaphore placed by hand.

w stays in SRAM. Blocks of x pass through two slots, so all four engines work on different blocks at once.
"""

import numpy as np

import minimaia as mm

M, N, K, ROWS = 1024, 64, 256, 64

rng = np.random.default_rng(0)
x_array, w_array = rng.integers(-8, 8, (M, K)), rng.integers(-8, 8, (N, K))

# The model goes first, because it checks that the semaphores leave no race.
for backend in ("model", "rtl"):
    with mm.Device("tile", backend=backend) as dev:
        x, w, y = dev.tensor(x_array, "bf16"), dev.tensor(w_array, "bf16"), dev.empty((M, N), "f32")

        program = mm.Program(dev)
        tile = program.tile(0)
        weights = tile.buffer((N, K), "bf16")
        inputs = tile.buffer((2, ROWS, K), "bf16")
        sums = tile.buffer((2, ROWS, N), "f32")

        # Each of the two slots of `inputs` and of `sums` starts free.
        input_free, sum_free = tile.semaphore("input_free", initial=2), tile.semaphore("sum_free", initial=2)
        loaded, summed, activated = map(tile.semaphore, ("loaded", "summed", "activated"))

        # A queue signals in order, so the first `loaded` covers the weights too.
        tile.load(weights, w)
        for block in range(M // ROWS):
            rows, slot = slice(block * ROWS, (block + 1) * ROWS), block % 2
            tile.load(inputs[slot], x[rows], wait=input_free, signal=loaded)
            tile.matmul(
                sums[slot], inputs[slot], weights, wait=[loaded, sum_free], signal=[input_free, summed]
            )
            tile.vector(mm.vector.relu, sums[slot], sums[slot], wait=summed, signal=activated)
            tile.store(y[rows], sums[slot], wait=activated, signal=sum_free)

        before = dev.counters()
        dev.run(program)
        used = dev.counters() - before
        np.testing.assert_array_equal(y.numpy(), np.maximum(x_array @ w_array.T, 0))

    if used.cycles is None:
        print(f"{backend}: correct, with no races")
    else:
        share = used.macs / (used.cycles * dev.config.macs_per_cycle)
        print(f"{backend}: correct in {used.cycles:,} cycles, {share:.1%} of peak")
