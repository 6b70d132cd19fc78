"""Collectives, and transfers between nodes, against numpy. The model runs them under its race detector."""

import numpy as np
import pytest

import minimaia as mm
from verif.system.support import assert_same_bits, poison, small_integers

PLACES = [
    *((name, "model") for name in ("tile", "cluster", "1x2", "3x1", "4x4")),
    *((name, "rtl") for name in ("tile", "cluster", "3x1")),
    pytest.param(("4x4", "rtl"), marks=pytest.mark.full),
]


@pytest.fixture(params=PLACES, ids="-".join)
def mesh(request, device):
    return device(*request.param)


@pytest.fixture(params=["model", "rtl"])
def cluster(request, device):
    return device("cluster", request.param)


class Job:
    """A program that loads an array into each tile, and stores a buffer of each."""

    def __init__(self, dev):
        self.dev, self.program = dev, mm.Program(dev)
        self.tiles = [self.program.tile(number) for number in range(dev.config.tiles)]
        self.loaded, self.done = (
            [tile.semaphore(name) for tile in self.tiles] for name in ("loaded", "done")
        )
        self.links = {"wait": self.loaded, "signal": self.done}

    def buffers(self, shape, format="f32"):
        return [tile.buffer(shape, format) for tile in self.tiles]

    def load(self, buffers, arrays):
        for tile, buffer, array, loaded in zip(self.tiles, buffers, arrays, self.loaded, strict=True):
            tile.load(buffer, self.dev.tensor(array, buffer.format), signal=loaded)
        return buffers

    def results(self, buffers):
        tensors = [self.dev.empty(buffer.shape, buffer.format) for buffer in buffers]
        for tile, tensor, buffer, done in zip(self.tiles, tensors, buffers, self.done, strict=True):
            tile.store(tensor, buffer, wait=done)
        self.dev.run(self.program)
        return [tensor.numpy() for tensor in tensors]


def assert_all(results, expected):
    for result in results:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("format", ["f32", "bf16", "mx9"])
def test_broadcast(mesh, rng, format):
    job, x = Job(mesh), small_integers(rng, mesh.config.tiles, 5, 32)
    inputs, outputs = job.load(job.buffers((5, 32), format), x), job.buffers((5, 32), format)
    mm.collectives.broadcast(outputs, inputs[-1], **job.links)
    assert_all(job.results(outputs), x[-1])


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("axis", [0, -1])
def test_all_gather_of_unequal_parts(mesh, rng, axis, in_place):
    job = Job(mesh)
    parts = [small_integers(rng, *np.roll((tile % 3 + 1, 7), axis)) for tile in range(mesh.config.tiles)]
    whole = np.concatenate(parts, axis)
    outputs, stops = job.buffers(whole.shape, "bf16"), np.cumsum([part.shape[axis] for part in parts])
    inputs = []
    for tile, part, output, stop in zip(job.tiles, parts, outputs, stops, strict=True):
        own = slice(stop - part.shape[axis], stop)
        inputs.append(output[(..., own) if axis else own] if in_place else tile.buffer(part.shape, "bf16"))
    mm.collectives.all_gather(outputs, job.load(inputs, parts), axis, **job.links)
    assert_all(job.results(outputs), whole)


def test_all_gather_quantises_on_the_way(cluster, rng):
    job, x = Job(cluster), rng.normal(size=(4, 3, 64))
    outputs = job.buffers((3, 256), "mxfp4")
    mm.collectives.all_gather(outputs, job.load(job.buffers((3, 64)), x), 1, **job.links)
    assert_all(job.results(outputs), cluster.tensor(np.hstack(x), "mxfp4").numpy())


def test_all_to_all(mesh, rng):
    job, tiles = Job(mesh), mesh.config.tiles
    x = rng.integers(-(2**31), 2**31, (tiles, 3, 2 * tiles))
    outputs = job.buffers(x.shape[1:], "i32")
    mm.collectives.all_to_all(outputs, job.load(job.buffers(x.shape[1:], "i32"), x), 1, **job.links)
    expected = x.reshape(tiles, 3, tiles, 2).swapaxes(0, 2).reshape(x.shape)
    np.testing.assert_array_equal(job.results(outputs), expected)


def test_reduce_scatter_adds_in_the_order_of_the_tiles(mesh, rng):
    job, tiles = Job(mesh), mesh.config.tiles
    x = (rng.normal(size=(tiles, 2 * tiles, 21)) * 10.0 ** rng.integers(-4, 4, (tiles, 1, 21))).astype(
        np.float32
    )
    outputs = job.buffers((2, 21))
    mm.collectives.reduce_scatter(outputs, job.load(job.buffers(x.shape[1:]), x), **job.links)
    assert_same_bits(np.concatenate(job.results(outputs)), np.cumsum(x, axis=0)[-1])


