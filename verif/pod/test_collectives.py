"""Copies and collectives between chips, against numpy."""

from dataclasses import replace

import numpy as np
import pytest

import minimaia as mm
from minimaia.pod.transfers.schedules import _schedules, choose_schedule
from minimaia_hw.spec.topology import make_topology
from verif.pod.support import LAYOUTS, SMALL, check_collectives, documented_sum, on_chips
from verif.system.support import assert_same_bits


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_collective_on_every_topology(open_pod, layout, rng):
    pod = open_pod(SMALL, **LAYOUTS[layout])
    for shape, format in (((1, 1), "f32"), ((48, 70), "bf16"), ((37, 3, 41), "f32"), ((29,), "i32")):
        check_collectives(pod, LAYOUTS[layout], rng, shape, format)


@pytest.mark.parametrize("format", ["f16", "mx9", "mxfp4", "mxfp8_e4m3"])
def test_other_formats_move_as_they_are_and_add_in_fp32(open_pod, format, rng):
    pod = open_pod(SMALL)
    check_collectives(pod, {}, rng, (301, 70), format)
    tensors = on_chips(pod, np.ones((4, 2, 32)), format)
    assert (pod.all_gather(tensors)[0].format, pod.all_reduce(tensors)[0].format) == (format, "f32")


def test_a_cluster_s_chips_exchange_too(open_pod, rng):
    check_collectives(open_pod(replace(SMALL, mesh_cols=2), 3), {}, rng, (90, 131))


def test_tensors_may_be_empty_or_of_unequal_lengths(open_pod, rng):
    pod = open_pod(SMALL, topology="torus", shape=(2, 3))
    check_collectives(pod, {"topology": "torus", "shape": (2, 3)}, rng, (0, 5))
    arrays = [rng.standard_normal((rows, 33), np.float32) for rows in (0, 400, 1, 77, 0, 5)]
    for result in pod.all_gather(on_chips(pod, arrays)):
        assert_same_bits(result.numpy(), np.concatenate(arrays))
    assert pod.all_reduce(on_chips(pod, range(6)))[3].numpy() == 15


def test_views_are_sent_as_they_look(open_pod, rng):
    pod, arrays = open_pod(SMALL), rng.standard_normal((4, 90, 120), np.float32)
    tensors = on_chips(pod, arrays)
    for view, seen in (
        (lambda x: x[::-2, 7:], arrays[:, ::-2, 7:]),
        (lambda x: x.permute(1, 0), arrays.swapaxes(1, 2)),
        (lambda x: x[:, 3], arrays[:, :, 3]),
    ):
        views = [view(x) for x in tensors]
        assert_same_bits(pod.copy(views[1], to=1).numpy(), seen[1])
        assert_same_bits(pod.all_gather(views)[2].numpy(), np.concatenate(seen))
        assert_same_bits(pod.all_reduce(views)[3].numpy(), documented_sum(seen, {}))


def test_sparse_tensors_stay_compressed(open_pod):
    pod, array = open_pod(SMALL, 2), np.tile([0, 3, 0, 0], (50, 24))
    copy = pod.copy(pod.chips[0].tensor(array, "bf16", "4:16"), to=1)
    assert copy.format == "bf16+4:16"
    assert (copy.numpy() == array).all()


