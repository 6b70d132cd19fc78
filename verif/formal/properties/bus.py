"""The chip's AXI ports keep the protocol."""

from amaranth import Cat, Mux, Signal
from amaranth.lib import data
from amaranth.utils import exact_log2

from minimaia_hw.noc.flits import BURST_BITS
from minimaia_hw.parts.logic import fires

from . import contents
from .requests import GROUP, request_rules, stays_in_group
from .streams import holds, in_order, offers

_INCR = 0b01
_PAGE_BYTES = 4096


def memory_port(h):
    """Each read flit becomes a burst. So does each write packet, whose flits are the burst's beats.

    As both keep their order, the n-th run of beats up to a `wlast` is as long as the n-th `awlen` says.
    """
    axi, requests = h.block.axi, h.block.link.requests
    flit, taken = requests.p, h.wire(fires(requests))
    run = request_rules(h, h.assume, requests, requests.valid & ~h.block.draining)
    is_open, following = run.is_open, run.following
    written, ends = h.wire(taken & flit.write), h.wire(taken & flit.write & flit.tail)

    earlier, kept_start = Signal(BURST_BITS), Signal.like(flit.word)
    start = h.wire(Mux(is_open, kept_start, flit.word))
    with h.m.If(written):
        h.m.d.sync += [earlier.eq(Mux(flit.tail, 0, earlier + 1)), kept_start.eq(start)]
    h.claim("packet_length_fits", earlier != GROUP - 1, when=written & ~flit.tail)
    h.lemma("earlier", (h.register("r_earlier", BURST_BITS) == earlier) & (is_open == earlier.any()))
    continues = Cat(kept_start[:BURST_BITS] + earlier, kept_start[BURST_BITS:])
    h.lemma("start", continues == Cat(following[:BURST_BITS], 0, following[BURST_BITS:]), when=is_open)
    _address_channel(h, "ar", taken & ~flit.write, flit.word, flit.more)
    _address_channel(h, "aw", ends, start, earlier)

    beat = data.StructLayout({"data": len(flit.data), "strobe": len(flit.strobe), "tail": 1})
    beats = contents.Ring(h, "u_beats.", beat, 2 * GROUP)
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
    h.claim(f"{name}_shape", aligned & (burst == _INCR) & (length < GROUP) & (identity == 0), when=valid)
    h.claim(f"{name}_within_4_kib", end <= _PAGE_BYTES, when=valid)
    h.cover(f"{name}_longest_ends_a_page", valid & (length == GROUP - 1) & (end == _PAGE_BYTES))
    for index, (used, place) in enumerate(slots.slots):
        h.lemma(f"{name}_{index}_in_group", stays_in_group(place), when=used)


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
