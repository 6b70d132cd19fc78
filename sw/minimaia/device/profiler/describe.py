"""A command in a few words, and the work that it does."""

from typing import NamedTuple

from minimaia_hw.spec.commands import (
    MEMORY_ADDRESS_BITS,
    AnyEngine,
    Body,
    Dma,
    DmaMode,
    Engine,
    LoadProgram,
    Matmul,
    Send,
    Sync,
    Vector,
    members,
)
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.formats import BY_CODE, SPARSE_FORMATS
from minimaia_hw.spec.rates import rate

from ...base.view import View
from ...driver.reports import Names
from .recording import Transfer


class Description(NamedTuple):
    name: str
    macs: int = 0
    transfer: Transfer | None = None
    rate: int = 1
    network_bytes: int = 0


def describe(config: Config, engine: AnyEngine, body: Body | None, names: Names) -> Description:
    match body:
        case Sync():
            return Description("sync")
        case Matmul(m=m, n=n, k=k) if {body.a_format, body.b_format} <= BY_CODE.keys():
            a, b = BY_CODE[body.a_format], BY_CODE[body.b_format]
            formats = " by ".join(dict.fromkeys((a.name, b.name)))
            return Description(f"matmul {m}x{n}x{k} {formats}", macs=m * n * k, rate=rate(config, a, b))
        case Dma() if {body.memory_format, body.sram_format} <= BY_CODE.keys():
            if not body.sparsity or (body.memory_format, body.sparsity) in SPARSE_FORMATS:
                return _transfer(engine is Engine.DMA_IN, body, names)
        case Vector():
            return Description(f"vector {body.rows}x{body.cols}, {body.body} in the loop")
        case LoadProgram():
            return Description(f"load {body.count} instructions")
        case Send():
            return Description(f"send {body.length} bytes to chip {body.chip}", network_bytes=body.length)
    return Description("corrupt command")


def _transfer(inward: bool, body: Dma, names: Names) -> Description:
    far, near = body.stored, BY_CODE[body.sram_format]
    source, target = (far, near) if inward else (near, far)
    counts = [dimension.count for dimension in reversed(body.dims) if dimension.count != 1]
    shape = "x".join(map(str, (*counts, body.length)))
    place = f", {'from' if inward else 'to'} {names.nodes(members(body.node))}" if body.node else ""
    access = None if body.node else _access(inward, body)
    if body.mode == DmaMode.FILL:
        return Description(f"fill {shape} {target.name}{place}", transfer=None if inward else access)
    verbs = {DmaMode.COPY: ("store", "load"), DmaMode.INDEXED: ("scatter", "gather")}
    verb = "transpose" if body.mode == DmaMode.TRANSPOSE else verbs[DmaMode(body.mode)][inward]
    formats = " to ".join(dict.fromkeys((source.name, target.name)))
    return Description(f"{verb} {shape} {formats}{place}", transfer=access)


def _access(inward: bool, body: Dma) -> Transfer:
    format, sign = body.stored, 1 << MEMORY_ADDRESS_BITS - 1
    *outer, rows = (dimension.count for dimension in reversed(body.dims))
    strides = [(dimension.memory_stride ^ sign) - sign for dimension in reversed(body.dims)]
    turned = body.mode == DmaMode.TRANSPOSE and not inward
    shape = (*outer, body.length, rows) if turned else (*outer, rows, body.length)
    view = View(body.memory_address, shape, (*strides, format.block_bytes), format)
    return Transfer(view, inward, body.value if body.mode == DmaMode.INDEXED else None)
