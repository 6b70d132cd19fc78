"""Queues of commands as text."""

from collections.abc import Iterator, Mapping

from minimaia_hw.spec.commands import (
    MEMORY_ADDRESS_BITS,
    SRAM_ADDRESS_BITS,
    AnyEngine,
    Body,
    Dma,
    DmaMode,
    Engine,
    Header,
    LoadProgram,
    Matmul,
    Send,
    Stream,
    Vector,
    WaitMode,
    decode,
    members,
)
from minimaia_hw.spec.formats import BY_CODE, Sparsity

from ..driver.driver import Driver
from ..driver.queue import Entry
from ..driver.reports import Names


def list_unfinished(driver: Driver) -> str:
    lines: list[str] = []
    for queue in driver.queues:
        first = driver.names.first_commands.get(queue, 0)
        entries = {number - first: queue.entries[number] for number in range(queue.completed, queue.issued)}
        lines += list_queue(queue.tile, queue.engine, entries, driver.names)
    return "\n".join(lines)


def list_queue(tile: int, engine: AnyEngine, entries: Mapping[int, Entry], names: Names) -> Iterator[str]:
    """A heading, then each command under its number, with its waits, its signals and its source."""
    if entries:
        yield f"{names.queue(tile, engine)}:"
    for number, entry in entries.items():
        header, body = decode(entry.command)
        yield (
            "; ".join([f"{number:4}  {_body(engine, body, names)}", *_links(tile, header, names)])
            + f"  # {entry.source}"
        )


def _links(tile: int, header: Header, names: Names) -> Iterator[str]:
    for wait in header.waits:
        name = names.semaphore(tile, wait.semaphore)
        if wait.mode == WaitMode.CONSUME:
            yield f"wait {wait.amount} of {name}"
        elif wait.mode == WaitMode.REACH:
            yield f"wait {name} to reach {wait.amount}"
    for signal in header.signals:
        if signal.amount:
            yield f"signal {signal.amount} of {names.signalled(tile, signal)}"
    if not header.overlap:
        yield "no overlap"


def _body(engine: AnyEngine, body: Body | None, names: Names) -> str:
    match body:
        case None:
            return "invalid"
        case Dma():
            return _transfer(body, names, inward=engine is Engine.DMA_IN)
        case Matmul():
            a = _place(body.a_format, body.a_address, body.a_stride)
            b = _place(body.b_format, body.b_address, body.b_stride)
            start = "=" if body.first else "+="
            if body.first and body.preload:
                scales = _place(0, body.scale_address, body.scale_stride)
                start = f"= {_place(0, body.s_address, body.s_stride)} * {scales} +"
            sums = f"acc {body.accumulator} {start} {a} x {b}"
            result = f" -> {_place(0, body.c_address, body.c_stride)}" if body.last else ""
            return f"matmul {body.m}x{body.n}x{body.k} {sums}{result}"
        case Vector():
            last = max((index for index, stream in enumerate(body.streams) if stream != Stream()), default=0)
            streams = [
                f"s{index} {_place(stream.format, stream.address, stream.stride)}{' single' * stream.single}"
                for index, stream in enumerate(body.streams[: last + 1])
            ]
            code = f"code {body.start}..{body.start + body.setup + body.body + body.finish - 1}"
            scalar = [f"scalar {body.scalar:#x}"] if body.scalar else []
            return f"vector {body.rows}x{body.cols} " + ", ".join([code, *streams, *scalar])
        case LoadProgram():
            return f"load code {body.start}..{body.start + body.count - 1} from {body.address:#x}"
        case Send():
            signal = f", then signal its semaphore {body.semaphore}" * body.signals
            target = f"chip {body.chip} {body.far_address:#x}"
            return f"send {body.length} bytes {body.address:#x} -> {target}{signal}"
    return "sync"


def _transfer(body: Dma, names: Names, *, inward: bool) -> str:
    used = max((index + 1 for index, dim in enumerate(body.dims) if dim.count != 1), default=0)
    dims = body.dims[: max(used, body.mode in (DmaMode.TRANSPOSE, DmaMode.INDEXED))][::-1]
    far = (dim.memory_stride for dim in dims)
    memory = f"{names.nodes(members(body.node)) or 'memory'} " + _place(
        body.memory_format, body.memory_address, *far, bits=MEMORY_ADDRESS_BITS
    )
    if body.sparsity:
        known = body.sparsity <= max(Sparsity)
        memory += f" {Sparsity(body.sparsity).ratio}" if known else f" sparsity {body.sparsity}"
    sram = "sram " + _place(body.sram_format, body.sram_address, *(dim.sram_stride for dim in dims))
    source, target = (memory, sram) if inward else (sram, memory)
    size = "x".join(str(count) for count in (*(dim.count for dim in dims), body.length))
    if body.mode == DmaMode.FILL:
        return f"fill {size} {body.value:#010x} -> {target}"
    if body.mode == DmaMode.INDEXED:
        indices = f"by indices at {body.index_address:#x} below {body.value}"
        return f"{'gather' if inward else 'scatter'} {size} {source} -> {target} {indices}"
    return f"{DmaMode(body.mode).name.lower()} {size} {source} -> {target}"


def _place(format: int, address: int, *strides: int, bits: int = SRAM_ADDRESS_BITS) -> str:
    signed = ", ".join(str(stride - (stride >> bits - 1 << bits)) for stride in strides)
    name = BY_CODE[format].name if format in BY_CODE else f"format {format} "
    return f"{name}@{address:#x}" + (f"[{signed}]" if strides else "")
