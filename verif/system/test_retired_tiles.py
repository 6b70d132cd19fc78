"""A cluster without some of its tiles: the same bits from the rest, and nothing sent to the retired."""

import numpy as np
import pytest

import minimaia as mm
from minimaia_hw.spec.config import SEMAPHORES
from minimaia_hw.spec.registers import semaphore_address
from minimaia_sim.golden import ModelBackend
from verif.conftest import SEED
from verif.system.support import MESHES, assert_same_bits, backend_of
from verif.system.test_cluster import EVERY_OP, commands_by_tile, run

JOBS = [
    *EVERY_OP.values(),
    (mm.ops.linear, (100, 128), (200, 128)),  # Large enough to multicast.
    (lambda x, w: mm.ops.linear(x, w, verify=True), (70, 40), (130, 40)),
    (lambda x, w: mm.ops.mlp(mm.ops.softmax(mm.ops.linear(x, w), 0), w, w), (100, 100), (100, 100)),
]


def without(*tiles, mesh="cluster"):
    backend = ModelBackend(MESHES[mesh], seed=int(SEED))
    backend.check_races = True
    dev = mm.Device(MESHES[mesh], backend)
    for tile in tiles:
        dev.runtime.retire(tile, "it is broken")
    return dev


def assert_untouched(dev, tile):
    backend = backend_of(dev)
    assert commands_by_tile(dev)[tile] == 0
    assert not backend._fabric.srams[tile].written.any()
    assert not any(backend.read_register(semaphore_address(tile, n)) for n in range(SEMAPHORES))


@pytest.fixture(scope="module")
def jobs():
    rng = np.random.default_rng(int(SEED))
    inputs = [(op, [rng.normal(size=shape) for shape in shapes]) for op, *shapes in JOBS]
    with mm.Device("tile", "model") as dev:
        return [(op, arrays, run(dev, op, arrays)[0]) for op, arrays in inputs]


@pytest.mark.parametrize(
    "retired", [(0,), (1,), (2,), (3,), pytest.param((0, 1, 3), marks=pytest.mark.full)], ids=str
)
def test_every_op_gives_the_same_bits_on_the_other_tiles(jobs, retired):
    with without(*retired) as dev:
        for op, arrays, expected in jobs:
            assert_same_bits(run(dev, op, arrays)[0], expected)
        assert np.count_nonzero(commands_by_tile(dev)) == 4 - len(retired)
        for tile in retired:
            assert_untouched(dev, tile)


@pytest.mark.parametrize("retired", range(4))
def test_collectives_run_among_the_other_tiles(rng, retired):
    with without(retired) as dev:
        x = rng.integers(-99, 99, (3, 6, 16))
        source, result = dev.tensor(x.reshape(18, 16)), dev.empty((18, 16))
        program = mm.Program(dev)
        assert [tile.number for tile in program.tiles] == [n for n in range(4) if n != retired]
        rows, turned = ([tile.buffer((6, 16)) for tile in program.tiles] for _ in range(2))
        loaded = [tile.semaphore() for tile in program.tiles]
        program.scatter(rows, source, signal=loaded)
        mm.collectives.all_to_all(turned, rows, wait=loaded)
        mm.collectives.barrier(program)
        mm.collectives.all_reduce(turned, turned)
        mm.collectives.broadcast(rows, turned[-1])
        program.gather(result, rows)
        dev.run(program)
        expected = x.reshape(3, 3, 2, 16).sum(axis=1).reshape(6, 16)
        np.testing.assert_array_equal(result.numpy(), np.tile(expected, (3, 1)))
        assert_untouched(dev, retired)
        with pytest.raises(mm.ShapeError, match="by blocks needs the whole mesh"):
            program.scatter(rows, source, by="blocks")


@pytest.mark.parametrize(
    "use", [lambda tile: tile.buffer(1), lambda tile: tile.semaphore(), lambda tile: tile.sync("tensor")]
)
def test_a_program_cannot_use_a_retired_tile_even_if_it_is_older(use):
    with without() as dev:
        unaffected, affected = mm.Program(dev), mm.Program(dev)
        use(unaffected.tile(2))
        use(affected.tile(1))
        dev.runtime.retire(1, "it is broken")
        for attempt in (lambda: dev.run(affected), lambda: mm.Program(dev).tile(1)):
            with pytest.raises(mm.ShapeError, match="tile 1 is retired, as it is broken"):
                attempt()
        dev.run(unaffected)
        assert mm.Program(dev).tile(2).number == 2
        assert_untouched(dev, 1)


def test_with_no_tile_left_tensors_can_still_be_read():
    with without(0, 1, mesh="1x2") as dev:
        x = dev.tensor(np.eye(3))
        for attempt in (lambda: mm.ops.relu(x), lambda: mm.ops.mlp(x, x, x), lambda: mm.Program(dev)):
            with pytest.raises(mm.DeviceError, match=r"no tile is left.*\n  tile 0: it is broken\n  tile 1"):
                attempt()
        np.testing.assert_array_equal(x.numpy(), np.eye(3))
