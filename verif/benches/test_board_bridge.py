"""`Bridge`, with its UART and its frames, through the UART's pins."""

import struct
from itertools import count

import cocotb

from minimaia_hw.boards.bridge import Bridge
from verif.benches.kit.bench import start
from verif.benches.kit.serial_world import (
    BUS_ERROR,
    BUS_TIMEOUT,
    DONE,
    HELLO,
    OUT_OF_SEQUENCE,
    READ_MEMORY,
    READ_REGISTER,
    REFUSED,
    WAIT,
    WRITE_MEMORY,
    WRITE_REGISTER,
    World,
    frame,
    levels,
    request,
    with_crc,
)
from verif.benches.points import bridge as points

SIZE, PATIENCE = 4096, 100
GREETING = struct.pack("<II", 1, SIZE)


def design(config):
    return Bridge(SIZE, PATIENCE)


def test_bridge(simulate):
    simulate()


async def connected(dut, period=2, skew=1.0):
    world = World(await start(dut), SIZE, period, skew, points.answered)
    await world.bench.cycles(4)
    return world


async def greeted(dut):
    world = await connected(dut)
    assert await world.ask(READ_REGISTER, 0, 4, step=1 - world.sequence) == (OUT_OF_SEQUENCE, b"")
    assert await world.ask(HELLO) == (DONE, GREETING)
    return world


@cocotb.test()
async def every_operation_works_and_the_sequence_wraps(dut):
    world = await greeted(dut)
    data, before = b"~}^]" + world.bench.rng.bytes(20) + b"}", bytes(world.memory)
    assert await world.ask(WRITE_MEMORY, SIZE - 25, 25, data) == (DONE, b"")
    assert world.memory == before[:-25] + data
    assert await world.ask(READ_MEMORY, SIZE - 28, 28) == (DONE, world.memory[-28:])
    assert await world.ask(READ_MEMORY, 0, 0) == (DONE, b"")
    assert await world.ask(READ_REGISTER, 0x1FFFC, 4) == (DONE, struct.pack("<I", 0x7E7C_FFFC))
    assert await world.ask(WRITE_REGISTER, 0x1104, 4, b"\1\2\3\4") == (DONE, b"")
    assert world.writes == [(0x1104, 0x0403_0201)]

    took = []
    for irq in (0, 1):
        world.bench.ports.irq.set(irq)
        began = world.bench.cycle
        assert await world.ask(WAIT, 0, 500) == (DONE, b"")
        took.append(world.bench.cycle - began)
    assert 490 < took[0] - took[1] < 510
    points.WAITS.hit()


@cocotb.test()
async def any_byte_gets_through_in_any_part_of_a_frame(dut):
    world = await greeted(dut)
    assert await world.ask(WRITE_MEMORY, 0, 256, bytes(range(256))) == (DONE, b"")
    assert await world.ask(READ_MEMORY, 0, 256) == (DONE, bytes(range(256)))

    def escapes_in_both_crcs(sequence):
        reply = with_crc(struct.pack("<BI", DONE, sequence) + GREETING)
        return byte in request(HELLO, sequence)[-4:] and byte in reply[-4:]

    for byte in b"}~":
        sequence = next(filter(escapes_in_both_crcs, count(byte << 24)))
        assert await world.ask(HELLO, step=sequence - world.sequence) == (DONE, GREETING)


@cocotb.test()
@cocotb.parametrize(skew=points.SKEWS)
async def the_hosts_clock_may_be_off(dut, skew):
    world = await connected(dut, 17, skew)
    assert await world.ask(HELLO) == (DONE, GREETING)
    points.CLOCKS.hit(skew)


@cocotb.test()
async def noise_between_two_bytes_is_no_byte(dut):
    world, hello = await connected(dut, 8), frame(HELLO, 1)
    for name, noise in {"glitch": [(0, 0.25)], "no stop bit": levels(b"a", stop=0)}.items():
        await world.drive([*levels(hello[:5]), *noise, (1, 12), *levels(hello[5:])])
        assert (await world.reply())[0] == DONE
        points.NOISE.hit(name)