@pytest.mark.parametrize(
    ("shape", "format"), [((), "f32"), ((1, 50), "i32"), ((19, 5), "bf16"), ((2,), "f32")]
)
@pytest.mark.parametrize("in_place", [False, True])
def test_all_reduce(mesh, rng, shape, format, in_place):
    job, x = Job(mesh), small_integers(rng, mesh.config.tiles, *shape)
    inputs = job.load(job.buffers(shape, format), x)
    outputs = inputs if in_place else job.buffers(shape, format)
    mm.collectives.all_reduce(outputs, inputs, **job.links)
    assert_all(job.results(outputs), x.sum(axis=0))


def test_collectives_follow_one_another(mesh, rng):
    job, x = Job(mesh), small_integers(rng, mesh.config.tiles, 16, 9)
    buffers = job.load(job.buffers((16, 9), "i32"), x)
    mm.collectives.all_reduce(buffers, buffers, wait=job.loaded)
    for _ in range(2):
        mm.collectives.all_reduce(buffers, buffers)
    mm.collectives.broadcast(buffers, buffers[0], signal=job.done)
    assert_all(job.results(buffers), x.sum(axis=0) * mesh.config.tiles**2)


def test_a_barrier_orders_a_store_before_another_tile_s_load(mesh, rng):
    job, x = Job(mesh), small_integers(rng, mesh.config.tiles, 40, 32)
    first, second, between = job.load(job.buffers((40, 32)), x), job.buffers((40, 32)), mesh.empty(x.shape)
    passed = [tile.semaphore() for tile in job.tiles]
    for number, tile in enumerate(job.tiles):
        tile.store(between[number], first[number], wait=job.loaded[number])
    mm.collectives.barrier(job.program, signal=passed)
    for number, tile in enumerate(job.tiles):
        tile.load(second[number], between[number - 1], wait=passed[number], signal=job.done[number])
    np.testing.assert_array_equal(job.results(second), np.roll(x, 1, axis=0))


@pytest.mark.parametrize("by", ["rows", "columns", "blocks"])
def test_scatter_and_gather(mesh, rng, by):
    job, config = Job(mesh), mesh.config
    x = small_integers(rng, 37, 45)
    down, across = {"rows": (config.tiles, 1), "columns": (1, config.tiles)}.get(
        by, (config.mesh_rows, config.mesh_cols)
    )
    parts = [part for band in np.array_split(x, down) for part in np.array_split(band, across, axis=1)]
    buffers = [tile.buffer(part.shape) for tile, part in zip(job.tiles, parts, strict=True)]
    y = mesh.empty(x.shape, "bf16")
    job.program.scatter(buffers, mesh.tensor(x, "bf16"), by, signal=job.loaded)
    job.program.gather(y, buffers, by, **job.links)
    for result, part in zip(job.results(buffers), parts, strict=True):
        np.testing.assert_array_equal(result, part)
    np.testing.assert_array_equal(y.numpy(), x)


def test_one_read_by_the_hub_reaches_every_tile_and_crosses_each_link_once(cluster, rng):
    poison(cluster)
    job, x = Job(cluster), small_integers(rng, 64, 256)
    hub, outputs = job.program.hub, job.buffers(x.shape)
    staged, loaded = hub.buffer(x.shape), hub.semaphore()
    hub.load(staged, cluster.tensor(x), signal=loaded)
    mm.collectives.broadcast(outputs, staged, wait=loaded, signal=job.done)
    before = cluster.counters()
    cluster.run(job.program)
    used = cluster.counters() - before
    assert used.bytes_read == staged.nbytes + 64 * used.commands
    assert 0 <= used.noc_bytes - 4 * staged.nbytes <= 3 * 64 * used.commands
    assert_all(job.results(outputs), x)


def test_tiles_read_and_write_l2_and_each_other(cluster, rng):
    program, x = mm.Program(cluster), small_integers(rng, 9, 32)
    a, b, c, d = map(program.tile, range(4))
    first, turned, narrow, last = (
        a.buffer((9, 32)),
        b.buffer((32, 9)),
        c.buffer((32, 9), "bf16"),
        d.buffer((32, 9)),
    )
    shared, y = program.hub.buffer((32, 9), "bf16"), cluster.empty((32, 9))
    to_b, within_b, to_c, within_c, to_d = (tile.semaphore() for tile in (b, b, c, c, d))
    a.load(first, cluster.tensor(x), signal=to_b)
    b.load(turned, first, transpose=True, wait=to_b, signal=within_b)
    b.store(shared, turned, wait=within_b, signal=to_c)
    c.load(narrow, shared, wait=to_c, signal=within_c)
    c.store([last], narrow, wait=within_c, signal=to_d)
    d.store(y, last, wait=to_d)
    cluster.run(program)
    np.testing.assert_array_equal(y.numpy(), x.T)
    assert "to tile 3" in program.disassemble().replace("->", "to")


