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
_SLVERR = 0b10
_PAGE_BYTES = 4096


def _transfers(h, axi):
    channels = ("aw", "w", "b", "ar", "r")
    return [h.wire(getattr(axi, f"{name}valid") & getattr(axi, f"{name}ready")) for name in channels]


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
    base = h.block.base * (_PAGE_BYTES // len(flit.strobe))
    read_at, write_at = (h.wire((word + base)[: len(word)]) for word in (flit.word, start))
    unsent_reads = _address_channel(h, "ar", taken & ~flit.write, read_at, flit.more)
    unsent_writes = _address_channel(h, "aw", ends, write_at, earlier)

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
    _idle_only_when_owed_nothing(h, unsent_reads, unsent_writes, whole)


def _idle_only_when_owed_nothing(h, unsent_reads, unsent_writes, unsent_data):
    """However late memory answers, and whatever has timed out. So an idle port can safely be reset."""
    axi, most = h.block.axi, h.block._config.bursts_in_flight + 1
    aw, w, b, ar, r = _transfers(h, axi)

    def owed(sent, answered):
        count = Signal(range(most + 1))
        h.m.d.sync += count.eq(count + sent - answered)
        return count

    reads, addresses, bursts = owed(ar, r & axi.rlast), owed(aw, b), owed(w & axi.wlast, b)
    h.assume("r_follows_its_address", reads.any(), when=axi.rvalid)
    h.assume("b_follows_address_and_data", addresses.any() & bursts.any(), when=axi.bvalid)
    quiet = ~Cat(axi.arvalid, axi.awvalid, axi.wvalid, reads, addresses, bursts).any()
    h.claim("idle_only_when_owed_nothing", quiet, when=h.block.idle)
    h.claim("stays_idle_while_draining", h.block.idle, when=h.past(h.block.idle & h.block.draining))
    timed_out = Cat(h.register(name, 1) for name in ("r_timed_out", "r_timed_out_2")).all()
    h.cover("idle_after_late_answers", h.block.idle & h.block.draining & timed_out)

    noted = []
    for name, answers, width, totals in (
        ("ar", "r", len(axi.rdata), [unsent_reads + reads]),
        ("aw", "b", len(axi.rdata), [unsent_writes + addresses, unsent_data + bursts]),
    ):
        notes = contents.Ring(h, f"u_{name}_outstanding.", None, h.block._config.bursts_in_flight)
        slots = contents.skid(h, f"u_{answers}.", data.StructLayout({"data": width, "failed": 1, "last": 1}))
        arrived = contents.total(used & answer.last for used, answer in slots.slots)
        if name == "aw":
            h.lemma("b_is_last", arrived == slots.count)
        for index, total in enumerate(totals):
            h.lemma(f"{name}_noted_{index}", notes.count == total + arrived)
        noted.append(notes.count)
    h.lemma("outstanding", h.register("r_outstanding", range(2 * most + 1)) == sum(noted))


def soft_reset(h):
    """The memory port is cleared, and the reset ends, only a cycle after all has settled."""
    block = h.block
    settled = h.past(block.resetting & block.settled)
    h.claim("clears_only_when_settled", settled & block.resetting, when=block.clear)
    h.claim("ends_only_by_clearing", h.past(block.clear), when=h.past(block.resetting) & ~block.resetting)
    h.claim("starts", block.resetting & ~block.clear, when=h.past(block.start))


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
    return backlog


def host_port(h):
    """One access at a time. Each response follows its request, comes once, and holds."""
    axi = h.block.axi
    holds(h, "aw", axi.awvalid, axi.awready, axi.awaddr, rule=h.assume)
    holds(h, "w", axi.wvalid, axi.wready, Cat(axi.wdata, axi.wstrb), rule=h.assume)
    holds(h, "ar", axi.arvalid, axi.arready, axi.araddr, rule=h.assume)
    holds(h, "b", axi.bvalid, axi.bready, axi.bresp)
    holds(h, "r", axi.rvalid, axi.rready, Cat(axi.rdata, axi.rresp))

    aw, w, b, ar, r = _transfers(h, axi)
    writing, reading = Signal(), Signal()
    h.m.d.sync += [writing.eq(aw | writing & ~b), reading.eq(ar | reading & ~r)]
    h.claim("address_goes_with_data", aw & w, when=aw | w)
    h.claim("one_at_a_time", ~(writing | reading | aw & ar), when=aw | ar)
    h.claim("b_follows_a_write", writing, when=axi.bvalid)
    h.claim("r_follows_a_read", reading, when=axi.rvalid)
    h.claim("starts_only_what_it_takes", Mux(h.block.write, aw & axi.wstrb.all(), ar), when=h.block.start)
    h.claim("starts_all_that_it_takes", h.block.start, when=aw & axi.wstrb.all() | ar)

    refused = Signal()
    with h.m.If(aw):
        h.m.d.sync += refused.eq(h.block.refused | ~axi.wstrb.all())
    h.claim("b_tells_of_a_refusal", axi.bresp == Mux(refused, _SLVERR, 0), when=axi.bvalid)
    h.lemma("refusal", axi.bresp == Mux(refused, _SLVERR, 0), when=writing)
    h.lemma("partial", axi.bresp == Mux(h.block.start, 0, _SLVERR), when=aw)

    state, is_write = h.register("r_fsm_state", 2), h.block.write
    idle, settles, responds = state == 0, state == 2, state == 3
    h.lemma("write", (axi.awready + writing == ~idle & is_write) & (axi.bvalid == responds & is_write))
    h.lemma("read", (axi.arready + reading == ~idle & ~is_write) & (axi.rvalid == responds & ~is_write))
    h.lemma("ready", (axi.awready == aw) & (axi.arready == ar) & ~(responds & (aw | ar)))
    h.lemma("only_writes_settle", is_write, when=settles)
    h.lemma("starts_an_access", state == 1, when=h.block.start)
