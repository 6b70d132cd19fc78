"""Ops on several tiles: the same bits, every tile at work, and the cycles that a cluster is for."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minimaia as mm
from minimaia.scheduler.hazards import Hazards
from minimaia_hw.spec.config import PRESETS
from minimaia_hw.spec.registers import Tile, tile_address
from verif.benchmarks import cluster as figures
from verif.system.support import assert_same_bits, backend_of, poison, small_integers, with_memory

ops = mm.ops
ROWS, HEADS, IMAGE = (37, 100), (1, 4, 20, 24), (1, 5, 14, 15)
EVERY_OP = {
    "matmul": (ops.matmul, (2, 40, 33), (2, 33, 40)),
    "linear": (lambda *x: ops.linear(*x, activation="gelu", format="mx6"), ROWS, (130, 100), 130),
    "mlp": (lambda *x: ops.mlp(*x, exchange="mxfp4", format="bf16"), (2, 9, 40), (150, 40), (130, 150)),
    "conv2d": (lambda *x: ops.conv2d(*x, padding=1), IMAGE, (12, 5, 3, 3), 12),
    **{name: (getattr(ops, name), ROWS, 100) for name in ("add", "sub", "mul", "div", "maximum", "rms_norm")},
    **{name: (getattr(ops, name), ROWS, (37, 1), 100) for name in ("fma", "where")},
    **{name: (getattr(ops, name), ROWS) for name in ("exp", "log", "sqrt", "rsqrt", "tanh", "sin", "cos")},
    **{name: (getattr(ops, name), ROWS) for name in ("sigmoid", "relu", "gelu", "silu", "transpose")},
    **{name: (getattr(ops, name), ROWS) for name in ("sum", "mean", "max", "argmax", "softmax")},
    "cumsum": (ops.cumsum, (64, 100)),
    "sort": (lambda x: ops.sort(x)[1], (120, 20)),
    "topk": (lambda x: ops.topk(x, 3)[0], (120, 20)),
    "layer_norm": (ops.layer_norm, ROWS, 100, 100),
    "attention": (lambda *x: ops.attention(*x, causal=True), HEADS, (1, 2, 70, 24), (1, 2, 70, 24)),
    "cast": (lambda x: ops.cast(x, "mxint8"), (1, 4000)),
    "concatenate": (lambda *x: ops.concatenate(x, 1), ROWS, (37, 9)),
    "embedding": (lambda table, x: ops.embedding(table, ops.argmax(x)), (50, 70), (30, 50)),
    "max_pool2d": (lambda x: ops.max_pool2d(x, 3, 2, 1), IMAGE),
    "apply": (lambda x: ops.apply(lambda row: row - mm.vector.max(row), x), ROWS),
}


def run(dev, op, arrays):
    tensors = [dev.tensor(array, "bf16") for array in arrays]
    before = dev.counters()
    result = op(*tensors)
    return result.numpy(), dev.counters() - before


def commands_by_tile(dev):
    return np.array(
        [backend_of(dev).read_register(tile_address(n, Tile.COMMANDS)) for n in range(dev.config.tiles)]
    )


def test_the_list_holds_every_op():
    assert sorted(EVERY_OP) == sorted(ops.__all__)


@pytest.mark.parametrize("name", EVERY_OP)
def test_every_op_uses_every_tile_and_keeps_its_bits(device, backend, rng, name):
    op, *shapes = EVERY_OP[name]
    arrays, dev = [rng.normal(size=shape) for shape in shapes], device("cluster", backend)
    before = commands_by_tile(dev)
    assert_same_bits(run(dev, op, arrays)[0], run(device("tile", "model"), op, arrays)[0])
    assert (commands_by_tile(dev) > before).all()


@pytest.mark.parametrize("mesh", ["cluster", "1x2", "3x1", pytest.param("4x4", marks=pytest.mark.full)])
def test_linear_gives_the_same_bits_on_every_mesh(device, backend, rng, mesh):
    arrays, dev = [rng.normal(size=shape) for shape in ((70, 200), (136, 200), 136)], device(mesh, backend)
    poison(dev)
    assert_same_bits(run(dev, ops.linear, arrays)[0], run(device("tile", "model"), ops.linear, arrays)[0])


@pytest.mark.parametrize("mesh", ["cluster", "3x1", "4x4"])
def test_a_chain_of_ops_needs_no_wait_by_the_host(device, rng, mesh):
    """Each op cuts its work another way than the one before, and reuses memory that the one before read."""

    def chain(x, w, gain):
        for _ in range(3):
            x = ops.transpose(ops.softmax(ops.mlp(ops.rms_norm(ops.add(ops.linear(x, w), x), gain), w, w), 0))
        return x

    arrays = [rng.normal(size=shape) for shape in ((96, 96), (96, 96), 96)]
    assert_same_bits(run(device(mesh), chain, arrays)[0], run(device("tile"), chain, arrays)[0])


@pytest.mark.parametrize("exchange", ["bf16", "f32", "mx9", "mxfp4"])
@pytest.mark.parametrize(
    ("mesh", "rows", "widths"),
    [("cluster", 140, (70, 200, 33)), ("3x1", 70, (100, 130, 100)), ("4x4", 1, (16, 600, 1))],
)
def test_mlp_is_two_linears_and_writes_only_its_result(device, rng, mesh, rows, widths, exchange):
    arrays = [rng.normal(size=shape) for shape in ((rows, widths[0]), widths[1::-1], widths[:0:-1])]
    y, used = run(device(mesh), lambda *x: ops.mlp(*x, exchange=exchange), arrays)
    expected, _ = run(
        device("tile"),
        lambda x, w1, w2: ops.linear(ops.linear(x, w1, activation="gelu", format=exchange), w2),
        arrays,
    )
    assert_same_bits(y, expected)
    assert used.bytes_written < y.nbytes + rows * 8 * 32


def test_mlp_goes_through_memory_where_shallow_panels_would_cost_more(device, rng):
    dev = device(with_memory("3x1", bytes_per_cycle=1))
    arrays = [rng.normal(size=shape) for shape in ((64, 16), (512, 16), (16, 512))]
    y, used = run(dev, ops.mlp, arrays)
    assert used.bytes_written == y.nbytes + 64 * 512 * 2


def test_a_long_op_forgets_its_early_stores():
    """A wait for a count that is 32,768 behind its semaphore would never end."""
    memory = Hazards()
    memory.write(0, 8, queue=0, number=1)
    memory.prune([39_000])
    memory.write(8, 16, queue=0, number=40_000)
    assert memory.writers(0, 16) == [{}, {0: 40_000}]


def test_512_cubed_runs_near_the_peak_of_four_tiles_and_reads_its_inputs_once(device):
    _, share, reads = figures.cube(device("cluster", "rtl"))
    assert share >= 0.94
    assert reads <= 1.15


def test_one_row_runs_at_memory_speed(device):
    assert figures.one_row(device("cluster", "rtl"))[1] >= 0.90


def test_mlp_hides_its_exchange_and_writes_only_its_result(device):
    _, share, writes = figures.mlp(device("cluster", "rtl"))
    assert share >= 0.90
    assert writes == 1


def test_all_gather_keeps_each_tile_s_input_link_busy(device):
    assert figures.all_gather(device("cluster", "rtl"))[1] >= 0.90


def test_the_profile_maps_the_traffic_of_the_mesh(device, rng, tmp_path):
    dev = device("cluster", "rtl")
    with dev.profile() as profile:
        _, used = run(dev, ops.linear, rng.normal(size=(2, 128, 64)))
    assert sum(profile.links.values()) == used.noc_bytes
    assert len(profile.links) == 10
    assert profile.links[0, 4] == used.bytes_written
    assert f"{profile.links[2, 0]:,}" in profile.summary().partition("[hub]")[2]
    assert "hub dma_out" in profile.summary()
    profile.save(tmp_path)
    assert f"[0,4,{used.bytes_written}," in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("mesh", "retired"), [((2, 2), None), ((2, 2), 1), ((1, 3), None), ((4, 4), None)])
@pytest.mark.parametrize("turned", [False, True])
def test_a_ragged_product_reads_its_operands_about_once(rng, mesh, retired, turned):
    config = replace(PRESETS["cluster"], mesh_rows=mesh[0], mesh_cols=mesh[1])
    (m, n), k = rng.integers(256, 640, 2), rng.integers(256, 600)
    a, b = small_integers(rng, m, k), small_integers(rng, n, k)
    with mm.Device(config, "model") as dev:
        if retired:
            dev.runtime.retire(retired, "a test says so")
        x, w, before = dev.tensor(a, "bf16"), dev.tensor(b.T if turned else b, "bf16"), dev.counters()
        y = mm.ops.matmul(x, w) if turned else mm.ops.linear(x, w)
        assert_array_equal(y.numpy(), np.float32(a) @ np.float32(b).T)
        assert (dev.counters() - before).bytes_read <= 1.3 * (x.nbytes + w.nbytes)


def test_rows_that_are_too_long_for_sram_are_read_again_from_l2(rng):
    a, b = small_integers(rng, 96, 4096), small_integers(rng, 512, 4096)
    with mm.Device("cluster", "model") as dev:
        x, w = dev.tensor(a, "bf16"), dev.tensor(b, "bf16")
        assert_array_equal(mm.ops.linear(x, w).numpy(), np.float32(a) @ np.float32(b).T)
        assert dev.counters().bytes_read <= 1.1 * (x.nbytes + w.nbytes)
