"""What commands do on the model, when nothing goes wrong."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from minimaia_hw.spec import registers
from minimaia_hw.spec.commands import DmaMode, Matmul, Sync
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.formats import BF16, F16, F32, FACTOR_FORMATS, FORMATS
from minimaia_hw.spec.registers import Hub, Queue, Status, Tile
from minimaia_sim.golden import codec, tensor
from verif.rig import CONFIG, IN, OUT, TENSOR, VECTOR, dma, give, model_rig, reach, take

SPAN = 4096


def moves(command, indices):
    """The (memory address, SRAM address) of each row of a transfer, in order."""
    inner, middle, outer = command.dims
    for k, j, i in itertools.product(range(outer.count), range(middle.count), range(inner.count)):
        memory = command.memory_address + k * outer.memory_stride + j * middle.memory_stride
        sram = command.sram_address + k * outer.sram_stride + j * middle.sram_stride
        step = indices[i] if command.mode == DmaMode.INDEXED else i
        yield (memory + step * inner.memory_stride) % 2**32, (sram + i * inner.sram_stride) % 2**21


@pytest.mark.parametrize("engine", [IN, OUT])
@pytest.mark.parametrize("mode", [DmaMode.COPY, DmaMode.FILL, DmaMode.INDEXED])
def test_rows_land_in_order_at_any_stride_and_alignment(engine, mode, rng):
    rig = model_rig()
    for _ in range(30):
        memory, sram = bytearray(rng.bytes(SPAN)), bytearray(rng.bytes(SPAN))
        indices = rng.integers(5, size=4, dtype=np.int32)
        rig.backend.write_memory(0, memory)
        rig.put(0, bytes(sram) + indices.tobytes())
        format = rng.choice(list(FORMATS.values()))
        dims = [(int(rng.integers(5)), *rng.choice([0, 3, -7, 90, -130], 2).tolist()) for _ in range(3)]
        fields = {"memory_format": format.code, "sram_format": format.code, "index_address": SPAN}
        command = dma(
            *rng.integers(2000, 2100, 2).tolist(),
            int(rng.integers(40)),
            *dims,
            mode=mode,
            value=0x0403_0201,
            **fields,
        )
        rig.do(engine, command)

        size = format.row_bytes(command.length)
        for outer, inner in moves(command, indices.tolist()):
            pattern = (b"\1\2\3\4" * size)[:size] if mode == DmaMode.FILL else None
            if engine == IN:
                sram[inner : inner + size] = pattern or memory[outer : outer + size]
            else:
                memory[outer : outer + size] = pattern or sram[inner : inner + size]
        assert (rig.backend.read_memory(0, SPAN), rig.peek(0, SPAN)) == (memory, sram), command


@pytest.mark.parametrize("engine", [IN, OUT])
@pytest.mark.parametrize("format", [F32, BF16, F16], ids=lambda format: format.name)
@pytest.mark.parametrize(("rows", "cols"), [(1, 1), (16, 32), (21, 37), (40, 3)])
def test_transpose(engine, format, rows, cols, rng):
    rig, size = model_rig(), format.block_bytes
    source = rng.integers(2**16, size=(2, rows, cols)).astype(f"<u{size}")
    rig.backend.write_memory(1, source.tobytes())
    rig.put(1, source.tobytes())
    strides = (cols * size, rows * size)[:: 1 if engine == IN else -1]
    plane = source[0].nbytes
    fields = {"mode": DmaMode.TRANSPOSE, "memory_format": format.code, "sram_format": format.code}
    rig.do(engine, dma(1, 1, cols, (rows, *strides), (2, plane, plane), **fields))
    result = rig.peek(1, 2 * plane) if engine == IN else rig.backend.read_memory(1, 2 * plane)
    assert result == source.swapaxes(1, 2).tobytes()


@pytest.mark.parametrize("outer", [*FACTOR_FORMATS, F16], ids=lambda format: format.name)
@pytest.mark.parametrize("inner", [F32, BF16], ids=lambda format: format.name)
def test_conversion_in_flight(outer, inner, rng):
    rig = model_rig()
    raw = codec.encode(rng.standard_normal((3, 45), np.float32), inner)
    stored = codec.encode(codec.decode(raw, inner, 45), outer)
    command = dma(
        5, 0, 45, (3, stored.shape[1], raw.shape[1]), memory_format=outer.code, sram_format=inner.code
    )
    rig.put(0, raw.tobytes())
    rig.do(OUT, command)
    assert rig.backend.read_memory(5, stored.size + 1) == stored.tobytes() + b"\0"
    rig.do(IN, command)
    assert (
        rig.peek(0, raw.size + 2)
        == codec.encode(codec.decode(stored, outer, 45), inner).tobytes() + b"\xff\xff"
    )


@pytest.mark.parametrize("format", FACTOR_FORMATS, ids=lambda format: format.name)
@pytest.mark.parametrize(("m", "n", "k"), [(5, 19, 75), (1, 1, 2200)])
def test_matmul_continues_a_sum_across_commands(format, m, n, k, rng):
    rig = model_rig()
    a, b = codec.encode(rng.standard_normal((m, k)), BF16), codec.encode(rng.standard_normal((n, k)), format)
    rig.put(1, a.tobytes())
    rig.put(9001, b.tobytes() + b"\0")
    shared = {"m": m, "n": n, "accumulator": 1000, "a_format": BF16.code, "b_format": format.code}
    shared |= {"a_stride": a.shape[1], "b_stride": b.shape[1], "c_address": 20_001, "c_stride": 4 * n}
    rig.do(TENSOR, Matmul(k=32, first=1, a_address=1, b_address=9001, **shared))
    rig.do(TENSOR, Matmul(k=k - 32, last=1, a_address=65, b_address=9001 + format.row_bytes(32), **shared))
    result = np.frombuffer(rig.peek(20_001, 4 * m * n), np.float32).reshape(m, n)
    assert_array_equal(result, tensor.matmul(codec.decode(a, BF16, k), codec.decode(b, format, k)))
    assert rig.backend.read_register(registers.tile_address(0, Tile.MACS)) == m * n * k


def test_bytes_are_counted_in_whole_words():
    rig = model_rig()
    assert CONFIG.word_bytes == 32
    rig.do(IN, dma(30, 0, 1, (3, 33, 4)))  # From 30, 63 and 96: two words, two and one.
    rig.do(IN, dma(0, 0, 100, mode=DmaMode.FILL))
    rig.do(OUT, dma(4, 0, 1, (20, 80, 4), mode=DmaMode.TRANSPOSE))  # Block rows of 32, 32 and 16 bytes.
    assert rig.backend.read_register(Hub.BYTES_READ.offset) == 3 * 64 + 5 * 32
    assert rig.backend.read_register(Hub.BYTES_WRITTEN.offset) == 5 * 32
    assert rig.backend.read_register(registers.tile_address(0, Tile.COMMANDS)) == 3


def test_waits_are_taken_both_at_once_or_not_at_all():
    rig = model_rig()
    rig.push(IN, Sync(), give(0, 3))
    rig.push(TENSOR, Sync(), take(0, 2), take(1), give(2))
    assert (rig.run(), rig.semaphore(0)) == (Status.STALLED, 3)
    rig.set_semaphore(1, 1)
    assert (rig.run(), [rig.semaphore(n) for n in range(3)]) == (Status.IDLE, [1, 0, 1])


def test_a_threshold_wraps_and_consumes_nothing():
    rig = model_rig()
    rig.set_semaphore(7, 65_535)
    rig.push(VECTOR, Sync(), reach(7, 1))
    assert rig.run() == Status.STALLED
    rig.push(IN, Sync(), give(7, 3, wrap=1))
    assert (rig.run(), rig.semaphore(7)) == (Status.IDLE, 2)


def test_a_ring_and_its_counts_wrap():
    rig = model_rig(ring_log2=1)
    rig.push(IN, Sync(), give(0, wrap=1))
    rig.push(IN, Sync(), give(1, wrap=1))
    for announced in (40_000, 65_541):
        rig.set(IN, Queue.DOORBELL, announced % 2**16)
        assert rig.run() == Status.IDLE
    assert (rig.get(IN, Queue.COMPLETED), rig.semaphore(0), rig.semaphore(1)) == (5, 32_771, 32_770)


def test_seeds_give_different_interleavings_and_repeat_them():
    def winner(seed):
        rig = model_rig(seed=seed)
        rig.set_semaphore(0, 1)
        for engine in (IN, OUT, TENSOR, VECTOR):
            rig.push(engine, Sync(), take(0))
        rig.run()
        return [rig.get(engine, Queue.COMPLETED) for engine in (IN, OUT, TENSOR, VECTOR)].index(1)

    winners = [winner(seed) for seed in range(30)]
    assert set(winners) == {0, 1, 2, 3}
    assert winners == [winner(seed) for seed in range(30)]


def test_wait_returns_in_the_middle_of_an_endless_command():
    rig = model_rig()
    rig.push(IN, dma(0, 0, 64, *[(65_535, 0, 0)] * 3))
    rig.backend.wait(2**40)
    assert rig.backend.read_register(Hub.STATUS.offset) == 0
    rig.reset()
    assert rig.run() == Status.IDLE


def test_the_largest_memory_is_usable_to_its_last_byte():
    rig = model_rig(Config(memory_mib=4096))
    rig.do(OUT, dma(2**32 - 4, 0, 1, mode=DmaMode.FILL, value=0x0403_0201))
    assert rig.backend.read_memory(2**32 - 5, 5) == b"\0\1\2\3\4"
    with pytest.raises(ValueError, match="do not lie in device memory"):
        rig.backend.read_memory(2**32 - 5, 6)