def test_transfers_and_ops_follow_one_another_with_no_wait_in_between(open_pod, rng):
    pod, arrays = open_pod(SMALL), rng.integers(-9, 9, (4, 40, 50))
    tensors = on_chips(pod, arrays, "i32")
    for turn in range(12):
        doubled = [mm.ops.add(x, x) for x in tensors]
        sums = pod.all_gather(pod.reduce_scatter(doubled))
        tensors = [mm.ops.sub(sums[chip], pod.copy(tensors[chip - 1], to=chip)) for chip in range(4)]
        arrays = 2 * arrays.sum(axis=0) - np.roll(arrays, 1, axis=0)
        if turn == 5:  # It takes over the hub's semaphores and L2.
            program = mm.Program(pod.chips[2])
            program.hub.fill(program.hub.buffer(SMALL.l2_bytes // 4, "i32"), -1)
            for _ in range(60):
                program.hub.semaphore(initial=1000)
            pod.chips[2].submit(program)
    assert (np.array([x.numpy() for x in tensors]) == arrays.astype(np.int32)).all()


def test_a_chip_hears_from_more_chips_than_it_has_semaphores(open_pod):
    pod = open_pod(SMALL, topology="torus", shape=(4, 4, 4))
    copies = [pod.copy(chip.tensor(np.full(500, number)), to=9) for number, chip in enumerate(pod.chips)]
    assert [set(x.numpy()) for x in copies] == [{number} for number in range(64)]


def test_counts_of_signals_wrap(open_pod):
    pod = open_pod(SMALL, 2)
    x = pod.copy(pod.chips[0].tensor([1, 2, 3]), to=1)
    pod.counters()
    inbox = pod._network.hubs[1]._inboxes[0]
    inbox.count = 65_530
    pod.chips[1].runtime.driver.set_semaphore(1, inbox.semaphore, inbox.count)
    for _ in range(10):
        x = mm.ops.add(pod.copy(pod.copy(x, to=0), to=1), 1)
    assert x.numpy().tolist() == [11, 12, 13]


@pytest.mark.full
def test_a_run_of_more_sends_than_a_semaphore_counts(open_pod):
    pod = open_pod(SMALL, 2)
    tensors = on_chips(pod, [[1], [0]], "i32")
    for _ in range(67_000):
        tensors = pod.all_reduce([tensors[0], pod.copy(tensors[0], to=1)])
        tensors[0] = mm.ops.apply(lambda x: (x >> 1) + 1, tensors[0])
    assert tensors[0].numpy() == 67_001


@pytest.mark.parametrize(
    ("topology", "size", "name"),
    [
        (("quad", 4), 1 << 18, "direct"),
        (("torus", None, (2, 2, 2)), 16, "direct"),
        (("torus", None, (2, 2, 2)), 1 << 18, "direct by dimension"),
        (("torus", None, (11,)), 1 << 18, "ring"),
        (("boardfly", None, (1, 2, 4)), 1 << 18, "trees"),
        (("torus", None, (9, 9)), 1 << 18, "ring by dimension"),
    ],
)
def test_the_cost_model_chooses_the_schedule(topology, size, name):
    cabling = make_topology(*topology)
    assert choose_schedule(cabling, (size,) * cabling.chips, 384 << 10).name == name


def test_every_schedule_gathers_alike(open_pod, monkeypatch, rng):
    pod, arrays = open_pod(SMALL, topology="torus", shape=(4, 3)), rng.standard_normal((12, 777), np.float32)
    tensors, schedules = on_chips(pod, arrays), _schedules(pod._network.topology)
    assert len({schedule.name for schedule in schedules}) == 5
    for schedule in schedules:
        monkeypatch.setattr("minimaia.pod.transfers.gathers.choose_schedule", lambda *_, x=schedule: x)
        for result in pod.all_gather(tensors):
            assert_same_bits(result.numpy(), arrays.ravel())


def test_a_gather_fills_the_one_link_between_two_boards(open_pod):
    pod = open_pod("tile", backend="estimate", topology="boardfly", shape=(1, 2, 4))
    pod.all_gather(on_chips(pod, np.ones((8, 15_000))))
    assert pod.counters().cycles * 0.85 <= 4 * 60_000 * 1534 / 1408


def test_bad_arguments_are_explained(open_pod):
    pod = open_pod(SMALL, 2)
    a, b = on_chips(pod, np.ones((2, 4, 32)))
    for call, message in (
        (lambda: pod.copy(a, to=2), "there is no chip 2: the pod has 2"),
        (lambda: pod.copy(np.ones(3), to=1), "takes tensors, not ndarray"),
        (lambda: pod.broadcast(pod.tensor([1])), "tensors of single chips of this pod"),
        (lambda: pod.all_gather([a]), "a list of 2 tensors, one of each chip, not 1"),
        (lambda: pod.all_gather(a), "not Tensor"),
        (lambda: pod.all_reduce([b, a]), "tensor 0 of all_reduce is on chip 1"),
        (lambda: pod.all_reduce([a, b[1:]]), r"chip 1 f32 of shape \(3, 32\)"),
        (lambda: pod.all_gather([a, mm.ops.cast(b, "bf16")]), "chip 1 bf16"),
        (lambda: pod.all_to_all([a[0, 0], b[0, 0]]), "has no axis"),
        (lambda: pod.all_gather(on_chips(pod, np.ones((2, 5)), "mx9")), "would cut a block of mx9"),
        (lambda: mm.ops.add(a, b), "different devices"),
    ):
        with pytest.raises(mm.ShapeError, match=message):
            call()
    assert (pod.all_reduce([a, b])[1].numpy() == 2).all()


def test_too_many_chips_for_l2_are_refused(open_pod):
    pod = open_pod(replace(SMALL, memory_mib=1), topology="torus", shape=(27, 27))
    with pytest.raises(mm.OutOfMemoryError, match="a part from each of 729 chips: raise l2"):
        pod.all_gather(on_chips(pod, np.ones((729, 1, 32)), "mxint8"))