def test_a_race_between_tiles_is_found(device):
    dev = device("cluster", "model")
    program = mm.Program(dev)
    target = program.tile(3).buffer(64)
    for tile in map(program.tile, (1, 2)):
        source, filled = tile.buffer(64), tile.semaphore()
        tile.fill(source, 1, signal=filled)
        tile.store(target, source, wait=filled)
    with pytest.raises(
        mm.RaceError, match=r"(?s)two writes.*tile 3 SRAM.*tile [12] dma_out.*tile [12] dma_out"
    ):
        dev.run(program)


def test_a_deadlock_across_tiles_names_every_waiter(cluster):
    program = mm.Program(cluster)
    nodes = [*map(program.tile, range(4)), program.hub]
    turns = [node.semaphore(f"turn {number}") for number, node in enumerate(nodes)]
    for number, node in enumerate(nodes):
        node.sync("dma_out", wait=turns[number], signal=turns[number - 1])
    nodes[2].sync("tensor", wait=(turns[2], 3))
    with pytest.raises(mm.DeadlockError) as raised:
        cluster.run(program)
    lines = str(raised.value).splitlines()[1:]
    assert [line.strip().partition(",")[0] for line in lines] == [
        *(
            "tile 0 dma_out",
            "tile 1 dma_out",
            "tile 2 dma_out",
            "tile 2 tensor",
            "tile 3 dma_out",
            "hub dma_out",
        )
    ]
    assert 'waits for 1 of "turn 4", which holds 0' in lines[-1]
    assert all("test_collectives.py" in line for line in lines)


def test_an_overflow_on_another_tile_names_its_sender(cluster):
    program = mm.Program(cluster)
    program.tile(0).sync("vector", signal=program.tile(3).semaphore("full", 65535))
    with pytest.raises(mm.DeviceError, match=r'tile 0 vector, command 0 .*65535 \("full" on tile 3\)'):
        cluster.run(program)


def test_sums_share_their_scratch_and_move_no_buffer(device):
    job = Job(device("cluster", "model"))
    buffers = job.buffers((5, 4096))
    for _ in range(20):
        mm.collectives.all_reduce(buffers, buffers)
    assert len({buffer.view for buffer in job.buffers(8)}) == 1


def test_a_collective_that_does_not_fit_leaves_a_program_that_runs(device):
    dev = device("cluster", "model")
    job = Job(dev)
    inputs, outputs = job.buffers(8), job.buffers(32)
    job.tiles[2].buffer(dev.config.sram_bytes // 4 - 40)
    with pytest.raises(mm.OutOfMemoryError, match="of vector code do not fit SRAM: 0 of tile 2"):
        mm.collectives.all_gather(outputs, inputs)
    dev.run(job.program)


def test_mistakes_are_refused_and_add_no_command(device):
    dev = device("cluster", "model")
    job, other, ops = Job(dev), Job(dev), mm.collectives
    small, large, mx = job.buffers((2, 32)), job.buffers((8, 32)), job.buffers((8, 32), "mx9")
    mistakes = {
        "a buffer of each of one program's 4 tiles": lambda: ops.all_gather(large[:3], small[:3]),
        "in order": lambda: ops.all_gather(large[::-1], small),
        "takes a list": lambda: ops.all_reduce(large[0], large[0]),
        "different programs": lambda: ops.all_gather(large, other.buffers((2, 32))),
        "cannot join the shapes": lambda: ops.all_gather(large, small, 1),
        "no axis 0.0": lambda: ops.all_to_all(large, large, 0.0),
        "between its mx9 and tile 0's f32": lambda: ops.broadcast(large, mx[1]),
        "hub expected a buffer of its own.*of tile 0": lambda: job.program.hub.load(large[0], mx[0]),
        "no axis 2": lambda: ops.reduce_scatter(small, large, 2),
        "overlap on tile 1": lambda: ops.all_gather(large, [each[:2] for each in large]),
        "overlap on tile 0": lambda: ops.all_to_all(large, large),
        "4 equal parts": lambda: ops.all_to_all(small, job.buffers((2, 32))),
        "not f32 and mx9": lambda: ops.all_reduce(large, mx),
        "does not fit": lambda: ops.broadcast(large, small[0]),
        "takes no part": lambda: ops.barrier(job.program, wait=job.program.hub.semaphore()),
        "another program": lambda: ops.barrier(job.program, signal=other.done),
        "only for its own": lambda: job.tiles[0].sync("vector", wait=job.done[1]),
        "overlaps its target": lambda: job.tiles[0].store(large[0][1:], large[0][:-1]),
        "dma_in, dma_out, not 'tensor'": lambda: job.program.hub.sync("tensor"),
        '"rows", "columns" or "blocks"': lambda: job.program.scatter(small, dev.empty((8, 32)), "diagonals"),
        "several tiles": lambda: mm.Program(device("tile", "model")).hub,
    }
    for message, mistake in mistakes.items():
        with pytest.raises(mm.ShapeError, match=message):
            mistake()
    assert job.program.disassemble() == ""
