"""Random programs that keep every engine busy at once leave the same bytes on `rtl` and `model`."""

from dataclasses import replace

import numpy as np
import pytest

from minimaia_hw.control.counters import CYCLE_COUNTERS
from minimaia_hw.spec import registers
from minimaia_hw.spec.commands import Engine, LoadProgram, Sync
from minimaia_hw.spec.config import PRESETS, Config
from minimaia_hw.spec.registers import Hub, Queue, Status, Tile
from minimaia_sim.golden import ModelBackend
from minimaia_sim.rtl import RtlBackend
from verif import commands
from verif.rig import IN, OUT, TENSOR, VECTOR, Rig, dma, give, reach
from verif.system.support import CONFIGS, SMALL_NARROW

SRAM = 32 << 10
TABLES = range(0, 2048)
HALVES = (range(2048, 17 << 10), range(17 << 10, SRAM))
SOURCES = range(SRAM, 96 << 10)
RESULT_BYTES = 32 << 10
ROUNDS = 8
INDICES = (0, 64, 20)


def random_program(rng, config):
    """(memory image, commands). In a round, each engine writes its own part of one half of SRAM.

    All read the other half, which the last round wrote, and which DMA also saves to memory.
    """
    programs = [commands.vector_program(rng) for _ in range(12)]
    tables = rng.integers(INDICES[2], size=INDICES[1]).astype("<i4").tobytes()
    code_at = np.cumsum([len(tables)] + [len(code) for code, _ in programs]).tolist()
    tables += b"".join(code for code, _ in programs)
    image = tables + commands.mixed_bytes(rng, SOURCES.stop)[len(tables) :]

    queued = [(IN, dma(0, 0, SRAM // 4), give(IN))]
    reached = dict.fromkeys(Engine, 0) | {IN: 1}
    for turn in range(ROUNDS):
        reads, writes = HALVES[turn % 2], HALVES[1 - turn % 2]
        third = len(writes) // 3
        saved = SOURCES.stop + 2 * turn * RESULT_BYTES
        work = {
            # Fresh data keeps NaNs from taking over.
            IN: [dma(SOURCES.start + 1024 * turn, writes.start, third // 4)],
            OUT: [dma(saved, reads.start, len(reads) // 4)],
            TENSOR: [],
            VECTOR: [],
        }
        for _ in range(4):
            work[IN].append(commands.dma(rng, True, SOURCES, writes[:third], INDICES))
            results = range(saved + RESULT_BYTES, saved + 2 * RESULT_BYTES)
            work[OUT].append(commands.dma(rng, False, results, reads, INDICES))
            work[TENSOR] += commands.matmuls(rng, config, reads, writes[third : 2 * third])
            index = rng.integers(len(programs))
            lengths = programs[index][1]
            start = commands.pick(rng, 0, 100, 256 - sum(lengths))
            work[VECTOR].append(LoadProgram(code_at[index], start, sum(lengths)))
            work[VECTOR].append(commands.vector(rng, start, lengths, reads, writes[2 * third :]))
        for engine, bodies in work.items():
            waits = [reach(other, count) for other, count in reached.items()]
            queued += [(engine, Sync(), *waits[:2]), (engine, bodies[0], *waits[2:])]
            queued += [(engine, body) for body in bodies[1:]] + [(engine, Sync(), give(engine))]
        reached = {engine: count + 1 for engine, count in reached.items()}
    return image, [(*command, bool(rng.random() < 0.8)) for command in queued]


def run(backend, image, program, *, soft_reset=True):
    rig = Rig(backend, soft_reset=soft_reset)
    backend.write_memory(0, image)
    for *command, overlap in program:
        rig.push(*command, overlap=overlap, ring=False)
    rig.ring()
    assert rig.run() == Status.IDLE, [rig.fault(engine) for engine in Engine]
    return np.frombuffer(backend.read_memory(SOURCES.stop, 2 * ROUNDS * RESULT_BYTES), np.uint8), rig


def check(rng, config, programs):
    for _ in range(programs):
        seed = int(rng.integers(2**31))
        image, program = random_program(np.random.default_rng(seed), config)
        expected, model = run(ModelBackend(config, seed=seed), image, program)
        actual, rtl = run(RtlBackend(config, seed=seed), image, program)
        wrong = np.flatnonzero(actual != expected)
        assert not len(wrong), f"{seed=}: (half round, offset) {divmod(int(wrong[0]), RESULT_BYTES)}"

        for counter in (Tile.MACS, Tile.COMMANDS, Tile.VECTOR_OPS, Tile.SRAM_WORDS):
            address = registers.tile_address(0, counter)
            assert rtl.backend.read_register(address) == model.backend.read_register(address) > 0
        for counter in (Hub.BYTES_READ, Hub.BYTES_WRITTEN):
            assert (
                rtl.backend.read_register(counter.offset) == model.backend.read_register(counter.offset) > 0
            )
        cycles = rtl.backend.read_register(Hub.CYCLES.offset)
        spent = np.array([[rtl.get(engine, counter) for counter in CYCLE_COUNTERS] for engine in Engine])
        assert (spent.sum(axis=1) == cycles).all()
        assert spent.sum(axis=0).all(), "a cause of stalls was never counted"
        assert 0 < rtl.backend.read_register(registers.tile_address(0, Tile.BANK_CONFLICTS)) < cycles
        working = [counter not in (Queue.SEMAPHORE_STALLS, Queue.EMPTY_CYCLES) for counter in CYCLE_COUNTERS]
        assert spent[:, working].sum() > cycles, "the engines took turns"
        rtl.backend.close()


@pytest.mark.parametrize("preset", ["tile", "fpga"])
@pytest.mark.parametrize("latency", [1, 40, 500])
def test_presets(rng, preset, latency):
    check(rng, replace(PRESETS[preset], memory_latency=latency), programs=3)


@pytest.mark.parametrize("config", [CONFIGS["small"], SMALL_NARROW], ids=["16-byte words", "narrow"])
def test_other_sizes(rng, config):
    check(rng, config, programs=4)


@pytest.mark.parametrize(
    ("preset", "model", "bandwidth"), [("tile", "hbm2", 48), ("tile", "ddr4", 16), ("fpga", "hbm2", 8)]
)
def test_every_memory_gives_the_same_bits(rng, preset, model, bandwidth):
    check(rng, replace(PRESETS[preset], memory_model=model, memory_bytes_per_cycle=bandwidth), programs=2)


def test_an_engine_that_has_sram_to_itself_loses_no_cycle_to_its_banks(rtl):
    for engine in (IN, OUT):
        rtl.do(engine, dma(0, 0, 2000))
        assert rtl.get(engine, Queue.MEMORY_STALLS) > rtl.get(engine, Queue.BANK_STALLS) == 0
    assert rtl.backend.read_register(registers.tile_address(0, Tile.BANK_CONFLICTS)) == 0


@pytest.mark.full
@pytest.mark.parametrize(
    "config",
    [
        PRESETS["tile"],
        PRESETS["fpga"],
        PRESETS["mx"],
        SMALL_NARROW,
        Config(
            tensor_rows=1, tensor_cols=1, vector_lanes=1, sram_kib=32, sram_banks=1, memory_bytes_per_cycle=3
        ),
        Config(tensor_rows=4, tensor_cols=2, vector_lanes=4, sram_kib=96, sram_banks=4),
        Config(
            tensor_rows=1,
            tensor_cols=16,
            vector_lanes=16,
            sram_kib=1024,
            sram_banks=16,
            memory_bytes_per_cycle=64,
        ),
    ],
)
def test_many_programs_on_extreme_sizes(rng, config):
    check(rng, config, programs=40)
