"""Ops on a pod's tensors give the bits of one chip."""

from dataclasses import replace

import numpy as np
import pytest

import minimaia as mm
from minimaia import ops
from verif.pod.support import LAYOUTS, SMALL, sharded_mlp
from verif.system.support import assert_same_bits

UNARY = "argmax cos cumsum exp gelu log max mean relu rsqrt sigmoid silu sin softmax sqrt sum tanh transpose"
BINARY = "add div maximum mul sub"
JOBS = {
    **{name: lambda t, name=name: getattr(ops, name)(t(9, 70)) for name in UNARY.split()},
    **{name: lambda t, name=name: getattr(ops, name)(t(9, 70), t(70)) for name in BINARY.split()},
    "apply": lambda t: ops.apply(lambda a, b: a * b + 1, t(9, 70), t(9, 1)),
    "attention": lambda t: ops.attention(t(2, 6, 70, 32), t(2, 3, 90, 32), t(2, 3, 90, 24), mask=t(70, 90)),
    "cast": lambda t: ops.cast(t(9, 70), "mx6"),
    "concatenate": lambda t: ops.concatenate([t(9, 70), t(2, 70)]),
    "conv2d": lambda t: ops.conv2d(t(1, 3, 9, 9), t(10, 3, 3, 3), t(10)),
    "embedding": lambda t: ops.embedding(t(50, 40, format="mx9"), t.of([[0, 49, 7], [25, 25, 13]], "i32")),
    "fma": lambda t: ops.fma(t(9, 70), t(70), t(9, 1)),
    "layer_norm": lambda t: ops.layer_norm(t(9, 70), t(70), t(70)),
    "linear": lambda t: ops.linear(t(2, 9, 70), t(101, 70, format="mx9"), t(101), activation="gelu"),
    "matmul": lambda t: ops.matmul(t(3, 9, 70), t(70, 33)),
    "max_pool2d": lambda t: ops.max_pool2d(t(2, 3, 9, 9), 2),
    "mlp": lambda t: ops.mlp(t(9, 70), t(130, 70), t(21, 130), exchange="mx9"),
    "rms_norm": lambda t: ops.rms_norm(t(9, 70), t(70)),
    "sort": lambda t: ops.sort(t(5, 40))[1],
    "topk": lambda t: ops.topk(t(5, 40), 3)[0],
    "where": lambda t: ops.where(t.of([1, 0, 1], "i32"), t(9, 3), t(3)),
}
PRODUCTS = {
    "one row in strips": lambda t: ops.linear(t(300), t(1000, 300, format="mxfp4"), t(1000, format="mx9")),
    "blocks of rows": lambda t: ops.linear(t(200, 600, format="bf16"), t(900, 600), format="bf16"),
    "fewer rows than chips": lambda t: ops.linear(t(3, 20), t(2, 20)),
    "cuts inside blocks": lambda t: ops.linear(t(3, 20), t(100, 20), t(3, 100), format="mxfp8_e4m3"),
    "no depth": lambda t: ops.linear(t(3, 0), t(40, 0), t(40)),
    "no rows": lambda t: ops.linear(t(0, 8), t(40, 8)),
    "part of the weights": lambda t: ops.linear(t(3, 20), t(100, 50)[30:95:2, 10:30]),
    "weights backwards": lambda t: ops.linear(t(3, 20), t(100, 20)[::-1]),
    "one of a stack": lambda t: ops.linear(t(3, 20), t(8, 30, 20)[5]),
    "a stack": lambda t: ops.matmul(t(8, 3, 20), t(8, 30, 20).permute(0, 2, 1)),
    "transposed": lambda t: ops.matmul(t(2, 3, 20), t(50, 20).permute(1, 0)),
    "by a vector": lambda t: ops.matmul(t(30, 20), t(20)),
    "f16": lambda t: ops.linear(t(3, 20, format="f16"), t(50, 20, format="f16"), format="f16"),
    "high precision": lambda t: ops.linear(t(3, 20), t(50, 20), precision="high"),
    "verified": lambda t: ops.linear(t(70, 40), t(90, 40), t(90), verify=True),
    "one head of keys": lambda t: ops.attention(
        t(1, 5, 130, 32), t(1, 1, 130, 32), t(1, 1, 130, 32), causal=True
    ),
    "a table of integers": lambda t: ops.embedding(
        t.of(np.arange(90).reshape(30, 3), "i32"), t.of([29, 0], "i32")
    ),
}


class Tensors:
    """The same seeded tensors on any device."""

    def __init__(self, device, **options):
        self._device, self._options, self._rng = device, options, np.random.default_rng(0)

    def __call__(self, *shape, format="f32"):
        return self.of(self._rng.standard_normal(shape), format)

    def of(self, array, format):
        is_row_of_blocks = np.ndim(array) == 1 and format.startswith("mx")
        return self._device.tensor(array, format, **({} if is_row_of_blocks else self._options))


def on_every_chip(pod, tensor):
    return [pod.runtime.local(chip, tensor).numpy() for chip in range(len(pod.chips))]


def test_every_op_has_a_job():
    assert sorted(JOBS) == sorted(ops.__all__)


