"""A command in a few words, and the work that it does."""

import math
from typing import NamedTuple

from minimaia_hw.spec.commands import Body, Dma, DmaMode, Engine, LoadProgram, Matmul, Sync, Vector, members
from minimaia_hw.spec.formats import BY_CODE

from ..driver.reports import Names


class Description(NamedTuple):
    name: str
    macs: int = 0
    memory_bytes: int = 0


def describe(engine: Engine, body: Body | None, names: Names) -> Description:
    match body:
        case Sync():
            return Description("sync")
        case Matmul(m=m, n=n, k=k) if {body.a_format, body.b_format} <= BY_CODE.keys():
            formats = dict.fromkeys(BY_CODE[code].name for code in (body.a_format, body.b_format))
            return Description(f"matmul {m}x{n}x{k} {' by '.join(formats)}", macs=m * n * k)
        case Dma() if {body.memory_format, body.sram_format} <= BY_CODE.keys():
            return _transfer(engine is Engine.DMA_IN, body, names)
        case Vector():
            return Description(f"vector {body.rows}x{body.cols}, {body.body} in the loop")
        case LoadProgram():
            return Description(f"load {body.count} instructions")
    return Description("corrupt command")


def _transfer(inward: bool, body: Dma, names: Names) -> Description:
    far, near = BY_CODE[body.memory_format], BY_CODE[body.sram_format]
    source, target = (far, near) if inward else (near, far)
    counts = [dimension.count for dimension in reversed(body.dims) if dimension.count != 1]
    shape, size = "x".join(map(str, (*counts, body.length))), math.prod(counts) * far.row_bytes(body.length)
    place = f", {'from' if inward else 'to'} {names.nodes(members(body.node))}" if body.node else ""
    size *= not body.node
    if body.mode == DmaMode.FILL:
        return Description(f"fill {shape} {target.name}{place}", memory_bytes=0 if inward else size)
    verbs = {DmaMode.COPY: ("store", "load"), DmaMode.INDEXED: ("scatter", "gather")}
    verb = "transpose" if body.mode == DmaMode.TRANSPOSE else verbs[DmaMode(body.mode)][inward]
    formats = " to ".join(dict.fromkeys((source.name, target.name)))
    return Description(f"{verb} {shape} {formats}{place}", memory_bytes=size)
