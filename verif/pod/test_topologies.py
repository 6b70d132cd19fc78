"""Cables and routes, against a plain search of the same graph."""

from collections import Counter, deque
from itertools import permutations

import numpy as np
import pytest

from minimaia_hw.spec.errors import ConfigError
from minimaia_hw.spec.topology import SWITCH, Impairments, make_topology

SMALL = [
    make_topology("quad", 2),
    make_topology("quad", 4),
    make_topology("switched", 5),
    make_topology("switched", 8),
    make_topology("switched", 12).without(1, SWITCH).without(SWITCH, 6).without(8, 9),
    make_topology("switched", 5).without(4, SWITCH),
    make_topology("torus", shape=(5,)),
    make_topology("torus", shape=(2, 1, 3)),
    make_topology("torus", shape=(4, 3, 2)).without(0, 1).without(2, 8),
    make_topology("torus", shape=(6,)).without(0, 1).without(3, 4),
    make_topology("boardfly", shape=(3, 3, 4)),
]


def cables(topology):
    """Both directions of each."""
    ends = [(chip, far) for chip, row in enumerate(topology.neighbours) for far in row if far is not None]
    return ends + [(far, chip) for chip, far in ends if far == SWITCH]


def search(links, source):
    found, queue = {source: 0}, deque([source])
    while queue:
        here = queue.popleft()
        for near, far in links:
            if near == here and far not in found:
                found[far] = found[here] + 1
                queue.append(far)
    return found


def loads(topology):
    """How many pairs of chips use each link."""
    return Counter(link for pair in permutations(range(topology.chips), 2) for link in topology.path(*pair))


@pytest.mark.parametrize("topology", SMALL, ids=lambda topology: f"{topology.name}{topology.shape}")
def test_routes_are_shortest_paths_over_the_cables(topology):
    links = cables(topology)
    assert sorted(links) == sorted({(far, near) for near, far in links})
    for source in range(topology.chips):
        found = search(links, source)
        for target in range(topology.chips):
            path = topology.path(source, target)
            assert topology.distances[source, target] == found.get(target, -1)
            assert len(path) == found.get(target, 0) and set(path) <= set(links)
            assert (topology.routes[source, target] >= 0) == bool(path)
            if path:
                assert [near for near, _ in path] + [target] == [source] + [far for _, far in path]


@pytest.mark.parametrize(
    ("name", "size", "ports", "diameter"),
    [
        ("quad", {"chips": 4}, 3, 1),
        ("switched", {"chips": 8}, 4, 2),
        ("torus", {"shape": (2, 2, 2)}, 3, 3),
        ("torus", {"shape": (4, 4, 4)}, 6, 6),
        ("torus", {"shape": (8, 8, 16)}, 6, 16),
        ("boardfly", {"shape": (36, 8, 4)}, 6, 7),
    ],
)
def test_ports_and_diameters(name, size, ports, diameter):
    topology = make_topology(name, **size)
    assert (topology.ports, topology.diameter) == (ports, diameter)
    assert np.count_nonzero(topology.routes < 0) == topology.chips


def test_a_torus_routes_axis_by_axis_and_loads_every_link_alike():
    topology = make_topology("torus", shape=(4, 4, 4))
    assert topology.path(0, 21) == [(0, 16), (16, 20), (20, 21)]
    assert set(loads(topology).values()) == {32}


def test_equal_paths_share_the_load():
    topology = make_topology("boardfly", shape=(5, 4, 4))
    ends = np.array(
        [[chip if far is None else far for far in row] for chip, row in enumerate(topology.neighbours)]
    )
    nearer = topology.distances[ends] == topology.distances[:, None, :] - 1
    took_first = (topology.routes == nearer.argmax(axis=1))[nearer.sum(axis=1) == 2]
    assert 0.4 < took_first.mean() < 0.6


def test_a_boardfly_has_one_link_for_each_pair_of_boards_and_of_groups():
    links = cables(make_topology("boardfly", shape=(36, 8, 4)))
    boards = Counter(
        (near // 4, far // 4) for near, far in links if near // 32 == far // 32 and near // 4 != far // 4
    )
    groups = Counter((near // 32, far // 32) for near, far in links if near // 32 != far // 32)
    assert list(boards.values()) == [1] * 36 * 8 * 7
    assert list(groups.values()) == [1] * 36 * 35


def test_a_chip_that_lost_the_switch_is_reached_through_its_quad():
    topology = make_topology("switched", 8)
    assert topology.path(0, 3) == [(0, 3)]
    assert topology.path(0, 5) == [(0, SWITCH), (SWITCH, 5)]
    cut = topology.without(5, SWITCH)
    assert cut.switch_routes[5] in (4, 6, 7)
    assert len(cut.path(0, 5)) == len(cut.path(5, 0)) == cut.diameter == 3


@pytest.mark.parametrize("pair", [(0, 4), (0, 0), (0, 8), (-2, 7), (SWITCH, SWITCH), (0, None), (0, 1)])
def test_only_a_cable_that_is_there_can_be_taken_out(pair):
    with pytest.raises(ConfigError, match="no cable joins"):
        make_topology("switched", 8).without(1, 0).without(*pair)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("ring", {"chips": 4}, "topology must be"),
        ("quad", {"chips": 5}, "from 2 to 4 chips"),
        ("quad", {"chips": 2.0}, "whole number"),
        ("quad", {"shape": (4,)}, "not a shape"),
        ("switched", {"chips": 1}, "from 2 to 2,048"),
        ("switched", {"chips": -4}, "from 2 to 2,048"),
        ("torus", {"chips": 8}, "takes a shape"),
        ("torus", {"shape": (2, 0)}, "takes a shape"),
        ("torus", {"shape": (2, 2, 2, 2)}, "1 to 3 axes"),
        ("torus", {"shape": (16, 16, 16)}, "from 2 to 2,048"),
        ("torus", {"shape": (2, 2), "chips": 8}, "has 4 chips"),
        ("boardfly", {"shape": (2, 2, 2)}, "groups, boards, 4"),
        ("boardfly", {"shape": (42, 8, 4)}, "needs 7 ports"),
    ],
)
def test_bad_topologies_are_refused(name, size, message):
    with pytest.raises(ConfigError, match=message):
        make_topology(name, **size)


@pytest.mark.parametrize(
    "bad", [{"loss": 1.5}, {"damage": -0.1}, {"reordering": float("nan")}, {"duplication": "1"}, {"seed": -1}]
)
def test_bad_impairments_are_refused(bad):
    with pytest.raises(ConfigError, match=f"{next(iter(bad))} must be"):
        Impairments(**bad)
