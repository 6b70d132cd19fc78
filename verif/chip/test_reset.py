"""A soft reset at any moment leaves a chip that is as good as new."""

import numpy as np

from minimaia_hw.spec.commands import Engine, LoadProgram, Sync
from minimaia_hw.spec.registers import Fault, Hub, Queue, Status
from verif import commands
from verif.rig import IN, OUT, RINGS, TENSOR, VECTOR, dma, give, reach

READS = range(1024, 4096)
SRAM = 10 << 10
SOURCES, SCATTERED, SAVED = range(32 << 10), range(32 << 10, 48 << 10), range(48 << 10, (48 << 10) + SRAM)


def short_program(rng, config):
    """(memory image, commands): load SRAM, keep all four engines busy at once, and save SRAM."""
    code, lengths = commands.vector_program(rng)
    writes = [range(start, start + 2048) for start in range(READS.stop, SRAM, 2048)]
    work = {
        IN: [commands.dma(rng, True, SOURCES, writes[0]) for _ in range(3)],
        OUT: [commands.dma(rng, False, SCATTERED, READS) for _ in range(3)],
        TENSOR: commands.matmuls(rng, config, READS, writes[1]),
        VECTOR: [LoadProgram(0, 0, sum(lengths)), commands.vector(rng, 0, lengths, READS, writes[2])],
    }
    program = [(IN, dma(0, 0, SRAM // 4), give(0))]
    for engine, bodies in work.items():
        program += [
            (engine, Sync(), reach(0, 1)),
            *((engine, body) for body in bodies),
            (engine, Sync(), give(1)),
        ]
    program += [(OUT, dma(SAVED.start, 0, SRAM // 4), reach(1, len(Engine)))]
    return code + commands.mixed_bytes(rng, SAVED.stop)[len(code) :], program


def launch(rig, image, program):
    rig.backend.write_memory(0, image)
    for command in program:
        rig.push(*command, overlap=True, ring=False)
    rig.ring()


def finish(rig):
    assert rig.run() == Status.IDLE, [rig.fault(engine) for engine in Engine]
    return np.frombuffer(rig.backend.read_memory(0, RINGS), np.uint8)


def test_a_program_runs_right_after_a_reset_in_the_middle_of_it(sized, rtl, model, rng):
    """The reset keeps memory, clears the queues and semaphores, and lets no write land after it ends."""
    for _ in range(4):
        seed = int(rng.integers(2**31))
        image, program = short_program(np.random.default_rng(seed), sized)
        model.reset()
        launch(model, image, program)
        expected, cycles = finish(model), 1000
        for _ in range(6):
            rtl.reset()
            launch(rtl, image, program)
            rtl.backend.wait(moment := int(rng.integers(cycles)))
            rtl.reset()

            case, kept = f"{seed=}, reset after {moment} cycles", rtl.backend.read_memory(0, RINGS)
            assert kept[: SOURCES.stop] == image[: SOURCES.stop], case
            assert [rtl.semaphore(0), rtl.semaphore(1)] == [0, 0], case
            for engine in Engine:
                assert (rtl.get(engine, Queue.COMPLETED), rtl.fault(engine)[0]) == (0, Fault.NONE), case
            assert bool(rtl.backend.read_memory(0, RINGS) == kept), case

            began = rtl.backend.read_register(Hub.CYCLES.offset)
            launch(rtl, image, program)
            assert np.array_equal(finish(rtl), expected), case
            cycles = rtl.backend.read_register(Hub.CYCLES.offset) - began


def test_a_fault_in_one_engine_stops_the_others_and_a_reset_frees_them_all(sized, rtl, model, rng):
    for engine in Engine:
        seed = int(rng.integers(2**31))
        image, program = short_program(np.random.default_rng(seed), sized)
        place = 1 + [index for index, command in enumerate(program) if command[0] == engine][1]
        results = []
        for rig in (rtl, model):
            rig.reset()
            launch(rig, image, [*program[:place], (engine, bytes(64)), *program[place:]])
            assert rig.run() == Status.FAULT
            faults = [rig.fault(each)[:2] for each in Engine]
            assert faults == [
                (Fault.BAD_COMMAND, 2) if each == engine else (Fault.NONE, 0) for each in Engine
            ]
            rig.reset()
            launch(rig, image, program)
            results.append(finish(rig))
        assert np.array_equal(*results), f"{seed=}, {engine!r}"
