"""The RTL reports the faults that the model does, writes nothing out of bounds, and recovers."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from minimaia_hw.spec.bitfields import pack
from minimaia_hw.spec.commands import DmaMode, Engine, LoadProgram, Stream, Sync
from minimaia_hw.spec.config import ACCUMULATOR_ROWS
from minimaia_hw.spec.isa import Instruction, Op, Source
from minimaia_hw.spec.registers import PAGE_BYTES, Fault, Hub, Queue, Status
from verif.golden.test_faults import BAD_COMMANDS, MATMUL, PROGRAM
from verif.rig import IN, OUT, RINGS, TENSOR, VECTOR, dma, give

EDGE = 256
"""The bytes that are watched at each end of SRAM. An address that wraps lands among them."""
LIMIT = RINGS + (1 << 19)
"""Where `MEMORY_PAGES` ends device memory."""
CODE = [Instruction(Op.MOV, a=Source.STREAM, store=1), Instruction(0), Instruction(Op.MOV, b=0, swizzle=1)]
INDICES = [1, -1, 10]
INDICES_AT = 8 * len(CODE)


def prepare(rig, config, history):
    """Known bytes in all that is watched, and `history` commands in every queue. Returns SRAM's ends."""
    noise = np.random.default_rng(0).bytes(2 * EDGE)
    tables = np.uint64([pack(each) for each in CODE]).tobytes() + np.int32(INDICES).tobytes()
    ends = tables + noise[len(tables) : EDGE], noise[EDGE:]
    rig.backend.write_register(Hub.MEMORY_PAGES.offset, LIMIT // PAGE_BYTES)
    rig.put(0, ends[0])
    rig.put(config.sram_bytes - EDGE, ends[1])
    rig.do(VECTOR, LoadProgram(count=len(CODE)))
    for engine in Engine:
        while rig.pushed[engine] < history:
            rig.push(engine, Sync(), overlap=True, ring=False)
    rig.ring()
    assert rig.run() == Status.IDLE
    return ends


def outcome(rig, engine, command):
    """Run a command and one behind it. Returns the status, the queues' faults and counts, and the signal."""
    rig.push(engine, *command, ring=False)
    rig.push(engine, Sync(), give(9), overlap=True)
    status = rig.run()
    if status == Status.FAULT:
        rig.backend.write_register(Hub.IRQ_ENABLE.offset, 0)
        rig.backend.wait(200)  # Time for anything that should have stopped to show that it has not.
    return status, [(*rig.fault(each), rig.get(each, Queue.COMPLETED)) for each in Engine], rig.semaphore(9)


@pytest.fixture
def check(sized, rtl, model):
    def check(*case, **allowed):
        for history in (15, 16):  # The command's owner is all ones, and then wraps.
            check_after(history, *case, **allowed)

    def check_after(history, engine, command, cause, *, sram=0, memory=range(0), bus=None):
        """The command may write only the last `sram` bytes of SRAM and the addresses in `memory`."""
        reports = []
        for rig in (model, rtl):
            ends, number = prepare(rig, sized, history), rig.pushed[engine]
            if bus:
                for period in (0, 500):  # From a tick: one just before a burst would make it NO_PROGRESS.
                    rig.backend.write_register(Hub.WATCHDOG.offset, period)
                rig.backend.inject_bus_fault(*bus(number))
            before = bytearray(rig.backend.read_memory(0, sized.memory_bytes))
            status, queues, signalled = outcome(rig, engine, command)
            assert (status, signalled) == (Status.FAULT, 0), command
            assert (queues[engine][:2], queues[engine][3]) == ((cause, number), number), command
            # The RTL names the word that holds the model's address.
            unit = sized.word_bytes if cause in (Fault.SRAM_RANGE, Fault.MEMORY_RANGE) else 1
            reports.append(
                [(c, n, detail // unit * (c != Fault.BAD_COMMAND), done) for c, n, detail, done in queues]
            )

            rig.backend.clear_bus_faults()
            rig.reset()
            after = bytearray(rig.backend.read_memory(0, sized.memory_bytes))
            for span in (memory, range(RINGS, RINGS + (len(Engine) << 16))):
                after[span.start : span.stop] = before[span.start : span.stop]
            assert bool(after == before), f"{command} wrote to device memory out of bounds"
            assert rig.peek(0, EDGE) == ends[0], command
            assert rig.peek(sized.sram_bytes - EDGE, EDGE)[: EDGE - sram] == ends[1][: EDGE - sram], command
            assert [rig.fault(each) for each in Engine] == [(Fault.NONE, 0, 0)] * len(Engine)
        assert reports[0] == reports[1], command

    return check


def test_every_kind_of_bad_command(check):
    more = [
        *(
            (TENSOR, replace(MATMUL, **fields))
            for fields in ({"m": 65}, {"n": 0}, {"a_format": 15}, {"b_format": 2}, {"a_format": 12})
        ),
        (TENSOR, replace(MATMUL, m=64, n=64, accumulator=ACCUMULATOR_ROWS - 511)),
        *((VECTOR, replace(PROGRAM, **{part: 255}, start=2)) for part in ("setup", "body", "finish")),
        (VECTOR, replace(PROGRAM, start=255, setup=255, body=255, finish=255)),
        *((VECTOR, replace(PROGRAM, streams=(Stream(),) * n + (Stream(format=3),))) for n in range(1, 6)),
        (VECTOR, LoadProgram(start=255, count=511)),
        (VECTOR, dma(0, 0, 1)),
        (TENSOR, PROGRAM),
        (IN, LoadProgram(count=1)),
        (OUT, dma(0, 0, 0, node=1 << 16)),
    ]
    for engine, *command in [*BAD_COMMANDS.values(), *more]:
        check(engine, command, Fault.BAD_COMMAND)


@pytest.mark.parametrize("engine", [IN, OUT], ids=["in", "out"])
def test_both_backends_accept_the_same_pairs_of_formats(rtl, model, engine):
    dense = product(DmaMode, range(16), [0, 1, 2, 3, 11, 12], [0])
    for mode, outer, inner, sparsity in [*dense, *product(DmaMode, [0, 1, 3, 4, 12], [0, 1, 3], [1, 2, 3])]:
        body, statuses = (
            dma(0, 0, 0, mode=mode, memory_format=outer, sram_format=inner, sparsity=sparsity),
            [],
        )
        for rig in (rtl, model):
            rig.push(engine, body)
            statuses.append(rig.run())
            if statuses[-1] != Status.IDLE:
                rig.reset()
        assert statuses[0] == statuses[1], body


def test_accesses_past_the_end_of_sram(check, sized):
    end = sized.sram_bytes
    writes = [
        (IN, dma(0, end - 7, 64)),
        (IN, dma(0, end - 8, 64, mode=DmaMode.FILL)),
        (IN, dma(0, end - 8, 2, (2, 8, 8), mode=DmaMode.TRANSPOSE)),
        (TENSOR, replace(MATMUL, n=8, c_address=end - 8)),
        (VECTOR, replace(PROGRAM, cols=40, streams=(Stream(), Stream(end - 8)))),
    ]
    for engine, body in writes:
        check(engine, [body, give(9)], Fault.SRAM_RANGE, sram=8)
    others = [
        (IN, dma(0, 2**21 - 4, 1)),
        (OUT, dma(0, end - 3, 1)),
        *((engine, dma(0, 0, 1, mode=DmaMode.INDEXED, index_address=end, value=1)) for engine in (IN, OUT)),
        (TENSOR, replace(MATMUL, a_address=end - 3)),
        (TENSOR, replace(MATMUL, n=2, b_stride=2**21 - 64)),
        (TENSOR, replace(MATMUL, preload=1, s_address=end - 3)),
        (TENSOR, replace(MATMUL, m=2, preload=1, scale_stride=2**21 - 64)),
        (VECTOR, LoadProgram(end - 7, 200, 1)),
        (VECTOR, replace(PROGRAM, streams=(Stream(end - 3),))),
    ]
    for engine, body in others:
        check(engine, [body, give(9)], Fault.SRAM_RANGE)


def test_the_last_byte_of_each_memory_is_in_range(sized, rtl):
    end = sized.sram_bytes
    prepare(rtl, sized, 0)
    rtl.do(IN, dma(LIMIT - 12, end - 12, 3))
    rtl.do(OUT, dma(LIMIT - 17, end - 12, 3, memory_format=11))
    rtl.do(TENSOR, replace(MATMUL, a_address=end - 17, a_format=11, b_address=end - 4, c_address=end - 4))
    rtl.do(VECTOR, replace(PROGRAM, cols=3, streams=(Stream(end - 12), Stream(end - 6, format=1))))
    rtl.do(VECTOR, LoadProgram(end - 8, 255, 1))


def test_accesses_past_the_last_page(check, sized):
    check(OUT, [dma(LIMIT - 5, 0, 40)], Fault.MEMORY_RANGE, memory=range(LIMIT - 5, LIMIT))
    check(OUT, [dma(2**32 - 4, 0, 40, mode=DmaMode.FILL, value=1)], Fault.MEMORY_RANGE)
    check(IN, [dma(LIMIT - 5, sized.sram_bytes - 160, 40)], Fault.MEMORY_RANGE, sram=160)


@pytest.mark.parametrize(("kind", "cause"), [("slverr", Fault.BUS_ERROR), ("silent", Fault.BUS_TIMEOUT)])
def test_bus_faults_in_transfers_and_fetches(check, sized, kind, cause):
    check(IN, [dma(4032, sized.sram_bytes - 128, 32)], cause, sram=128, bus=lambda _: (4096, 64, kind))
    written = range(4032, 4096 if kind == "slverr" else 4160)  # A write that was held back lands late.
    check(OUT, [dma(4032, 0, 32)], cause, memory=written, bus=lambda _: (4096, 64, kind))
    for engine in Engine:
        check(
            engine,
            [Sync()],
            cause,
            bus=lambda number, ring=RINGS + (engine << 16): (ring + 64 * number, 64, kind),
        )


def test_bad_indices(check):
    indexed = {"mode": DmaMode.INDEXED, "value": 10}
    for engine, offset in product((IN, OUT), (4, 8)):
        check(
            engine, [dma(0, 0, 1, (1, 4, 4), index_address=INDICES_AT + offset, **indexed)], Fault.BAD_INDEX
        )
    scatter = dma(64, 0, 1, (3, 4, 4), index_address=INDICES_AT, **indexed)
    check(OUT, [scatter], Fault.BAD_INDEX, memory=range(68, 72))


def test_bad_instructions(check):
    for start in (1, 2):
        check(VECTOR, [replace(PROGRAM, start=start)], Fault.BAD_INSTRUCTION)


def test_overflow(check):
    for engine in Engine:
        check(engine, [Sync(), give(5, 65_535), give(5)], Fault.OVERFLOW)
