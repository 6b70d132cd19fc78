"""Multiply two matrices on the RTL, and count the cycles."""

import numpy as np

import minimaia as mm

rng = np.random.default_rng(0)
a, b = rng.integers(-8, 8, (128, 256)), rng.integers(-8, 8, (256, 192))

with mm.Device("tile", backend="rtl") as dev:
    before = dev.counters()
    c = mm.ops.matmul(dev.tensor(a, "bf16"), dev.tensor(b, "bf16")).numpy()
    used = dev.counters() - before

# Small integers are exact in BF16, and their sums in FP32.
np.testing.assert_array_equal(c, a @ b)
print(f"correct: {used.macs:,} MACs in {used.cycles:,} cycles")
