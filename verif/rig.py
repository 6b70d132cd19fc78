"""The least that drives a backend: no driver, only its registers and rings."""

from minimaia_hw.spec import commands, registers
from minimaia_hw.spec.commands import Dimension, Dma, Engine, Signal, Wait, WaitMode
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.registers import Fault, Hub, Queue, Status
from minimaia_sim.golden import ModelBackend

CONFIG = Config(sram_kib=32, memory_mib=2)
RINGS = 1 << 20
IN, OUT, TENSOR, VECTOR = Engine


def dma(memory_address, sram_address, length, *dims, **fields):
    """Each of `dims` is (count, memory stride, SRAM stride)."""
    dims = [Dimension(n, outer % 2**32, inner % 2**21) for n, outer, inner in dims] + [Dimension(1)] * 3
    return Dma(
        memory_address=memory_address,
        sram_address=sram_address,
        length=length,
        dims=tuple(dims[:3]),
        **fields,
    )


def take(semaphore, amount=1):
    return Wait(WaitMode.CONSUME, semaphore, amount)


def reach(semaphore, amount):
    return Wait(WaitMode.REACH, semaphore, amount)


def give(semaphore, amount=1, **fields):
    return Signal(semaphore, amount, **fields)


class Rig:
    def __init__(self, backend, ring_log2=8, *, soft_reset=True):
        self.backend = backend
        self.ring_log2 = ring_log2
        self.reset(soft_reset=soft_reset)

    def reset(self, *, soft_reset=True):
        self.backend.write_register(Hub.RESET.offset, int(soft_reset))
        self.backend.write_register(Hub.IRQ_ENABLE.offset, Status.IDLE | Status.STALLED | Status.FAULT)
        assert self.run() == Status.IDLE
        self.pushed = dict.fromkeys(Engine, 0)
        for engine in Engine:
            self.set(engine, Queue.RING_BASE, RINGS + (engine << 16))
            self.set(engine, Queue.RING_LOG2, self.ring_log2)

    def get(self, engine, register):
        return self.backend.read_register(registers.queue_address(0, engine, register))

    def set(self, engine, register, value):
        self.backend.write_register(registers.queue_address(0, engine, register), value)

    def semaphore(self, number):
        return self.backend.read_register(registers.semaphore_address(0, number))

    def set_semaphore(self, number, value):
        self.backend.write_register(registers.semaphore_address(0, number), value)

    def push(self, engine, body, *syncs, overlap=False, ring=True):
        """Queue a body with its waits and signals, or the bytes of a command."""
        waits, signals = (tuple(x for x in syncs if isinstance(x, kind)) for kind in (Wait, Signal))
        raw = body if isinstance(body, bytes) else commands.encode(body, waits, signals, overlap=overlap)
        slot = self.pushed[engine] % (1 << self.ring_log2)
        self.backend.write_memory(RINGS + (engine << 16) + 64 * slot, raw)
        self.pushed[engine] += 1
        if ring:
            self.ring(engine)

    def ring(self, *engines):
        for engine in engines or Engine:
            self.set(engine, Queue.DOORBELL, self.pushed[engine] % 2**16)

    def run(self):
        for _ in range(1000):
            if status := self.backend.read_register(Hub.STATUS.offset) & ~Status.RESETTING:
                return Status(status)
            self.backend.wait(10_000)
        raise AssertionError("the device never came to rest")

    def do(self, engine, body):
        self.push(engine, body)
        assert self.run() == Status.IDLE, self.fault(engine)

    def fault(self, engine):
        """(cause, command, detail)"""
        cause, *rest = (
            self.get(engine, r) for r in (Queue.FAULT_CAUSE, Queue.FAULT_COMMAND, Queue.FAULT_DETAIL)
        )
        return Fault(cause), *rest

    def put(self, address, data):
        """Write SRAM by way of device memory."""
        self.backend.write_memory(RINGS // 2, data)
        self.do(IN, dma(RINGS // 2, address, len(data) // 2, memory_format=1, sram_format=1))

    def peek(self, address, size):
        self.do(OUT, dma(RINGS // 2, address, size // 2, memory_format=1, sram_format=1))
        return self.backend.read_memory(RINGS // 2, size)


def model_rig(config=CONFIG, seed=None, races=False, ring_log2=8):
    model = ModelBackend(config, seed=seed)
    model.check_races = races
    return Rig(model, ring_log2)
