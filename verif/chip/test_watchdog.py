"""The watchdog fires when work stands still, and only then. The model has no time, and so no watchdog."""

from dataclasses import replace

import pytest

from minimaia_hw.spec.bitfields import pack
from minimaia_hw.spec.commands import DmaMode, Engine, LoadProgram, Matmul, Sync, Vector
from minimaia_hw.spec.isa import Instruction, Op
from minimaia_hw.spec.registers import Fault, Hub, Status
from verif.rig import IN, OUT, TENSOR, VECTOR, dma, take

PERIOD = 100
MATMUL = Matmul(m=1, n=1, k=1, first=1, last=1, c_address=8192)


def test_waiting_for_the_host_is_not_a_lack_of_progress(rtl):
    rtl.backend.write_register(Hub.WATCHDOG.offset, PERIOD)
    rtl.backend.write_register(Hub.IRQ_ENABLE.offset, 0)
    rtl.backend.wait(10 * PERIOD)
    for engine in Engine:
        rtl.push(engine, Sync(), take(3))
    rtl.backend.wait(10 * PERIOD)
    assert rtl.run() == Status.STALLED
    rtl.set_semaphore(3, len(Engine))
    rtl.backend.wait(10 * PERIOD)
    assert rtl.run() == Status.IDLE


@pytest.mark.parametrize(
    ("engine", "body"),
    [
        (IN, dma(0, 0, 1024, (20, 0, 0), mode=DmaMode.FILL)),
        (OUT, dma(0, 0, 1024, (20, 0, 0), memory_format=11)),
        (TENSOR, replace(MATMUL, m=64, n=64, k=256, last=0)),
        (VECTOR, Vector(rows=4, cols=4096, body=1)),
    ],
    ids=["fill", "quantise", "matmul", "vector"],
)
def test_a_command_may_last_for_many_periods(rtl, engine, body):
    rtl.put(0, pack(Instruction(Op.MOV)).to_bytes(8, "little"))
    rtl.do(VECTOR, LoadProgram(count=1))
    rtl.backend.write_register(Hub.WATCHDOG.offset, PERIOD)
    began = rtl.backend.clock_cycles
    rtl.do(engine, body)
    assert rtl.backend.clock_cycles - began > 10 * PERIOD


def test_an_engine_that_stands_still_is_named_and_a_blocked_one_is_not(rtl):
    """No working engine hangs, so the period is cut to less than the tensor unit takes to start."""
    rtl.push(IN, Sync(), take(4))
    rtl.push(TENSOR, Sync())
    rtl.push(TENSOR, MATMUL, take(3))
    assert rtl.run() == Status.STALLED
    rtl.backend.write_register(Hub.WATCHDOG.offset, 2)
    rtl.set_semaphore(3, 1)
    rtl.backend.write_register(Hub.IRQ_ENABLE.offset, Status.FAULT)
    rtl.backend.wait(1000)
    faults = {engine: rtl.fault(engine)[:2] for engine in Engine}
    assert faults == dict.fromkeys(Engine, (Fault.NONE, 0)) | {TENSOR: (Fault.NO_PROGRESS, 1)}

    rtl.backend.write_register(Hub.WATCHDOG.offset, PERIOD)
    rtl.reset()
    rtl.do(TENSOR, MATMUL)
