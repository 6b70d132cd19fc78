"""The chip's AXI ports keep the protocol."""

from amaranth import Cat, Mux, Signal
from amaranth.lib import data
from amaranth.utils import exact_log2

from minimaia_hw.noc.flits import BURST_BITS
from minimaia_hw.parts.logic import fires
from minimaia_hw.spec.commands import COMMAND_BYTES

from . import contents
from .streams import holds, in_order, offers

_INCR = 0b01
_PAGE_BYTES = 4096
_GROUP = 1 << BURST_BITS


def _stays_in_group(burst):
    return burst.word[:BURST_BITS] + burst.more < _GROUP


def _request_rules(h, rule, requests, offered):
    """What the memory port assumes of request flits, and what the network interface claims of them.

    Returns whether a write packet is open, and the word that continues it.
    """
    flit = requests.p
    is_open, following = Signal(), Signal.like(flit.word)
    with h.m.If(fires(requests) & flit.write):
        h.m.d.sync += [is_open.eq(~flit.tail), following.eq(flit.word + 1)]
    writes = h.wire(offered & flit.write)
    rule("read_stays_in_group", _stays_in_group(flit), when=offered & ~flit.write)
    rule("write_is_consecutive", flit.word == following, when=writes & is_open)
    rule("write_ends_with_group", flit.tail, when=writes & flit.word[:BURST_BITS].all())
    return is_open, following


def memory_port(h):
    """Each read flit becomes a burst. So does each write packet, whose flits are the burst's beats.

    As both keep their order, the n-th run of beats up to a `wlast` is as long as the n-th `awlen` says.
    """
    axi, requests = h.block.axi, h.block.link.requests
    flit, taken = requests.p, h.wire(fires(requests))
    is_open, following = _request_rules(h, h.assume, requests, requests.valid & ~h.block.draining)
    written, ends = h.wire(taken & flit.write), h.wire(taken & flit.write & flit.tail)

    earlier, kept_start = Signal(BURST_BITS), Signal.like(flit.word)
    start = h.wire(Mux(is_open, kept_start, flit.word))
    with h.m.If(written):
        h.m.d.sync += [earlier.eq(Mux(flit.tail, 0, earlier + 1)), kept_start.eq(start)]
    h.claim("packet_length_fits", earlier != _GROUP - 1, when=written & ~flit.tail)
    h.lemma("earlier", (h.register("r_earlier", BURST_BITS) == earlier) & (is_open == earlier.any()))
    continues = Cat(kept_start[:BURST_BITS] + earlier, kept_start[BURST_BITS:])
    h.lemma("start", continues == Cat(following[:BURST_BITS], 0, following[BURST_BITS:]), when=is_open)
    _address_channel(h, "ar", taken & ~flit.write, flit.word, flit.more)
    _address_channel(h, "aw", ends, start, earlier)

    beat = data.StructLayout({"data": len(flit.data), "strobe": len(flit.strobe), "tail": 1})
    beats = contents.Ring(h, "u_beats.", beat, 2 * _GROUP)
    in_order(
        h,
        "w",
        beats,
        enters=written,
        beat=Cat(flit.data, flit.strobe, flit.tail),
        valid=axi.wvalid,
        ready=axi.wready,
        payload=Cat(axi.wdata, axi.wstrb, axi.wlast),
    )
    whole = Signal(range(beats.capacity + 1))
    h.m.d.sync += whole.eq(whole + ends - (axi.wvalid & axi.wready & axi.wlast))
    h.claim("w_only_of_whole_bursts", whole.any(), when=axi.wvalid)
    offers(h, "w", axi.wvalid, due=whole.any(), may_lag=True)
    tails = beats.count_flagged("tail", written, flit.tail, axi.wvalid & axi.wready)
    h.lemma("whole", (h.register("r_whole", len(whole)) == whole) & (whole == tails))


def _address_channel(h, name, starts, word, more):
    valid, ready, address, length, size, burst, identity = (
        getattr(h.block.axi, name + signal)
        for signal in ("valid", "ready", "addr", "len", "size", "burst", "id")
    )
    word_bytes = len(h.block.axi.wstrb)
    offset_bits = exact_log2(word_bytes)
    slots = contents.skid(h, f"u_{name}.", data.StructLayout({"word": len(word), "more": BURST_BITS}))
    shown = Cat(address[offset_bits:], length[:BURST_BITS])
    backlog = in_order(
        h, name, slots, enters=starts, beat=Cat(word, more), valid=valid, ready=ready, payload=shown
    )
    offers(h, name, valid, due=backlog != 0)

    end = h.wire(address[: exact_log2(_PAGE_BYTES)] + (length + 1) * word_bytes)
    aligned = (address[:offset_bits] == 0) & (size == offset_bits)
    h.claim(f"{name}_shape", aligned & (burst == _INCR) & (length < _GROUP) & (identity == 0), when=valid)
    h.claim(f"{name}_within_4_kib", end <= _PAGE_BYTES, when=valid)
    h.cover(f"{name}_longest_ends_a_page", valid & (length == _GROUP - 1) & (end == _PAGE_BYTES))
    for index, (used, place) in enumerate(slots.slots):
        h.lemma(f"{name}_{index}_in_group", _stays_in_group(place), when=used)


