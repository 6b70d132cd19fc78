"""The format `f16`, which only DMA converts, wherever a user can name a format."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import minimaia as mm
from minimaia import ops
from verif.system.support import assert_same_bits

IMAGE, HEADS = (2, 18, 9, 11), (1, 2, 70, 20)
JOBS = {
    "cast": (ops.cast, [(33, 70)]),
    "transpose": (ops.transpose, [(33, 70)]),
    "concatenate": (lambda *x, format: ops.concatenate(x, 1, format=format), [(9, 21), (9, 40)]),
    "fma": (ops.fma, [(3, 20, 37), (20, 37), (20, 1)]),
    "softmax down": (lambda x, format: ops.softmax(x, 0, format=format), [(40, 37)]),
    "short rows": (ops.softmax, [(70, 5)]),
    "sum down": (lambda x, format: ops.sum(x, 0, format=format), [(40, 37)]),
    "layer_norm": (ops.layer_norm, [(9, 70), (70,), (70,)]),
    "linear": (ops.linear, [(33, 70), (21, 70), (21,)]),
    "verified": (lambda *x, format: ops.linear(*x, format=format, verify=True), [(33, 70), (21, 70)]),
    "matmul": (ops.matmul, [(2, 17, 50), (50, 33)]),
    "by a vector": (ops.matmul, [(17, 50), (50,)]),
    "mlp": (ops.mlp, [(20, 40), (70, 40), (33, 70)]),
    "attention": (
        lambda q, k, v, mask, format: ops.attention(q, k, v, mask=mask, format=format),
        [HEADS, HEADS, HEADS, (70, 70)],
    ),
    "conv2d": (ops.conv2d, [IMAGE, (5, 18, 3, 2), (5,)]),
    "depthwise": (lambda *x, format: ops.conv2d(*x, groups=18, format=format), [IMAGE, (18, 1, 3, 3), (18,)]),
    "max_pool2d": (lambda x, format: ops.max_pool2d(x, 3, 1, 1, format=format), [IMAGE]),
    "large max_pool2d": (lambda x, format: ops.max_pool2d(x, 5, 2, format=format), [IMAGE]),
}


def placed(dev, array, format, turned):
    """If `turned`, an image has its channels last in memory, and anything else its last two axes swapped."""
    if not turned or array.ndim < 2:
        return dev.tensor(array, format)
    order = (0, 2, 3, 1) if array.shape == IMAGE else (*range(array.ndim - 2), array.ndim - 1, array.ndim - 2)
    return dev.tensor(array.transpose(order), format).permute(np.argsort(order).tolist())


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("name", JOBS)
def test_an_op_computes_as_on_f32_and_rounds_once(everywhere, model, rng, name, turned):
    op, shapes = JOBS[name]
    arrays = [rng.normal(size=shape).astype(np.float16) for shape in shapes]
    expected = op(*map(model.tensor, arrays), format="f32").numpy().astype(np.float16)
    result = everywhere(lambda dev: op(*(placed(dev, x, "f16", turned) for x in arrays), format="f16"))
    assert_same_bits(result, expected.astype(np.float32))


@pytest.mark.parametrize("other", ["f32", "bf16", "i32", "mx9"])
def test_casts_from_and_to_the_other_formats(dev, rng, other):
    x = dev.tensor(np.rint(rng.normal(size=(5, 40)) * 5000), other)
    half = ops.cast(x, "f16")
    assert_same_bits(half.numpy(), x.numpy().astype(np.float16).astype(np.float32))
    assert_same_bits(ops.cast(half, other).numpy(), dev.tensor(half.numpy(), other).numpy())


def test_float64_is_rounded_once(model):
    values = np.array([1 + 2.0**-11 + 2.0**-40, 65520 - 2.0**-20, 2.0**-25 + 2.0**-70, -1e300])
    assert model.tensor(values, "f16").numpy().tolist() == [1 + 2.0**-10, 65504, 2.0**-24, -np.inf]
    assert model.tensor(np.float16([1])).format == "f32"


def test_the_exchange_of_mlp_is_rounded_to_f16_first(everywhere, model, rng):
    x, w1, w2 = (rng.normal(size=shape) for shape in ((40, 32), (64, 32), (32, 64)))
    hidden = ops.linear(model.tensor(x), model.tensor(w1), activation="gelu", format="f16")
    result = everywhere(lambda dev: ops.mlp(*map(dev.tensor, (x, w1, w2)), exchange="f16"))
    assert_same_bits(result, ops.linear(hidden, model.tensor(w2)).numpy())


@pytest.mark.parametrize(
    "job",
    [
        lambda x, format: ops.matmul(x[0, 0], x[0, 0]),
        lambda x, format: ops.softmax(x, 2, format=format),
        lambda x, format: ops.transpose(x, format="f32"),
        lambda x, format: ops.attention(x, x, x),
    ],
    ids=["matmul", "softmax", "transpose", "attention"],
)
def test_what_is_transposed_still_moves_in_whole_words(model, job):
    """Element by element, each would cost a word of memory's traffic."""
    traffic = []
    for format in ("bf16", "f16"):
        x, before = model.tensor(np.ones((1, 1, 128, 128)), format), model.counters()
        job(x, format).numpy()
        used = model.counters() - before
        traffic.append(used.bytes_read + used.bytes_written)
    assert traffic[1] <= traffic[0] + 4 * x.nbytes + 1024


def test_a_checkpoint_holds_what_other_tools_read_as_float16(model, rng, tmp_path):
    values = rng.normal(size=(3, 5)).astype(np.float16)
    model.save(tmp_path / "file", {"x": model.tensor(values, "f16")})
    saved = load_file(tmp_path / "file")["x"]
    assert saved.dtype == np.float16 and np.array_equal(saved, values)


def test_a_program_fills_transposes_and_converts_it(dev, rng):
    values = rng.normal(size=(20, 33)).astype(np.float16)
    x, turned, wide = dev.tensor(values, "f16"), dev.empty((34, 20), "f16"), dev.empty((20, 33))
    program = mm.Program(dev)
    tile = program.tiles[0]
    halves, floats, loaded = (
        tile.buffer((34, 20), "f16"),
        tile.buffer((20, 33), "f32"),
        tile.semaphore("loaded"),
    )
    tile.fill(halves[33], 0.1)
    tile.load(halves[:33], x, transpose=True)
    tile.load(floats, x, signal=loaded)
    tile.store(turned, halves, wait=loaded)
    tile.store(wide, floats)
    dev.run(program)
    assert np.array_equal(turned.numpy(), np.vstack([values.T, np.full(20, 0.1, np.float16)]))
    assert np.array_equal(wide.numpy(), values)


def test_a_program_is_told_which_units_do_not_take_it(model):
    tile = mm.Program(model).tiles[0]
    half, sums, wide = (tile.buffer((4, 4), format) for format in ("f16", "f32", "f32"))
    with pytest.raises(mm.ShapeError, match="matmul does not take f16"):
        tile.matmul(sums, wide, half)
    with pytest.raises(mm.ShapeError, match="takes f32, bf16 and i32, not f16"):
        tile.vector(mm.vector.relu, half, wide)
    with pytest.raises(mm.ShapeError, match="between f32 in memory and f16 in SRAM"):
        tile.load(half, model.empty((4, 4)))
