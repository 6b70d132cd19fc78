"""Random operands of `linear`, in the shapes and with the values that could upset a checksum."""

import numpy as np

from verif.system.support import MX_FORMATS

_SIZES = (1, 2, 3, 5, 16, 17, 31, 33, 63, 64, 65, 70, 100, 130)
_FORMATS = ["f32", "bf16"] * 6 + ["f16"] * 2 + MX_FORMATS


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _values(rng, shape):
    """Any few of the ways of being awkward, on top of each other."""
    values, depth = rng.normal(size=shape), shape[-1]
    ways = rng.random(11) < 0.15
    if ways[0]:
        values = np.full(shape, rng.normal())
    if ways[1]:
        values = np.abs(values)
    for way, scaled in zip(ways[2:5], (shape, (depth,), (*shape[:-1], 1)), strict=True):
        if way:
            values = values * 2.0 ** (rng.uniform(-1, 1, scaled) * _pick(rng, (4, 12, 40)))
    if ways[5]:
        values = values * (rng.random(_pick(rng, (shape, (*shape[:-1], 1)))) < _pick(rng, (0, 0.05, 0.5)))
    if ways[6]:
        values = values * 2.0 ** _pick(rng, (-135, -126, -120, -64, -60))
    elif ways[7]:
        values = values * 2.0 ** _pick(rng, (55, 62, 120, 126))
    if ways[8] and len(shape) > 1:
        values[..., 1::2, :] = -values[..., : shape[-2] // 2 * 2 : 2, :]
    if ways[9]:
        values.flat[rng.integers(values.size, size=2)] = _pick(rng, (np.nan, np.inf, -np.inf, 3.39e38))
    if ways[10]:
        values.flat[rng.integers(values.size)] *= 2.0**20
    return values


def _tensor(dev, rng, values):
    format = _pick(rng, _FORMATS)
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    if rng.random() < 0.8 or (values.ndim == 1 and format in MX_FORMATS):
        return dev.tensor(values, format)
    axis = rng.integers(values.ndim - (format in MX_FORMATS))
    return dev.tensor(np.flip(np.repeat(values, 2, axis), axis), format)[
        (slice(None),) * axis + (np.s_[::-2],)
    ]


def random_layer(dev, rng):
    """The operands and the options."""
    rows, cols, depth = (_pick(rng, _SIZES) for _ in range(3))
    if rng.random() < 0.1:
        rows, cols, depth = min(rows, 33), min(cols, 33), _pick(rng, (500, 1100, 4100))
    lead = _pick(rng, [(rows,)] * 4 + [(), (2, min(rows, 33)), (3, 2, min(rows, 5))])
    x, w = _values(rng, (*lead, depth)), _values(rng, (cols, depth))
    if rng.random() < 0.2:
        # The second half of each sum takes back the first, or nearly.
        half = depth // 2
        x[..., half : 2 * half] = x[..., :half]
        w[:, half : 2 * half] = -w[:, :half] * _pick(rng, (1, 1 + 2.0**-7))
    operands = [_tensor(dev, rng, x), _tensor(dev, rng, w)]
    if rng.random() < 0.4:
        shape = _pick(rng, [(cols,), (*lead, cols), (*lead, 1), (*lead[-1:], cols), (1,)])
        operands.append(_tensor(dev, rng, _values(rng, shape)))
    activation = _pick(rng, [None] * 6 + ["relu", "gelu", "gelu_tanh", "silu"])
    return operands, {"activation": activation, "format": _pick(rng, _FORMATS)}
