"""`CommandQueue`: the vector unit's, which has the most opcodes."""

import cocotb
import pytest

from minimaia_hw.control.queue import CommandQueue
from minimaia_hw.spec.commands import (
    Engine,
    LoadProgram,
    Matmul,
    Signal,
    Stream,
    Sync,
    Vector,
    Wait,
    WaitMode,
)
from minimaia_hw.spec.registers import Fault
from verif.benches.kit.bench import start
from verif.benches.kit.queue_world import Command, QueueWorld
from verif.benches.points import control as points
from verif.rig import give, reach, take

WORK = Command(Vector(rows=1), overlap=True)


def design(config):
    return CommandQueue(Engine.VECTOR, config.word_bytes)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
def test_command_queue(simulate, preset):
    simulate(preset)


def random_command(random):
    bits = random.getrandbits
    streams = tuple(Stream(bits(21), bits(21), bits(2), bits(1)) for _ in range(6))
    body = random.choice([Sync(), LoadProgram(bits(21)), Vector(bits(16), scalar=bits(32), streams=streams)])
    waits = tuple(Wait(random.choice([0, 0, 1, 2]), n, bits(16)) for n in random.sample(range(64), 2))
    signals = tuple(Signal(bits(6), bits(16) * bits(1), bits(1)) for _ in range(2))
    return Command(body, waits, signals, overlap=random.random() < 0.8)


def fault(bench):
    status = bench.ports.status.get()
    return status.fault_cause, status.fault_command


async def begin(dut, *commands):
    """A queue that has completed 21 commands, which is more than an owner can count, and then has these."""
    bench = points.watch(await start(dut))
    world = QueueWorld(bench)
    for _ in range(21):
        world.push(WORK)
    await world.finish()
    for command in commands:
        world.push(command)
    return bench, world


@cocotb.test()
@cocotb.parametrize(ring_log2=[0, 2, 6], stall=[0.0, 0.4])
async def each_command_runs_once_from_a_ring_that_fills_drains_and_wraps(dut, ring_log2, stall):
    bench = points.watch(await start(dut))
    world = QueueWorld(bench, ring_log2, stall, latency=int(40 * stall))
    for count in (1, 1 << ring_log2, 3, 70):
        for _ in range(count):
            world.push(random_command(bench.random))
        await world.finish()
        await bench.cycles(50)
        status = bench.ports.status.get()
        assert (status.idle, status.busy, status.fault_cause) == (1, 0, 0)


@cocotb.test()
async def every_pair_of_waits_is_taken_at_once(dut):
    waits = [(Wait(first, 63, 1), Wait(second, 0, 2)) for first in WaitMode for second in WaitMode]
    _, world = await begin(dut, *(Command(Sync(), pair) for pair in waits))
    await world.finish()


@cocotb.test()
async def overlapping_commands_pile_up_no_further_than_an_owner_can_count(dut):
    bench = points.watch(await start(dut))
    world = QueueWorld(bench, ring_log2=5)
    world.engine_stuck = True
    for _ in range(30):
        world.push(WORK)
    await bench.cycles(500)
    assert 4 <= world.most_running < 16 and bench.ports.status.get().busy
    world.engine_stuck = False
    await world.finish()


@cocotb.test()
@cocotb.parametrize(bit=[0, 8, 63, 64, 300, 511])
async def one_flipped_bit_is_a_fault_once_earlier_commands_are_complete(dut, bit):
    corrupt = (int.from_bytes(WORK.encode(), "little") ^ 1 << bit).to_bytes(64, "little")
    bench, world = await begin(dut, WORK, corrupt, WORK.encode())
    world.engine_stuck = True
    await bench.cycles(200)
    assert fault(bench) == (Fault.NONE, 0)
    world.engine_stuck = False
    await bench.cycles(200)
    assert (fault(bench), world.completed) == ((Fault.BAD_COMMAND, 22), 22)


INVALID = {
    "zeros": bytes(64),
    "ones": b"\xff" * 64,
    "opcode": b"\x0b" + bytes(63),
    "engine": Command(Matmul()).encode(),
    "mode": Command(Sync(), (Wait(), Wait(3))).encode(),
    "twice": Command(Sync(), (take(4), reach(4, 1))).encode(),
    "nodes": Command(Sync(), (), (give(0), give(1, nodes=1 << 16))).encode(),
    "chip": Command(Sync(), (), (give(0, chip=2),)).encode(),
}


@cocotb.test()
@cocotb.parametrize(case=list(INVALID))
async def an_invalid_header_touches_neither_semaphores_nor_engine(dut, case):
    bench, world = await begin(dut, INVALID[case], WORK.encode())
    await bench.cycles(200)
    assert (fault(bench), world.completed) == ((Fault.BAD_COMMAND, 21), 21)


@cocotb.test()
async def the_first_fault_is_kept_under_its_commands_full_number(dut):
    bench, world = await begin(dut, WORK, WORK, WORK)
    world.engine_stuck = True
    await bench.cycles(200)
    for cause, owner, detail in (
        (Fault.SRAM_RANGE, 23 % 16, 0xDEAD_BEEF),
        (Fault.BAD_INDEX, 0, 1),
        (0, 0, 0),
    ):
        bench.ports.engine.fault.set({"cause": cause, "owner": owner, "detail": detail})
        await bench.cycles(1)
    world.engine_stuck = False
    await bench.cycles(50)
    assert (*fault(bench), bench.ports.status.get().fault_detail) == (Fault.SRAM_RANGE, 23, 0xDEAD_BEEF)


@cocotb.test()
async def a_refused_signal_is_an_overflow(dut):
    bench, world = await begin(dut, Command(Sync(), (), (Signal(), give(37))))
    world.refuses = "signals"
    await bench.cycles(200)
    assert (*fault(bench), bench.ports.status.get().fault_detail) == (Fault.OVERFLOW, 21, 37)
    assert world.completed == 21


@cocotb.test()
async def nothing_starts_while_halted(dut):
    bench, world = await begin(dut, Command(Sync()), WORK)
    bench.ports.halt.set(1)
    await bench.cycles(200)
    assert (world.completed, len(world.runs)) == (21, 1)


@cocotb.test()
async def a_halt_keeps_a_command_that_has_taken_its_waits_from_the_engine(dut):
    bench, world = await begin(dut, WORK._replace(waits=(take(1),)))
    world.refuses = "waits"
    await bench.until(bench.ports.waits.refused.bits, "the wait to be refused")
    bench.ports.halt.set(1)
    world.refuses = None
    await bench.cycles(50)
    assert (len(world.waits), len(world.runs)) == (0, 1)
    bench.ports.halt.set(0)
    await world.finish()


@cocotb.test()
async def the_watchdog_blames_only_a_queue_that_could_go_on(dut):
    """Not one that is idle, nor one that waits for a semaphore with nothing left in its engine."""
    bench, world = await begin(dut)

    async def expire():
        await bench.cycles(200)
        bench.ports.expired.set(1)
        await bench.cycles(10)
        bench.ports.expired.set(0)
        return *fault(bench), bench.ports.status.get().blocked

    assert await expire() == (Fault.NONE, 0, 0)
    world.refuses = "waits"
    world.push(Command(Sync(), (take(1),)))
    assert await expire() == (Fault.NONE, 0, 1)
    world.refuses, world.engine_stuck = None, True
    await world.finish()
    world.refuses = "waits"
    world.push(WORK)
    world.push(Command(Sync(), (take(1),), overlap=True))
    assert await expire() == (Fault.NO_PROGRESS, 22, 0)