def network_interface(h):
    """Its flits are such as the memory port assumes."""
    block = h.block
    requests, write = block.link.requests, block.write.request
    flit = requests.p
    is_open, following = _request_rules(h, h.claim, requests, requests.valid)
    holds(h, "request", requests.valid, requests.ready, flit)
    h.cover("longest_read", requests.valid & ~flit.write & flit.more.all() & (flit.sender.client >= 4))

    words = COMMAND_BYTES // len(flit.strobe)
    for index, port in enumerate(block.fetches):
        h.assume(f"fetch_{index}_aligned", (port.request.p.word & words - 1) == 0, when=port.request.valid)
    in_run, next_word = Signal(), Signal.like(write.p.word)
    with h.m.If(fires(write) & ~write.p.empty):
        h.m.d.sync += [in_run.eq(~write.p.tail), next_word.eq(write.p.word + 1)]
    h.assume("run_is_consecutive", write.p.word == next_word, when=write.valid & ~write.p.empty & in_run)

    is_write = h.wire(requests.valid & flit.write)
    last = Mux(is_write, (flit.word + 1)[: len(next_word)], following)
    h.lemma("run", in_run & (next_word == last), when=Mux(is_write, ~flit.tail, is_open))
    request = block.read.request.p.shape()
    h.lemma(
        "fetch", (h.register("r_value", request).word & words - 1) == 0, when=h.register("r_i_0_valid", 1)
    )
    first, more = h.register("r_value_3", request), h.register("r_value_2", BURST_BITS)
    end = h.register("r_following", BURST_BITS + 1)
    grows = (first.word[:BURST_BITS] + more + 1 == end) & (end <= _GROUP)
    h.lemma("growing_read", grows, when=h.register("r_signal", 1))
    for index, (used, burst) in enumerate(contents.skid(h, "u_bursts.", flit.shape()).slots):
        h.lemma(f"read_{index}", ~burst.write & _stays_in_group(burst), when=used)


def host_port(h):
    """One access at a time. Each response follows its request, comes once, and holds."""
    axi = h.block.axi
    holds(h, "aw", axi.awvalid, axi.awready, axi.awaddr, rule=h.assume)
    holds(h, "w", axi.wvalid, axi.wready, Cat(axi.wdata, axi.wstrb), rule=h.assume)
    holds(h, "ar", axi.arvalid, axi.arready, axi.araddr, rule=h.assume)
    holds(h, "b", axi.bvalid, axi.bready, axi.bresp)
    holds(h, "r", axi.rvalid, axi.rready, Cat(axi.rdata, axi.rresp))

    aw, w, b, ar, r = (
        h.wire(getattr(axi, f"{name}valid") & getattr(axi, f"{name}ready"))
        for name in ("aw", "w", "b", "ar", "r")
    )
    writing, reading = Signal(), Signal()
    h.m.d.sync += [writing.eq(aw | writing & ~b), reading.eq(ar | reading & ~r)]
    h.claim("address_goes_with_data", aw & w, when=aw | w)
    h.claim("one_at_a_time", ~(writing | reading | aw & ar), when=aw | ar)
    h.claim("b_follows_a_write", writing, when=axi.bvalid)
    h.claim("r_follows_a_read", reading, when=axi.rvalid)
    h.claim("starts_only_what_it_takes", Mux(h.block.write, aw & axi.wstrb.all(), ar), when=h.block.start)
    h.claim("starts_all_that_it_takes", h.block.start, when=aw & axi.wstrb.all() | ar)

    state, is_write = h.register("r_fsm_state", 2), h.block.write
    idle, settles, responds = state == 0, state == 2, state == 3
    h.lemma("write", (axi.awready + writing == ~idle & is_write) & (axi.bvalid == responds & is_write))
    h.lemma("read", (axi.arready + reading == ~idle & ~is_write) & (axi.rvalid == responds & ~is_write))
    h.lemma("ready", (axi.awready == aw) & (axi.arready == ar) & ~(responds & (aw | ar)))
    h.lemma("only_writes_settle", is_write, when=settles)
