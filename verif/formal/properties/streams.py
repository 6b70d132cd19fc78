"""Rules that streams share."""

from amaranth import Signal, Value


def holds(h, name, valid, ready, payload, *, rule=None):
    """The handshake: `valid` and the payload stay until `ready`. `rule` is `h.claim` unless given."""
    payload = h.wire(Value.cast(payload))
    (rule or h.claim)(f"{name}_holds", valid & (payload == h.past(payload)), when=h.past(valid & ~ready))


def in_order(h, name, contents, *, enters, beat, valid, ready, payload):
    """The n-th beat to leave is the n-th that entered, and none leaves that did not. Returns the backlog.

    The solver picks one beat to watch. It may pick any, so what holds for that one holds for all.
    """
    m = h.m
    enters, valid, leaves = h.wire(enters), h.wire(valid), h.wire(valid & ready)
    backlog = Signal(range(contents.capacity + 2), name=f"{name}_backlog")
    ahead = Signal.like(backlog, name=f"{name}_ahead")
    watching = Signal(name=f"{name}_watching")
    watched = Signal(len(Value.cast(beat)), name=f"{name}_watched", reset_less=True)
    m.d.sync += backlog.eq(backlog + enters - leaves)
    with m.If(~watching & enters & h.choice(f"{name}_watch")):
        m.d.sync += [watching.eq(1), ahead.eq(backlog - leaves), watched.eq(beat)]
    with m.Elif(watching & leaves):
        m.d.sync += [watching.eq(ahead != 0), ahead.eq(ahead - 1)]

    h.claim(f"{name}_invents_nothing", backlog != 0, when=valid)
    h.claim(f"{name}_in_order", Value.cast(payload) == watched, when=watching & (ahead == 0) & valid)
    h.claim(f"{name}_backlog_bounded", backlog <= contents.capacity)
    holds(h, name, valid, ready, payload)
    h.lemma(f"{name}_backlog", backlog == contents.count)
    h.lemma(f"{name}_watched", (ahead < backlog) & contents.is_at(ahead, watched), when=watching)
    return backlog


def port_to_port(h, name, contents, i, o):
    return in_order(
        h, name, contents, enters=i.valid & i.ready, beat=i.p, valid=o.valid, ready=o.ready, payload=o.p
    )


def offers(h, name, valid, *, due, may_lag=False):
    """Nothing is kept back: while something is `due`, `valid` is high, or with `may_lag` is a cycle later."""
    h.claim(f"{name}_offered", valid, when=h.past(due & ~valid) if may_lag else due)
