"""One direction of a cable, and what it does to frames."""

from dataclasses import dataclass, field

from minimaia_hw.spec.network import FRAME_OVERHEAD, GAP_BYTES, LINK_LATENCY, MOST_PAYLOAD, PREAMBLE_BYTES
from minimaia_hw.spec.topology import Impairments

from .frames import LENGTH_END, Sink, draws, stated_length

LONGEST_HOLD = 3000
"""The cycles for which a reordered frame waits for another to overtake it."""


@dataclass(slots=True)
class _Passage:
    """A frame that is entering the cable, with its preamble."""

    arrival: int | None
    """Of its first byte. None for a frame that is lost or held."""
    held: bool
    copies: int
    damage: list[float] | None
    """Draws for the place and the bits."""
    data: bytearray = field(default_factory=bytearray)


class Cable:
    """Cut-through: `sink` gets each chunk at once, stamped `LINK_LATENCY` later.

    A frame comes later than that only behind one that was doubled, reordered or injected. Nothing depends on
    how frames are cut into chunks, or on when `advance` is called. `link` names the cable in its draws.
    """

    def __init__(self, sink: Sink, impairments: Impairments, link: tuple[int, int]) -> None:
        self._sink, self._impairments, self._link = sink, impairments, link
        self._frames = 0
        self._entering: _Passage | None = None
        self._held: tuple[int, list[bytes]] | None = None
        """The cycle until which a reordered frame waits, and its copies."""
        self._behind: list[bytes] = []
        """Whole frames that follow the one that is entering."""
        self._free_at = 0
        """The first cycle in which another frame may begin to arrive."""
        self._is_cut = False

    def is_busy(self, now: int) -> bool:
        return not self._is_cut and bool(self._entering or self._held or now < self._free_at)

    def cut(self) -> None:
        """Carry nothing more. The far end must forget what `sink` was given and has not yet arrived."""
        self._is_cut, self._entering, self._held = True, None, None

    def take(self, cycle: int, data: bytes, last: bool) -> None:
        if self._is_cut:
            return
        if self._entering is None:
            self.advance(cycle)
            self._entering = self._begin(cycle)
        frame, offset = self._entering, len(self._entering.data)
        frame.data += data
        if frame.damage:
            _damage(frame.data, offset, *frame.damage)
        if frame.arrival is not None:
            self._sink(frame.arrival + offset, bytes(frame.data[offset:]), last)
        if last:
            self._entering = None
            self._end(frame, cycle + len(data))

    def advance(self, now: int) -> None:
        """Every frame that began before `now` has been given. Let go of one that has waited long enough."""
        if self._held and self._held[0] <= now and not self._is_passing():
            (deadline, copies), self._held = self._held, None
            self._deliver(deadline, copies)

    def inject(self, now: int, data: bytes) -> None:
        """Add a whole frame, which no impairment touches."""
        if self._is_passing():
            self._behind.append(data)
        elif not self._is_cut:
            self._deliver(now, [data])

    def _is_passing(self) -> bool:
        return self._entering is not None and self._entering.arrival is not None

    def _begin(self, cycle: int) -> _Passage:
        shares = self._impairments
        loss, damage, duplication, reordering, *where = draws(shares.seed, *self._link, self._frames)
        self._frames += 1
        lost = loss < shares.loss
        held = not lost and reordering < shares.reordering and self._held is None
        return _Passage(
            arrival=None if lost or held else max(cycle + LINK_LATENCY, self._free_at),
            held=held,
            copies=1 + (duplication < shares.duplication),
            damage=where[:3] if damage < shares.damage else None,
        )

    def _end(self, frame: _Passage, cycle: int) -> None:
        copies = [bytes(frame.data)] * frame.copies
        if frame.held:
            self._held = cycle + LONGEST_HOLD, copies
        elif frame.arrival is not None:
            self._free_at = frame.arrival + len(frame.data) + GAP_BYTES
            self._deliver(cycle, [*copies[1:], *(self._held[1] if self._held else ()), *self._behind])
            self._held, self._behind = None, []

    def _deliver(self, cycle: int, frames: list[bytes]) -> None:
        for data in frames:
            arrival = max(cycle + LINK_LATENCY, self._free_at)
            self._free_at = arrival + len(data) + GAP_BYTES
            self._sink(arrival, data, True)


def _damage(data: bytearray, offset: int, early: float, late: float, bits: float) -> None:
    """Flip bits in one byte of a frame, if that is among those from `offset` on.

    The frame's end has not been seen yet, so a place past its first bytes is scaled to the length they state.
    """
    place = int(early * (FRAME_OVERHEAD + MOST_PAYLOAD))
    if place >= LENGTH_END:
        length = stated_length(data[PREAMBLE_BYTES : PREAMBLE_BYTES + LENGTH_END])
        place = LENGTH_END + int(late * (length - LENGTH_END))
    if offset <= PREAMBLE_BYTES + place < len(data):
        data[PREAMBLE_BYTES + place] ^= 1 + int(bits * 255)
