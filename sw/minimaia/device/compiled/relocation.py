"""Which device memory a finished command uses, and the same command for other addresses."""

from minimaia_hw.spec.bitfields import pack
from minimaia_hw.spec.commands import COMMAND_BYTES, MEMORY_ADDRESS_BITS, Body, Dma, DmaMode, Engine, Header

from ...encoding.dma import MEMORY_ADDRESS

_PARITY = pack(Header(parity=1))


def memory_span(queue: int, body: Body | None) -> range:
    """From the lowest address that it may touch to the highest. Raises `KeyError` for an unknown format."""
    inward = queue % len(Engine) == Engine.DMA_IN
    if not isinstance(body, Dma) or body.node or (inward and body.mode == DmaMode.FILL):
        return range(0)
    length, counts = body.length, [dimension.count for dimension in body.dims]
    if not length or 0 in counts:
        return range(0)
    if body.mode == DmaMode.INDEXED:
        counts[0] = max(body.value, 1)
    elif body.mode == DmaMode.TRANSPOSE and not inward:
        length, counts[0] = counts[0], length
    sign = 1 << MEMORY_ADDRESS_BITS - 1
    steps = [(n - 1) * ((x.memory_stride ^ sign) - sign) for n, x in zip(counts, body.dims, strict=True)]
    low, high = (body.memory_address + sum(pick(step, 0) for step in steps) for pick in (min, max))
    return range(low, high + body.stored.row_bytes(length))


def moved(command: bytes, distance: int) -> bytes:
    """A transfer whose memory side is so many bytes further on."""
    bits = int.from_bytes(command, "little") + (distance << MEMORY_ADDRESS)
    return (bits if bits.bit_count() % 2 else bits ^ _PARITY).to_bytes(COMMAND_BYTES, "little")
