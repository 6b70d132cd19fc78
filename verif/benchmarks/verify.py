"""The cycles in docs/verify.md: `python -m verif.benchmarks.verify`. It takes a few minutes."""

import numpy as np

import minimaia as mm
from minimaia.columns import align

CUBE = 512, 512, 512
JOBS = {
    "512x512x512": ("tile", CUBE, {}),
    "512x512x512, f32 result": ("tile", CUBE, {"format": "f32"}),
    "512x512x512, GELU": ("tile", CUBE, {"activation": "gelu"}),
    "256x256x256": ("tile", (256, 256, 256), {}),
    "128x128x128": ("tile", (128, 128, 128), {}),
    "1x576x576": ("tile", (1, 576, 576), {}),
    "256x256x256 on cluster": ("cluster", (256, 256, 256), {}),
}


def cycles(config, shape, verify, format="bf16", **options):
    """For normal BF16 operands on a new device. The result must equal the model's without `verify`."""
    rng, (m, n, k) = np.random.default_rng(0), shape
    arrays = rng.normal(size=(m, k)), rng.normal(size=(n, k))

    def run(dev, verify):
        operands = (dev.tensor(array, "bf16") for array in arrays)
        return mm.ops.linear(*operands, format=format, verify=verify, **options).numpy().tobytes()

    with mm.Device(config) as dev, mm.Device("tile", "model") as model:
        assert run(dev, verify) == run(model, False)
        assert dev.runtime.recomputed_blocks == 0
        return dev.counters().cycles


if __name__ == "__main__":
    rows = [["job", "plain", "verified", "more"]]
    for name, (config, shape, options) in JOBS.items():
        plain, checked = (cycles(config, shape, verify, **options) for verify in (False, True))
        rows.append([name, f"{plain:,}", f"{checked:,}", f"{checked / plain - 1:.1%}"])
    print(align(rows))
