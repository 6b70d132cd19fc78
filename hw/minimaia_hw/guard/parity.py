"""Parity for RAMs that software can fill again."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux
from amaranth.lib.memory import Memory

from ..parts.buffers import ram
from ..parts.guard import Guard
from ..parts.logic import Expression, Stage, any_of
from ..spec.registers import Site


def add_parity(
    m: Module,
    guard: Guard,
    name: str,
    lanes: Sequence[Memory],
    site: Site | None = None,
    *,
    used: Expression = 1,
) -> None:
    """Check each read of `lanes`: RAMs with all their ports, which differ only in data and write enables.

    `used` is the enable of a combinational port. Engines also read words that nothing has written, and drop
    them, so a second bit marks the written ones.
    """
    m.submodules[f"{name}_parity"] = shadow = ram(2 * len(lanes), lanes[0].depth)
    writes, mark, sweep = (
        [lane.write_ports[0] for lane in lanes],
        shadow.write_port(granularity=2),
        guard.sweep,
    )
    m.d.comb += [
        mark.en.eq(Mux(sweep.wiping, -1, Cat(write.en for write in writes))),
        mark.addr.eq(Mux(sweep.wiping, sweep.row, writes[0].addr)),
        mark.data.eq(Cat(Cat(write.data.xor(), ~sweep.wiping) for write in writes)),
    ]
    for reads in zip(*(lane.read_ports for lane in lanes), strict=True):
        read = reads[0]
        marked = shadow.read_port(domain=read.domain)
        m.d.comb += marked.addr.eq(read.addr)
        valid, address = used, read.addr
        if read.domain != "comb":
            m.d.comb += marked.en.eq(read.en)
            # A block RAM may give anything for the word that it is writing.
            fetched = Stage(m, read.en & ~(mark.en.any() & (mark.addr == read.addr)))
            valid, address = fetched.valid, fetched(read.addr)
        marks = zip(reads, marked.data[::2], marked.data[1::2], strict=True)
        wrong = any_of(written & (each.data.xor() ^ parity) for each, parity, written in marks)
        guard.check(m, valid, wrong, site, address if site else None)