@pytest.mark.parametrize("name", JOBS | PRODUCTS)
def test_an_op_leaves_one_chip_s_bits_on_every_chip(open_pod, name):
    job = (JOBS | PRODUCTS)[name]
    with mm.Device("tile", "model") as dev:
        expected = job(Tensors(dev)).numpy()
    for config, chips, options in (("tile", 4, {"shard": 0}), (SMALL, 3, {"shard": 0}), ("tile", 2, {})):
        pod = open_pod(config, chips)
        result = job(Tensors(pod, **options))
        for array in (result.numpy(), *on_every_chip(pod, result)):
            assert_same_bits(array, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sharded_mlp_on_every_topology(open_pod, layout):
    with mm.Device("tile", "model") as dev:
        expected = sharded_mlp(dev, 1, exchange="mx9")
    assert_same_bits(sharded_mlp(open_pod(SMALL, **LAYOUTS[layout]), 1, exchange="mx9"), expected)


def test_clusters_share_a_product(open_pod):
    with mm.Device("tile", "model") as dev:
        expected = sharded_mlp(dev, 2, rows=70)
    assert_same_bits(sharded_mlp(open_pod("cluster", 2), 2, rows=70), expected)


def test_chips_share_the_macs_and_gather_quantised_activations(open_pod):
    pod, used = open_pod("tile"), {}
    for exchange in ("bf16", "mx9"):
        before = pod.counters()
        sharded_mlp(pod, 1, 64, (64, 1024, 32), exchange=exchange)
        used[exchange] = pod.counters() - before
    assert used["mx9"].macs == 64 * 1024 * (64 + 32)
    assert used["mx9"].network_bytes < 0.65 * used["bf16"].network_bytes


def test_attention_is_shared_only_where_that_pays(open_pod):
    pod = open_pod("tile")
    for length, is_shared in ((2, False), (200, True)):
        before, x = pod.counters(), pod.tensor(np.ones((1, 4, length, 64)))
        ops.attention(x, x, x)
        assert bool((pod.counters() - before).frames) == is_shared


def test_weights_that_exceed_one_chip_s_memory_fit_four(open_pod, rng):
    config, weights = replace(SMALL, memory_mib=1), rng.integers(-3, 4, (3000, 400))
    pod = open_pod(config)
    with pytest.raises(mm.OutOfMemoryError):
        pod.tensor(weights, "bf16")
    w = pod.tensor(weights, "bf16", shard=0)
    assert (w.numpy() == weights).all()
    assert (w[700:2300:3, 5].numpy() == weights[700:2300:3, 5]).all()
    for part in (np.s_[2999], np.s_[800:700:-3, 5:], np.s_[1000:1000]):
        for array in on_every_chip(pod, ops.relu(w[part])):
            assert np.array_equal(array, weights[part].clip(0))
    assert (ops.linear(ops.embedding(w, pod.tensor([2999], "i32")), w).numpy() == weights @ weights[-1]).all()


def test_a_batch_of_one_matrix_is_shared_by_its_rows(open_pod, rng):
    """PyTorch makes one of the weights of a product whose input is strided."""
    pod, weights = open_pod("tile"), rng.integers(-3, 4, (1, 128, 20))
    w = pod.tensor(weights, "bf16", shard=0)
    assert (ops.matmul(pod.tensor(np.eye(20)), w.permute(0, 2, 1)).numpy() == weights[0].T).all()
    assert [chip.counters().macs for chip in pod.chips] == [20 * 20 * 32] * 4
    assert (ops.relu(w[:, 30:70]).numpy() == weights[:, 30:70].clip(0)).all()


def test_any_axis_without_blocks_can_be_sharded(open_pod, rng):
    pod, weights = open_pod("tile"), rng.integers(-3, 4, (20, 64))
    before = pod.counters()
    assert (ops.matmul(pod.tensor(np.eye(20)), pod.tensor(weights, shard=-1)).numpy() == weights).all()
    assert (pod.counters() - before).macs == 20 * 20 * 64
    with pytest.raises(mm.ShapeError, match="blocks run along the last axis"):
        pod.tensor(weights, "mx9", shard=1)
    with pytest.raises(mm.ShapeError, match="no axis 2"):
        pod.tensor(weights, shard=2)


@pytest.mark.parametrize("index", [-1, 50, 1000])
def test_an_id_outside_a_sharded_table_faults(open_pod, index):
    pod = open_pod("tile")
    with pytest.raises(mm.DeviceError, match=rf"chip \d tile 0 dma_in.*out of range \(index {index}\)"):
        ops.embedding(pod.tensor(np.ones((50, 8)), shard=0), pod.tensor([3, index], "i32")).numpy()


def test_stored_weights_that_exceed_one_chip_s_memory_load_sharded(open_pod, tmp_path, rng):
    config, array, path = (
        replace(SMALL, memory_mib=1),
        rng.integers(99, size=(1500, 400)),
        tmp_path / "w.safetensors",
    )
    (pod := open_pod(config)).save(path, {"w": pod.tensor(array, "bf16", shard=0), "b": pod.tensor([1, 2])})
    loaded = open_pod(config).load(path, shard=0)
    assert (loaded["w"].numpy() == array).all()
    assert loaded["b"].numpy().tolist() == [1, 2]
    ones = np.full((2100, 32, 16), 0x22, np.uint8), np.full((2100, 32), 127, np.uint8)
    assert (open_pod(config).mx_tensor(*ones, "mxfp4", shard=0).numpy() == 1).all()
    with pytest.raises(mm.ShapeError, match="shard must be 0 or None, not 1"):
        pod.load(path, shard=1)


def test_a_program_is_for_one_chip(open_pod):
    with pytest.raises(mm.ShapeError, match=r"give it pod\.chips\[n\]"):
        mm.Program(open_pod(SMALL))
