"""The receiver's window delivers each packet once, and fires its signal once, after all before it.

The solver picks a chip and a packet number, which may be any. A model notes from the ports whether that
packet has landed, and how many of the chip's packets the ACKs have claimed.
"""

from amaranth import Cat, Mux, Signal

from minimaia_hw.network.window import SIGNAL, Verdict
from minimaia_hw.parts.logic import fires

_READ, _LOAD, _JUDGE, _STORE, _DELIVER, _ADVANCE, _SIGNAL = range(7)


def _claims(record, number):
    """Whether an ACK with this record says that packet `number` has landed."""
    return (number < record.number) | (record.bitmap >> (number - record.number).as_unsigned())[0]


def window(h):
    block, arrival = h.block, h.block.arrival
    packet, size, chips = arrival.p, len(block.record.bitmap), block._chips
    waiting = h.past(arrival.valid & ~arrival.ready)
    h.assume("arrival_holds", arrival.valid & (packet == h.past(packet)), when=waiting)
    h.assume("numbers_do_not_wrap", ~packet.number.all(), when=arrival.valid)

    chip = h.choice("chip", range(chips), constant=True)
    number = h.choice("number", len(packet.number), constant=True)
    from_chip = h.wire(arrival.valid & (packet.chip == chip))
    is_watched = h.wire(from_chip & (packet.number == number))
    answers = h.wire(from_chip & arrival.ready)

    # `first` is the chip's first missing packet as last answered. `asked` is the watched packet's signal.
    landed, asked, first = Signal(), Signal(SIGNAL), Signal(len(number))
    lands = h.wire(block.deliver & block.landed)
    with h.m.If(lands & is_watched):
        h.m.d.sync += [landed.eq(1), asked.eq(Cat(packet.signals, packet.semaphore))]
    with h.m.If(answers):
        h.m.d.sync += first.eq(block.record.number)
    delivered = Signal()
    h.m.d.sync += delivered.eq((delivered | lands) & ~arrival.ready)

    h.claim("delivers_only_what_is_allowed", arrival.valid & packet.allowed, when=block.deliver)
    h.claim("delivers_at_most_once", ~landed, when=block.deliver & is_watched)
    h.claim("ack_claims_just_what_landed", _claims(block.record, number) == landed, when=answers)
    h.claim("ack_starts_at_a_missing_packet", ~block.record.bitmap[0], when=answers)
    is_due = is_watched & packet.allowed & (number < first + size)
    h.claim("delivers_a_packet_within_the_window", landed, when=answers & is_due)
    h.claim("verdict_is_true", (block.verdict == Verdict.DELIVERED) == delivered, when=fires(arrival))

    # No port says whose signal leaves, so that is read from the cumulative number as it passes a packet.
    state, passing = h.register("r_fsm_state", 3), block.record.number
    signalling = h.wire(block.signal.valid & from_chip)
    is_its_signal = h.wire(signalling & (passing == number))
    fired = Signal()
    with h.m.If(is_its_signal & block.signal.ready):
        h.m.d.sync += fired.eq(1)
    h.claim("signals_only_for_an_arrival", arrival.valid, when=block.signal.valid)
    h.claim("signals_after_all_before", landed, when=signalling & (number <= passing))
    as_asked = asked.signals & (block.signal.payload == asked.semaphore)
    h.claim("signals_once_and_as_asked", ~fired & as_asked, when=is_its_signal)
    is_passed = answers & (number < block.record.number)
    h.claim("signals_before_the_ack", fired == asked.signals, when=is_passed)

    h.cover("duplicate", answers & is_watched & (block.verdict == Verdict.DUPLICATE) & (number > first))
    h.cover("too_early", answers & (block.verdict == Verdict.TOO_EARLY))
    h.cover("held_signal", is_its_signal & (number > packet.number))

    # The chip's record is in its row, but for the time from loading it to storing it.
    cleared, clearing = h.register("u_records.r_cleared", 1), h.register("u_records.r_clearing", len(chip))
    row = h.row("u_records.m_rows", chip, block.record.shape())
    loaded = h.register("u_records.r_row", block.record.shape())
    offset = h.register("r_offset", len(number) + 1)
    in_hand = h.wire(from_chip & (state >= _JUDGE))
    record = h.wire(block.record.shape()(Mux(in_hand, block.record, Mux(cleared, row, 0))))
    h.lemma("state", (state <= _SIGNAL) & ((state == _READ) | waiting & cleared))
    h.lemma("clears", row.as_value() == 0, when=~cleared & (chip < clearing))
    h.lemma("loaded", loaded == row, when=from_chip & (state == _LOAD))
    is_judging = state.matches(_JUDGE, _DELIVER)
    h.lemma("offset", offset == (packet.number - passing)[: len(offset)], when=is_judging)
    h.lemma("record", _claims(record, number) == landed)
    h.lemma("within_numbers", (record.bitmap >> (~record.number).as_unsigned()) == 0)
    is_advancing = state.matches(_ADVANCE, _SIGNAL)
    h.lemma("first_is_missing", ~record.bitmap[0], when=~(from_chip & is_advancing))
    h.lemma("first", first == record.number, when=~(from_chip & delivered))
    h.lemma(
        "delivered", delivered == (is_advancing | (state == _STORE) & (block.verdict == Verdict.DELIVERED))
    )
    h.lemma("verdict", block.verdict == Verdict.DELIVERED, when=is_advancing | (state == _DELIVER))
    is_fresh = packet.allowed & (offset < size) & ~_claims(block.record, packet.number)
    h.lemma("fresh", is_fresh, when=state == _DELIVER)
    h.lemma("judged", landed, when=is_due & (is_advancing | (state == _STORE)))
    h.lemma("passes_what_landed", block.record.bitmap[0], when=state == _SIGNAL)
    held = h.row("m_signals", Cat(number[: size.bit_length() - 1], chip), SIGNAL)
    h.lemma("held", held == asked, when=landed & (number >= record.number))
    released = h.register("r_release_data", SIGNAL)
    h.lemma("released", released == asked, when=from_chip & (state == _SIGNAL) & (passing == number))
    h.lemma("fired", fired == (asked.signals & (number < record.number)))
