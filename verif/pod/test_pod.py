"""Opening a pod, failed links, and eight or more chips on the RTL."""

from dataclasses import replace

import numpy as np
import pytest

import minimaia as mm
from minimaia.pod.transfers.network import Network
from verif.conftest import SEED
from verif.pod.support import LAYOUTS, SMALL, check_collectives, documented_sum, on_chips, sharded_mlp
from verif.system.support import assert_same_bits


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chips": 5}, "from 2 to 4 chips, not 5"),
        ({"backend": "serial"}, "a pod's backend must be"),
        ({"loss": 1.5}, "loss must be a number from 0 to 1"),
        ({"topology": "mesh"}, "topology must be"),
        ({"topology": "torus"}, "takes a shape"),
        ({"config": mm.Config(network_ports=2)}, "needs 3 ports a chip, and network.ports is 2"),
    ],
)
def test_bad_arguments_are_explained(open_pod, options, message):
    with pytest.raises(mm.ConfigError, match=message):
        open_pod(**options)


def test_a_pod_gets_the_ports_and_tables_that_it_needs(open_pod):
    assert open_pod().config == mm.Config(network_ports=4)
    large = open_pod(replace(SMALL, network_ports=0, memory_mib=1), topology="torus", shape=(3, 5, 5))
    assert (large.config.network_ports, large.config.network_chips, large.diameter) == (6, 256, 5)


def test_a_closed_pod_says_so(open_pod):
    x = (pod := open_pod()).tensor([1])
    pod.close()
    for use in (x.numpy, pod.counters, pod.reset, lambda: pod.fail_link(0, 1), lambda: pod.tensor([1])):
        with pytest.raises(mm.Error, match="closed"):
            use()


def test_a_chip_that_is_cut_off_is_named_and_the_others_go_on(open_pod):
    pod = open_pod(SMALL, 8, topology="switched")
    tensors = on_chips(pod, np.arange(8))
    for other in ("switch", 4, 5):
        pod.fail_link(6, other)
    assert pod.all_reduce(tensors)[6].numpy() == 28
    pod.fail_link(7, 6)
    for work in (
        lambda: pod.all_reduce(tensors),
        lambda: pod.copy(tensors[6], to=1),
        lambda: sharded_mlp(pod, 1),
    ):
        with pytest.raises(mm.DeviceError, match="needs chip 6, which failed links have cut off"):
            work()
    assert pod.copy(tensors[7], to=1).numpy() == 7
    assert mm.ops.add(pod.tensor([1]), 1).numpy() == 2
    with pytest.raises(mm.ConfigError, match="no cable joins chip 7 and chip 6"):
        pod.fail_link(7, 6)


def test_ctrl_c_in_a_collective_leaves_the_pod_working(open_pod, monkeypatch, rng):
    pod, send, calls = open_pod(SMALL), Network.send, iter(range(99))
    tensors = on_chips(pod, rng.standard_normal((4, 9000)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Network, "send", lambda *x: send(*x) if next(calls) < 2 else interrupt())
        pod.all_reduce(tensors)
    assert mm.ops.add(pod.chips[1].tensor([1]), 1).numpy() == 2
    check_collectives(pod, {}, rng, (50, 90))


def interrupt():
    raise KeyboardInterrupt


def test_work_under_way_survives_a_failed_link(open_pod, rng):
    pod, array = open_pod("tile", 3, backend="rtl"), rng.standard_normal(12_000, np.float32)
    copy = pod.copy(pod.chips[0].tensor(array), to=1)
    pod.runtime.driver.host.push()
    pod.backend.wait(20_000)
    pod.fail_link(0, 1)
    assert_same_bits(copy.numpy(), array)
    assert pod.counters().forwarded


@pytest.mark.parametrize("is_broken", [pytest.param(False, marks=pytest.mark.full), True])
@pytest.mark.parametrize("layout", ["switched 8", "torus 2x2x2"])
def test_eight_rtl_chips(open_pod, layout, is_broken, rng):
    pod = open_pod("tile", backend="rtl", loss=0.02 * is_broken, seed=int(SEED), **LAYOUTS[layout])
    if is_broken:
        pod.fail_link(*{"switched 8": (5, "switch"), "torus 2x2x2": (0, 1)}[layout])
    check_collectives(pod, LAYOUTS[layout], rng, (9, 41) if is_broken else (77, 131))
    with mm.Device("tile", "model") as dev:
        assert_same_bits(sharded_mlp(pod, 1), sharded_mlp(dev, 1))


@pytest.mark.full
def test_a_torus_of_64_rtl_chips_adds(open_pod, rng):
    layout = {"topology": "torus", "shape": (4, 4, 4)}
    pod, arrays = open_pod(SMALL, backend="rtl", **layout), rng.standard_normal((64, 3000), np.float32)
    for result in pod.all_reduce(on_chips(pod, arrays)):
        assert_same_bits(result.numpy(), documented_sum(arrays, layout))


def test_a_transfer_that_was_cut_short_cannot_disturb_a_program(open_pod, monkeypatch):
    pod, send = open_pod(SMALL, 2), Network.send
    chip, program = pod.chips[0], mm.Program(pod.chips[0])
    x, y = chip.tensor(np.ones((64, 256))), chip.empty((64, 256))
    hub, all_of_l2 = program.hub, program.hub.buffer(x.shape)
    hub.load(all_of_l2, x, signal=(loaded := hub.semaphore()))
    hub.store(y, all_of_l2, wait=loaded)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Network, "send", lambda *x: (send(*x), interrupt()))
        pod.copy(pod.chips[1].tensor(np.zeros(99)), to=0)
    job = chip.submit(program)
    assert pod.chips[1].runtime.driver.idle, "its send could land in the program's buffer"
    job.wait()
    assert (y.numpy() == 1).all()


def test_long_routes_get_more_tries(open_pod):
    """Of the frames, only one in six crosses all eight links."""
    pod = open_pod(SMALL, topology="torus", shape=(16,), loss=0.2)
    assert (pod.copy(pod.chips[0].tensor(np.ones(1 << 18)), to=8).numpy() == 1).all()
