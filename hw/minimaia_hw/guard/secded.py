"""A Hsiao code, which corrects one wrong bit in 39 and detects two."""

from itertools import combinations

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.memory import Memory

from ..parts.buffers import ram
from ..parts.logic import Expression, Stage, any_of, assign, bundle, register, wire

DATA_BITS, CHECK_BITS = 32, 7
_LEFT_OUT = {(0, 1, 2), (3, 4, 5), (0, 3, 6)}
"""Of the 35 triples, so that the check bits have about as many inputs each."""
_TRIPLES = [triple for triple in combinations(range(CHECK_BITS), 3) if triple not in _LEFT_OUT]
"""The check bits that cover each data bit. One error sets an odd number of syndrome bits, and two an even."""
_COVERED = [
    sum(1 << bit for bit, triple in enumerate(_TRIPLES) if check in triple) for check in range(CHECK_BITS)
]


def check_bits(granule: Expression) -> Expression:
    return Cat((granule & mask).xor() for mask in _COVERED)


def corrected(granule: Expression, syndrome: Expression) -> Expression:
    """A bit is wrong if all three of its checks fail."""
    cleared = any_of(
        Mux(failed, 0, Const(mask, DATA_BITS)) for failed, mask in zip(syndrome, _COVERED, strict=True)
    )
    return granule ^ ~cleared


def error_layout(granules: int, depth: int) -> data.StructLayout:
    """`corrected` and `uncorrectable` are pulses. If both are high, `granule` is an uncorrectable one."""
    return data.StructLayout(
        {"corrected": 1, "uncorrectable": 1, "granule": range(granules), "row": range(depth)}
    )


def read_pipeline(m: Module, memory: Memory, *, ecc: bool) -> tuple[Expression, Expression]:
    """A register with a word of `memory` two cycles after its read, and a cycle later what was wrong with it.

    With `ecc` each 32 bits get check bits, and the word is corrected. The one write port must then have an
    enable for each 32 bits. Without `ecc` the error is None.
    """
    (read,), (write,) = memory.read_ports, memory.write_ports
    fetched = Stage(m, read.en)
    checked = Stage(m, fetched.valid)
    word, error = read.data, None
    if ecc:
        syndromes = _syndromes(m, memory)
        word = wire(m, Cat(corrected(word.word_select(i, DATA_BITS), s) for i, s in enumerate(syndromes)))
        # A block RAM may give anything for the granules that it is writing, and no reader uses them.
        row, in_flux = fetched(read.addr), fetched(Mux(write.addr == read.addr, write.en, 0))
        found = checked(wire(m, Cat(Mux(in_flux[i], 0, s) for i, s in enumerate(syndromes))))
        error = _classify(m, checked.valid, found, checked(row), memory.depth)
    return checked(word), error


def _syndromes(m: Module, memory: Memory) -> list[Expression]:
    """Keep check bits beside `memory`. Returns the syndrome of each granule of the word that was read."""
    (read,), (write,) = memory.read_ports, memory.write_ports
    granules = range(len(write.en))
    m.submodules.checks = checks = ram(CHECK_BITS * len(granules), memory.depth, style="block")
    read_checks, write_checks = checks.read_port(), checks.write_port(granularity=CHECK_BITS)
    m.d.comb += [
        write_checks.addr.eq(write.addr),
        write_checks.en.eq(write.en),
        read_checks.addr.eq(read.addr),
        read_checks.en.eq(read.en),
    ]
    with m.If(write.en.any()):  # Otherwise a simulator works them out in every cycle.
        m.d.comb += write_checks.data.eq(
            Cat(check_bits(write.data.word_select(i, DATA_BITS)) for i in granules)
        )
    return [
        wire(m, check_bits(read.data.word_select(i, DATA_BITS)) ^ read_checks.data.word_select(i, CHECK_BITS))
        for i in granules
    ]


def _classify(m: Module, valid: Expression, syndromes: Signal, row: Expression, depth: int) -> Expression:
    count = len(syndromes) // CHECK_BITS
    error = bundle(error_layout(count, depth))
    single, double = Signal(name="corrected"), Signal(name="uncorrectable")
    granule = register(range(count))
    where = register(range(depth))
    m.d.comb += assign(error, corrected=single, uncorrectable=double, granule=granule, row=where)
    m.d.sync += [single.eq(0), double.eq(0)]
    with m.If(valid), m.If(syndromes.any()):
        m.d.sync += where.eq(row)
        each = [syndromes.word_select(i, CHECK_BITS) for i in range(count)]
        for flag, tests in ((single, [s.xor() for s in each]), (double, [s.any() & ~s.xor() for s in each])):
            for index, test in enumerate(tests):
                with m.If(test):
                    m.d.sync += [flag.eq(1), granule.eq(index)]
    return error
