"""Runs a script on hardware that cannot be trusted to finish it, or to say truly how far it is."""

from collections.abc import Sequence

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import DeviceError
from minimaia_hw.spec.registers import Hub, Status

from ...driver import reports
from ...driver.driver import Driver
from ...driver.interrupts import deferred_interrupt
from ...driver.queue import Entry, queue_index
from .script import Script

_WAIT = 2000
"""Cycles between looks at the device."""
_UNWRITTEN = b"\xc3"


def run(driver: Driver, script: Script, nodes: Sequence[int]) -> bytes:
    """The script's answer, with `nodes` in its roles. A `DeviceError` says briefly why there is none."""
    backend, side = driver.backend, script.side
    with deferred_interrupt():
        backend.write_memory(side.source, bytes(script.data))
        backend.write_memory(side.target, _UNWRITTEN * script.answer_bytes)
        for number, value in script.semaphores.items():
            driver.set_semaphore(nodes[0], number, value)
    for command in script.commands:
        queue = driver.queues[queue_index(nodes[command.role], command.engine)]
        queue.append(Entry(command.encode(nodes), "self-test"))
    _finish(driver)
    return backend.read_memory(side.target, script.answer_bytes)


def _finish(driver: Driver) -> None:
    """Unlike `Driver.drain`, it gives up on a busy engine, and reads no semaphore: that may hang the bus."""
    queues, waited = driver.queues, 0
    while True:
        with deferred_interrupt():
            status = driver.backend.read_register(Hub.STATUS.offset)
            before = sum(queue.completed for queue in queues)
            for queue in queues:
                queue.poll()
            if status & Status.FAULT:
                causes = list(reports.faults(queues, driver.names))
                raise DeviceError(f"faulted ({'; '.join(map(str.strip, causes)) or 'with no cause'})")
            if any(queue.completed > queue.rung for queue in queues):
                raise DeviceError("completed commands that it was never given")
            if driver.idle:
                return
            if not driver.host.push() and status & (Status.STALLED | Status.IDLE):
                raise DeviceError("deadlocked" if status & Status.STALLED else "stopped early")
            waited = waited + _WAIT if sum(queue.completed for queue in queues) == before else 0
            if waited > _patience(driver.config):
                raise DeviceError("hung")
            driver.backend.wait(_WAIT)


def _patience(config: Config) -> int:
    """Cycles: several times what the longest command takes, which moves all of SRAM or computes a while."""
    word = config.word_bytes
    waiting = 4 * config.memory_latency // min(config.dma_in_flight, 64)
    cycles_a_word = max(1, word // config.memory_bytes_per_cycle, waiting)
    return 50_000 + 4 * cycles_a_word * max(config.sram_bytes // word, 4096)