@cocotb.test()
async def a_damaged_frame_changes_nothing(dut):
    world = await greeted(dut)
    before, good = bytes(world.memory), frame(WRITE_MEMORY, world.sequence + 1, 8, 2, b"ab")
    damaged = [good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :] for at in range(1, len(good), 3)]
    damaged += [good[:9], good[:5] + good[6:], good[:-1] + b"}~", b"~~"]
    # Their CRCs are right, but not their lengths.
    damaged += [frame(WRITE_MEMORY, world.sequence + 1, 8, count, b"ab") for count in (1, 3)]
    await world.send(b"".join(damaged))
    await world.expect_silence()
    assert world.memory == before
    assert await world.ask(WRITE_MEMORY, 8, 2, b"ab") == (DONE, b"")
    points.DROPS.hit("damaged")


@cocotb.test()
async def a_frame_that_comes_while_another_is_served_changes_nothing(dut):
    world = await greeted(dut)
    await world.send(frame(WAIT, world.sequence + 1, 0, 600))
    await world.send(frame(WRITE_REGISTER, world.sequence + 2, 8, 4, bytes(4)))
    assert world.bench.ports.busy.bits()
    assert (await world.reply())[0] == DONE
    await world.expect_silence()
    assert not world.writes
    points.DROPS.hit("busy")


@cocotb.test()
async def a_frame_may_pause_but_not_for_long(dut):
    world = await greeted(dut)
    write = frame(WRITE_REGISTER, world.sequence + 1, 8, 4, bytes(4))
    for pause in (PATIENCE + 5, PATIENCE - 15):
        assert not world.writes
        await world.send(write[:-1])
        await world.bench.cycles(pause * world.period)
        await world.send(write[-1:])
        await world.bench.cycles(20)
    assert (await world.reply())[0] == DONE
    assert world.writes == [(8, 0)]
    points.DROPS.hit("paused")


@cocotb.test()
async def a_repeated_or_stale_write_changes_nothing(dut):
    world = await greeted(dut)
    for step, result in ((1, DONE), (0, DONE), (-1, OUT_OF_SEQUENCE), (2, OUT_OF_SEQUENCE), (0, DONE)):
        assert await world.ask(WRITE_REGISTER, 8, 4, bytes(4), step=step) == (result, b"")
    assert world.writes == [(8, 0)]
    await world.ask(WRITE_MEMORY, 0, 1, b"a")
    world.memory[0] = 0
    assert await world.ask(WRITE_MEMORY, 0, 1, b"a", step=0) == (DONE, b"")
    assert world.memory[0] == 0


@cocotb.test()
async def a_repeated_read_is_done_again(dut):
    world = await greeted(dut)
    for step in (1, 0):
        world.memory[0] = step
        assert await world.ask(READ_MEMORY, 0, 1, step=step) == (DONE, bytes([step]))
    for step in (1, 0):
        assert await world.ask(READ_REGISTER, 4, 4, step=step) == (DONE, struct.pack("<I", 0x7E7D_0004))


@cocotb.test()
async def what_is_out_of_range_is_refused(dut):
    world = await greeted(dut)
    before = bytes(world.memory)
    for asked in (
        (WRITE_MEMORY, SIZE - 1, 2, b"ab"),
        (WRITE_MEMORY, 2**32 - 1, 2, b"ab"),
        (READ_MEMORY, 0, 2049),
        (READ_REGISTER, 0, 8),
        (WRITE_REGISTER, 2**17, 4, bytes(4)),
        (WRITE_REGISTER, 2, 4, bytes(4)),
        (WRITE_REGISTER, 0, 1, b"a"),
        (7,),
    ):
        assert await world.ask(*asked) == (REFUSED, b""), asked
    assert (world.memory, world.writes) == (before, [])


@cocotb.test()
async def a_failing_or_silent_bus_is_reported_even_to_a_repeat(dut):
    world = await greeted(dut)
    world.response = 2
    for step in (1, 0):
        assert await world.ask(WRITE_REGISTER, 8, 4, bytes(4), step=step) == (BUS_ERROR, b"")
    assert await world.ask(READ_REGISTER, 8, 4) == (BUS_ERROR, b"")
    world.response, world.silent = 0, True
    assert await world.ask(READ_REGISTER, 4, 4) == (BUS_TIMEOUT, b"")
    assert await world.ask(WRITE_REGISTER, 16, 4, bytes(4)) == (BUS_TIMEOUT, b"")
    world.silent = False
    assert await world.ask(READ_REGISTER, 12, 4) == (DONE, struct.pack("<I", 0x7E7D_000C))
    assert world.writes == [(8, 0)]
