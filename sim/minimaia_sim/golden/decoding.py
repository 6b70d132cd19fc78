"""From the bytes in a ring to a command that is fit for its queue."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from minimaia_hw.spec.bitfields import Field, fields_of, unpack
from minimaia_hw.spec.commands import (
    BODIES,
    HEADER_BITS,
    AnyEngine,
    Body,
    Header,
    Opcode,
    Signal,
    Wait,
    WaitMode,
    members,
    opcodes_of,
)

from .spaces import CommandFault, require

_WAITS = next(field for field in fields_of(Header) if field.name == "waits")
_WAIT_MASK = (1 << _WAITS.width) - 1
_WAIT_OFFSETS = [_WAITS.offset + index * _WAITS.width for index in range(_WAITS.length)]
_BUT_WAITS = (1 << HEADER_BITS) - 1 - sum(_WAIT_MASK << offset for offset in _WAIT_OFFSETS)
_LIVE_MODES = {int(WaitMode.CONSUME), int(WaitMode.REACH)}


class Command(NamedTuple):
    """A fetched command, with only its live waits and signals."""

    body: Body | CommandFault
    """The fault, if it is not fit to run. That is latched when its turn comes."""
    waits: tuple[Wait, ...] = ()
    signals: tuple[tuple[int, Signal], ...] = ()
    """Once for each node that it goes to, with that node."""
    overlap: bool = False


def decode(
    raw: bytes, engine: AnyEngine, node: int, named_nodes: int, masks: Mapping[int, int] | None = None
) -> Command:
    """For a queue of `node`, which may name the first `named_nodes` nodes."""
    packed = int.from_bytes(raw, "little")
    require(packed.bit_count() % 2)
    body, signals, overlap = _header(packed & _BUT_WAITS, engine, node, named_nodes)
    waits: tuple[Wait, ...] = ()
    for offset in _WAIT_OFFSETS:
        if (bits := packed >> offset & _WAIT_MASK) and (wait := _unpacker(Wait)(bits)).mode:
            require(wait.mode in _LIVE_MODES and not (waits and wait.semaphore == waits[0].semaphore))
            waits += (wait,)
    bits = packed >> HEADER_BITS
    return Command(_shared(body, bits & masks[raw[0]]) if masks else body(bits), waits, signals, overlap)


@lru_cache(maxsize=1 << 14)
def _shared(unpacker: Callable[[int], Body], bits: int) -> Body:
    return unpacker(bits)


@cache
def _unpacker(record: type) -> Callable[[int], Any]:
    """`unpack` for one kind of record, at half the cost."""
    fields = fields_of(record)
    places = [(field.offset, (1 << field.width * field.length) - 1) for field in fields]
    arrays = [(index, field) for index, field in enumerate(fields) if field.record]

    def unpacked(packed: int) -> Any:
        values: list[Any] = [packed >> offset & mask for offset, mask in places]
        for index, field in arrays:
            values[index] = _array(field, values[index])
        return record(*values)

    return unpacked


@lru_cache(maxsize=1024)
def _array(field: Field, packed: int) -> tuple[Any, ...]:
    assert field.record
    return tuple(unpack(field.record, packed >> index * field.width) for index in range(field.length))


@lru_cache(maxsize=1024, typed=True)
def _header(
    packed: int, engine: AnyEngine, node: int, named_nodes: int
) -> tuple[Callable[[int], Body], tuple[tuple[int, Signal], ...], bool]:
    """What unpacks the body, the signals and the overlap bit. Without their waits, few headers differ."""
    header = unpack(Header, packed)
    require(header.opcode in opcodes_of(engine))
    require(all(s.nodes >> named_nodes == s.chip == 0 for s in header.signals))
    signals = [(target, s) for s in header.signals if s.amount for target in members(s.nodes) or [node]]
    body: type = BODIES[Opcode(header.opcode)]
    return _unpacker(body), tuple(signals), bool(header.overlap)
