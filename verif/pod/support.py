"""What the tests of pods share."""

from functools import reduce

import ml_dtypes
import numpy as np

import minimaia as mm
from verif.system.support import assert_same_bits

SMALL = mm.Config(
    tensor_rows=1, tensor_cols=2, vector_lanes=1, sram_kib=32, sram_banks=2, l2_kib=64, network_ports=6
)
"""Its ring is so short that it goes round many times in a test."""
LAYOUTS = {
    "pair": {"chips": 2},
    "three": {"chips": 3},
    "quad": {"chips": 4},
    "switched 6": {"topology": "switched", "chips": 6},
    "switched 8": {"topology": "switched", "chips": 8},
    "ring 7": {"topology": "torus", "shape": (7,)},
    "torus 2x2x2": {"topology": "torus", "shape": (2, 2, 2)},
    "torus 4x1x3": {"topology": "torus", "shape": (4, 1, 3)},
    "boardfly 2x2x4": {"topology": "boardfly", "shape": (2, 2, 4)},
}


def on_chips(pod, arrays, format="f32"):
    return [chip.tensor(array, format) for chip, array in zip(pod.chips, arrays, strict=True)]


def documented_sum(arrays, layout):
    """In FP32, one dimension after the other, each from its first chip to its last."""
    chips, name = len(arrays), layout.get("topology")
    shape = layout.get("shape") or ((chips // 4, 4) if name == "switched" and chips % 4 == 0 else (chips,))
    terms = np.reshape(arrays, (*shape, *arrays[0].shape))
    for left in range(len(shape), 0, -1):
        terms = reduce(np.add, np.moveaxis(terms, 0 if name == "torus" else left - 1, 0))
    return np.asarray(terms)


def check_collectives(pod, layout, rng, shape, format="f32"):
    """Queue a copy and every collective, and then compare them all with numpy."""
    chips = len(pod.chips)
    tensors = on_chips(
        pod,
        rng.standard_normal((chips, *shape)) * 100 // 1
        if format == "i32"
        else rng.standard_normal((chips, *shape)),
        format,
    )
    arrays = [x.numpy() for x in tensors]
    total = documented_sum(arrays, layout)
    total = total.astype(ml_dtypes.bfloat16).astype(np.float32) if format == "bf16" else total
    parts = [np.array_split(array, chips) for array in arrays]
    results = [
        ([pod.copy(tensors[-1], to=0)], [arrays[-1]]),
        (pod.all_gather(tensors), [np.concatenate(arrays)] * chips),
        (pod.all_reduce(tensors), [total] * chips),
        (pod.broadcast(tensors[1]), [arrays[1]] * chips),
        (pod.reduce_scatter(tensors), np.array_split(total, chips)),
        (pod.all_to_all(tensors), [np.concatenate(own) for own in zip(*parts, strict=True)]),
    ]
    for actual, expected in results:
        for chip, tensor, array in zip(pod.chips, actual, expected, strict=False):
            assert tensor.runtime is chip.runtime
            assert_same_bits(tensor.numpy(), array)
        assert len(actual) == len(expected)


def sharded_mlp(device, seed, rows=5, widths=(48, 200, 70), **options):
    """On a device, or on a pod with its weights cut by rows."""
    rng, shard = np.random.default_rng(seed), {"shard": 0} if isinstance(device, mm.Pod) else {}
    x = device.tensor(rng.standard_normal((rows, widths[0])), "bf16")
    w1 = device.tensor(rng.standard_normal(widths[1::-1]), "mx9", **shard)
    w2 = device.tensor(rng.standard_normal(widths[:0:-1]), "bf16", **shard)
    return mm.ops.mlp(x, w1, w2, **options).numpy()
