"""Arbiters grant exactly one requester, and starve none."""

from amaranth import Cat, Mux, Signal

from minimaia_hw.parts.logic import any_of, fires

from . import contents
from .streams import in_order, offers


def at_most_one(bits):
    return (bits & (bits - 1)) == 0


def _takes_turns(h, priorities, requests, served, turn_starts):
    """While a request stands, fewer turns go to others than there are requesters."""
    count = len(requests)
    for index in range(count):
        passed_over = Signal(range(count + 1), name=f"passed_over_{index}")
        h.m.d.sync += passed_over.eq(Mux(requests[index] & ~served[index], passed_over + turn_starts, 0))
        h.claim(f"{index}_not_starved", passed_over < count)
        h.lemma(f"{index}_moves_up", passed_over + priorities.ahead_of(index) < count)
        h.cover(f"{index}_served_last", served[index] & (passed_over == count - 1))


def round_robin(h):
    requests, grant, taken = h.block.requests, h.block.grant, h.block.taken
    h.claim("grants_only_requests", (grant & ~requests) == 0)
    h.claim("grants_exactly_one", grant.any() & at_most_one(grant), when=requests.any())
    priorities = contents.Priorities(h, "", len(requests))
    _takes_turns(h, priorities, requests, h.wire(Mux(taken, grant, 0)), taken)


def merge(h):
    inputs, o = h.block.i, h.block.o
    valid, taken = h.wire(Cat(port.valid for port in inputs)), h.wire(Cat(map(fires, inputs)))
    beat = h.wire(o.p.shape()(any_of(Mux(taken[index], port.p, 0) for index, port in enumerate(inputs))))
    open_packet = Signal(len(inputs))
    with h.m.If(taken.any()):
        h.m.d.sync += open_packet.eq(Mux(beat.tail, 0, taken))
    head, priorities = contents.merge(h, "", len(Cat(o.p)), len(inputs), open_packet)

    h.claim("takes_at_most_one", at_most_one(taken))
    h.claim("keeps_packets_whole", taken == open_packet, when=open_packet.any() & taken.any())
    eligible = Mux(open_packet.any(), valid & open_packet, valid)
    h.claim("never_idles", taken.any(), when=eligible.any() & (o.ready | ~o.valid))
    slots = contents.Slots(h, [head])
    backlog = in_order(
        h, "beat", slots, enters=taken.any(), beat=beat, valid=o.valid, ready=o.ready, payload=o.p
    )
    offers(h, "beat", o.valid, due=backlog != 0)
    _takes_turns(h, priorities, valid, taken, h.wire(taken.any() & ~open_packet.any()))
