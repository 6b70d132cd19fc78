"""Products on drawn shapes, `mlp`, and every kernel's bits wherever it runs and whatever ran before."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

import minimaia as mm
from minimaia import ops
from verif.system.drawn import FLOATS, drawn, in_any_format, sizes, stored
from verif.system.support import (
    CONFIGS,
    assert_product,
    assert_same_bits,
    backend_of,
    gelu,
    poison,
    with_memory,
)


@drawn(10, m=sizes(70), n=sizes(70), k=sizes(100), source=FLOATS, format=FLOATS)
def test_linear_and_matmul(everywhere, model, rng, m, n, k, source, format):
    x, w = rng.normal(size=(m, k)), rng.normal(size=(n, k))
    for op, b in ((ops.linear, w), (ops.matmul, w.T)):

        def job(dev, to, op=op, b=b):
            return op(dev.tensor(x, source), dev.tensor(b, source), format=to)

        left, right = (stored(model, stored(model, t, source), "bf16") for t in (x, b))
        assert_product(in_any_format(everywhere, model, format, job), left, right.T if b is w else right)


@drawn(
    12,
    shape=st.tuples(st.integers(1, 2), sizes(40), sizes(65), sizes(100), sizes(40)),
    activation=st.sampled_from([None, "relu", "gelu", "gelu_tanh", "silu"]),
    source=FLOATS,
    exchange=st.just("bf16") | FLOATS,
    format=FLOATS,
)
def test_mlp_is_two_linears(everywhere, model, rng, shape, activation, source, exchange, format):
    *rows, k, hidden, n = shape
    arrays = [rng.normal(size=size) for size in ((*rows, k), (hidden, k), (n, hidden))]

    def job(dev, to):
        return ops.mlp(
            *(dev.tensor(t, source) for t in arrays), activation=activation, exchange=exchange, format=to
        )

    x, w1, w2 = (model.tensor(t, source) for t in arrays)
    expected = ops.linear(ops.linear(x, w1, activation=activation, format=exchange), w2)
    assert_same_bits(in_any_format(everywhere, model, format, job), expected.numpy())


@pytest.mark.parametrize(
    ("config", "rows", "in_sram"), [("tile", 100, True), ("small", 1, True), ("small", 40, False)]
)
def test_mlp_keeps_its_hidden_layer_in_sram_where_it_fits(device, rng, config, rows, in_sram):
    dev = device(config)
    x, w1, w2 = (
        stored(dev, rng.normal(size=s) / s[1] ** 0.5, "bf16") for s in ((rows, 96), (1536, 96), (80, 1536))
    )
    before = dev.counters()
    result = ops.mlp(*(dev.tensor(t, "bf16") for t in (x, w1, w2)))
    assert ((dev.counters() - before).bytes_written == result.nbytes) == in_sram
    hidden = gelu(x @ w1.T)
    assert np.all(np.abs(result.numpy() - hidden @ w2.T) <= 2**-8 * (np.abs(hidden) @ np.abs(w2.T)))


def every_kernel(dev, rng, most):
    """One call of each kernel, on ragged sizes of up to `most`."""

    def size(limit=most):
        return int(np.exp(rng.uniform(0, np.log(limit))))

    def tensor(*shape):
        return dev.tensor(rng.normal(size=shape), str(rng.choice(["f32", "bf16", "mx9", "mxfp4"])))

    a, b, c, dim, wide = size(), size(), size(), size(min(most, 512)), size(30 * most)
    short = min(a, 150)
    results = [
        ops.softmax(tensor(size(20), wide), int(rng.integers(2))),
        ops.argmax(tensor(a, 2, b), int(rng.integers(3))),
        ops.layer_norm(tensor(size(20), wide), tensor(wide), tensor(wide), format="mx6"),
        ops.attention(
            tensor(1, 2, short, dim), tensor(1, 1, b, dim), tensor(1, 1, b, min(c, 512)),
            causal=bool(a % 2), mask=tensor(short, b),
        ),
        ops.mlp(tensor(short, b), tensor(c, b), tensor(dim, c), format="bf16"),
        ops.conv2d(tensor(1, min(a, 40), 9, 11), tensor(min(b, 80), min(a, 40), 3, 2), None, (1, 2), 1),
        ops.max_pool2d(tensor(1, min(a, 40), 9, 11), 3, 2, 1),
        ops.embedding(tensor(7, wide), dev.tensor(rng.integers(7, size=size(20)), "i32")),
    ]  # fmt: skip
    return np.concatenate([result.numpy().view(np.uint32).ravel() for result in results])


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.full)])
def test_random_configurations_give_the_same_bits(device, rng, count):
    for seed in rng.integers(2**32, size=count):
        config = replace(
            with_memory(mib=64),
            tensor_rows=int(rng.choice([1, 4])),
            tensor_cols=int(rng.choice([1, 4, 16])),
            vector_lanes=int(rng.choice([1, 16])),
            sram_kib=int(rng.choice([32, 33, 100, 1024])),
        )
        results = (every_kernel(device(c), np.random.default_rng(seed), 600) for c in (config, "tile"))
        np.testing.assert_array_equal(*results, f"{config} {seed}")


@pytest.mark.parametrize("config", CONFIGS)
def test_nans_and_earlier_ops_leak_into_nothing(device, backend, config):
    with mm.Device(backend="model") as new:
        expected = every_kernel(new, np.random.default_rng(0), 40)
    dev = device(config, backend)
    poison(dev)
    for _ in range(2):
        assert_same_bits(every_kernel(dev, np.random.default_rng(0), 40), expected)


def test_no_kernel_writes_past_its_tensors(dev, monkeypatch):
    guards, allocate, guard = [], dev.runtime.allocate, bytes(range(128))

    def guarded(size):
        storage = allocate(size + len(guard))
        backend_of(dev).write_memory(storage.address + size, guard)
        guards.append((storage, storage.address + size))  # Kept alive, so that no memory is used twice.
        return storage

    monkeypatch.setattr(dev.runtime, "allocate", guarded)
    every_kernel(dev, np.random.default_rng(2), 100)
    assert {backend_of(dev).read_memory(address, len(guard)) for _, address in guards} == {guard}


@pytest.mark.parametrize("latency", [1, 500])
def test_any_memory_latency(device, latency):
    results = (
        every_kernel(dev, np.random.default_rng(1), 40)
        for dev in (device(with_memory(latency=latency), "rtl"), device())
    )
    assert_same_bits(*results)
