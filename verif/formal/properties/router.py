"""A router delivers each flit once, by the right ports."""

from collections import defaultdict
from itertools import pairwise, product

from amaranth import Cat, Const, Mux, Signal

from minimaia_hw.noc.mesh import Direction
from minimaia_hw.parts.logic import fires

from . import contents
from .streams import in_order

_HUB, _MEMORY = (-1, 0), (-2, 0)
_FACING = {(-1, 0): Direction.NORTH, (1, 0): Direction.SOUTH, (0, 1): Direction.EAST, (0, -1): Direction.WEST}


def _walk(source, target):
    """The places that a flit visits: along its row, then along the target's column.

    Above the mesh there is only column 0, so a flit from there to another column first comes down to row 0.
    """
    row, col = source
    path = [source]
    while (row, col) != target:
        if col == target[1]:
            row += 1 if target[0] > row else -1
        elif row < 0:
            row += 1
        else:
            col += 1 if target[1] > col else -1
        path.append((row, col))
    return path


def xy_routing(rows, cols, node):
    """For each way through a node's router, as (in, out), the set of targets whose flits take it.

    This follows every flit of the mesh, and shares nothing with the hardware's `Mesh`.
    """
    places = [*product(range(rows), range(cols)), _HUB, *[_MEMORY] * (rows * cols > 1)]
    here, targets = places[node], defaultdict(int)

    def facing(place):
        return _FACING.get((place[0] - here[0], place[1] - here[1]), Direction.LOCAL)

    for source, (target, place) in product(places, enumerate(places)):
        for (before, at), (_, after) in pairwise(pairwise([source, *_walk(source, place), place])):
            if at == here:
                targets[facing(before), facing(after)] |= 1 << target
    return dict(sorted(targets.items()))


def router(h):
    block, mesh, node = h.block, h.block._mesh, h.block._node
    flit = block.i[0].p.shape()
    nameable = (1 << flit["nodes"].width) - 1  # Semaphore messages cannot name memory.
    routing = xy_routing(mesh.rows, mesh.cols, node).items()
    expected = {turn: targets & nameable for turn, targets in routing if targets & nameable}
    # The hardware's own tables serve only to find its registers.
    built = {entry: mesh.turns(node, entry) for entry in mesh.routes(node)}

    held, legal = {}, {}
    for entry in Direction:
        legal[entry] = sum(targets for (by, _), targets in expected.items() if by is entry)
        port = block.i[entry]
        h.assume(f"{entry.name.lower()}_on_its_route", _within(port.p.nodes, legal[entry]), when=port.valid)
    for number, (entry, ways) in enumerate(built.items(), start=1):
        held |= _input_side(h, entry, ways, f"r_sent_{number}".removesuffix("_1"), expected, legal[entry])

    backlogs, open_packets = [], []
    for way in Direction:
        o, name = block.o[way], way.name.lower()
        entries = [entry for entry, ways in built.items() if way in ways]
        if not entries:
            h.claim(f"{name}_silent", ~o.valid)
            origins = {}
        else:
            origin, is_open = _output_side(h, way, len(entries), any(to is way for _, to in expected))
            origins = dict(zip(entries, origin, strict=True))
            open_packets.append(is_open)
        if strays := [bit for entry, bit in origins.items() if (entry, way) not in expected]:
            h.claim(f"{name}_no_other_flits", ~(o.valid & Cat(strays).any()))
        for entry in (entry for entry, to in expected if to is way):
            i, targets = block.i[entry], expected[entry, way]
            valid = h.wire(o.valid & origins.get(entry, Const(0)))
            backlogs.append(
                in_order(
                    h,
                    f"{entry.name.lower()}_to_{name}",
                    contents.Slots(h, [(valid, Cat(o.p)), *held.get((entry, way), [])]),
                    enters=fires(i) & (i.p.nodes & targets).any(),
                    beat=_copy_for(h, flit, i.p, targets),
                    valid=valid,
                    ready=o.ready,
                    payload=o.p,
                )
            )

    offering = h.wire(Cat(o.valid for o in block.o))
    stands_still = Cat(backlogs).any() & ~offering.any() & ~Cat(open_packets).any()
    h.claim("keeps_nothing_back", offering.any(), when=h.past(stands_still))
    _cover_multicast(h, expected, offering)


def _within(nodes, allowed):
    return nodes.any() & ((nodes | allowed) == allowed)


def _copy_for(h, flit, payload, targets):
    """The same flit, addressed only to those of its nodes that are among `targets`."""
    return h.wire(
        Cat(
            (payload.nodes & targets)[: len(payload.nodes)] if name == "nodes" else payload[name]
            for name, _ in flit
        )
    )


def _input_side(h, entry, ways, sent_name, expected, legal):
    """For each way, the copies that still wait in the buffer of `entry`."""
    name, flit = entry.name.lower(), h.block.i[entry].p.shape()
    (head_valid, head), (spare_valid, spare) = contents.skid(h, f"u_from_{name}.", flit).slots
    sent = h.register(sent_name, len(ways))
    held, owed = {}, []
    for index, way in enumerate(ways):
        targets = expected.get((entry, way), 0)
        owed.append(h.wire(head_valid & (head.nodes & targets).any() & ~sent[index]))
        held[entry, way] = [
            (owed[-1], _copy_for(h, flit, head, targets)),
            (h.wire(spare_valid & (spare.nodes & targets).any()), _copy_for(h, flit, spare, targets)),
        ]
    h.lemma(f"{name}_head", Mux(head_valid, _within(head.nodes, legal) & Cat(owed).any(), sent == 0))
    h.lemma(f"{name}_spare", _within(spare.nodes, legal), when=spare_valid)
    return held


def _output_side(h, way, count, is_used):
    """Which input the flit on offer is from, and whether the last to leave began a packet.

    No port shows the first, so it is read from the arbiter. A wrong answer could only make the claims fail.
    """
    o, name = h.block.o[way], way.name.lower()
    is_open, owner, locked = Signal(name=f"{name}_open"), Signal(count, name=f"{name}_owner"), Signal(count)
    _, priorities = contents.merge(h, f"u_to_{name}.", o.p.shape(), count, locked)
    origin = priorities.served_last
    h.m.d.comb += locked.eq(Mux(Mux(o.valid, ~o.p.tail, is_open), origin, 0))
    with h.m.If(fires(o)):
        h.m.d.sync += [is_open.eq(~o.p.tail), owner.eq(origin)]
    if is_used:
        h.claim(f"{name}_keeps_packets_whole", origin == owner, when=o.valid & is_open)
    h.lemma(f"{name}_owner", origin == owner, when=is_open)
    return origin, is_open


def _cover_multicast(h, expected, offering):
    """One flit from the local port is on offer at every port that it can reach."""
    flits = Signal(2)
    arrivals = h.wire(contents.total(map(fires, h.block.i)))
    h.m.d.sync += flits.eq(Mux(flits + arrivals > 1, 2, flits + arrivals))
    ways = sum(1 << way for entry, way in expected if entry is Direction.LOCAL)
    h.cover("multicast", (flits == 1) & (offering == ways))
