"""`Bridge`, through its UART pins. Frames are made here by hand, so the protocol's bytes are pinned."""

import re
import struct
import zlib
from collections import deque

import cocotb

from minimaia_hw.boards.bridge import Bridge
from verif.benches.kit.bench import start
from verif.benches.kit.ports import axi_channel
from verif.benches.kit.streams import Delay, Sink, Source

SIZE, PATIENCE = 4096, 100
HELLO, READ_MEMORY, WRITE_MEMORY, READ_REGISTER, WRITE_REGISTER, WAIT = range(1, 7)
DONE, REFUSED, OUT_OF_SEQUENCE, BUS_ERROR, BUS_TIMEOUT = range(0x80, 0x85)


def design(config):
    return Bridge(SIZE, PATIENCE)


def test_bridge(simulate):
    simulate()


def frame(operation, sequence, address=0, count=0, data=b""):
    body = struct.pack("<BIIH", operation, sequence % 2**32, address, count) + data
    body += struct.pack("<I", zlib.crc32(body))
    return b"~" + re.sub(rb"[}~]", lambda match: bytes([0x7D, match[0][0] ^ 0x20]), body) + b"~"


class World:
    """A host whose clock is `skew` times as slow as it should be, registers, and memory."""

    def __init__(self, bench, period, skew):
        self.bench, self.period, self.sequence = bench, period, 2**32 - 3
        self.memory, self.writes = bytearray(bench.rng.bytes(SIZE)), []
        self.response, self.silent = 0, False
        self._levels, self._heard = deque(), bytearray()
        ports = bench.ports
        ports.period.set(period)
        bench.spawn(self._talk(period * skew))
        bench.spawn(self._listen())

        ar, r, aw, w, b = (axi_channel(ports.registers, name) for name in ("ar", "r", "aw", "w", "b"))
        reads, responses, addresses = Source(bench, r, 0.5), Source(bench, b, 0.5), deque()

        def write(beat):
            assert beat.strb == 0xF
            self.writes.append((addresses.popleft(), beat.data))
            responses.send([{"resp": self.response}])

        def read(beat):
            reads.send([{"data": beat.addr ^ 0x7E7D_0000, "resp": self.response}])

        Sink(bench, ar, 0.5, on_beat=read, accepts=lambda: not self.silent)
        Sink(
            bench, aw, 0.5, on_beat=lambda beat: addresses.append(beat.addr), accepts=lambda: not self.silent
        )
        Sink(bench, w, 0.5, on_beat=write, accepts=lambda: bool(addresses))
        answers = Source(bench, ports.memory.response)
        self._answers = Delay(bench, 4, lambda byte: answers.send([byte]))
        bench.each_cycle(self._access)

    def _access(self):
        if (port := self.bench.ports.memory.request).valid.bits():
            request = port.payload.get()
            if request.write:
                self.memory[request.address] = request.byte
            else:
                self._answers.put(self.memory[request.address])

    def _talk(self, period):
        owed = 0
        while True:
            self.bench.ports.rx.set(self._levels.popleft() if self._levels else 1)
            owed += period
            while owed >= 1:
                owed -= 1
                yield

    def _listen(self):
        line = self.bench.ports.tx
        while True:
            yield
            if not line.bits():
                levels = [0]
                for _ in range(10 * self.period - 1):
                    yield
                    levels.append(line.bits())
                bits = levels[:: self.period]
                assert levels == [bit for bit in bits for _ in range(self.period)] and bits[9], levels
                self._heard.append(sum(bit << i for i, bit in enumerate(bits[1:9])))

    async def send(self, data):
        self._levels.extend(level for byte in data for level in (0, *(byte >> i & 1 for i in range(8)), 1))
        await self.bench.until(lambda: not self._levels, "the line to be free", 100_000)

    async def reply(self):
        await self.bench.until(lambda: self._heard.count(0x7E) == 2, "a reply", 20_000)
        body = re.sub(rb"(?s)}(.)", lambda match: bytes([match[1][0] ^ 0x20]), bytes(self._heard[1:-1]))
        self._heard.clear()
        assert body[-4:] == struct.pack("<I", zlib.crc32(body[:-4]))
        return body[0], int.from_bytes(body[1:5], "little"), body[5:-4]

    async def ask(self, operation, *arguments, step=1):
        await self.send(frame(operation, self.sequence + step, *arguments))
        result, sequence, data = await self.reply()
        assert sequence == (self.sequence + step) % 2**32
        self.sequence += step * (result != OUT_OF_SEQUENCE)
        return result, data

    async def expect_silence(self):
        await self.bench.cycles(30 * self.period)
        assert not self._heard


async def greeted(dut, period=2, skew=1.0):
    world = World(await start(dut), period, skew)
    await world.bench.cycles(4)
    assert await world.ask(READ_REGISTER, 0, 4, step=1 - world.sequence) == (OUT_OF_SEQUENCE, b"")
    assert await world.ask(HELLO) == (DONE, struct.pack("<II", 1, SIZE))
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


@cocotb.test()
@cocotb.parametrize(skew=[0.965, 1.035])
async def the_hosts_clock_may_be_off(dut, skew):
    world = World(await start(dut), 17, skew)
    await world.bench.cycles(4)
    assert (await world.ask(HELLO))[0] == DONE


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


@cocotb.test()
async def a_frame_may_pause_but_not_for_long(dut):
    world = await greeted(dut)
    request = frame(WRITE_REGISTER, world.sequence + 1, 8, 4, bytes(4))
    for pause in (PATIENCE + 5, PATIENCE - 15):
        assert not world.writes
        await world.send(request[:-1])
        await world.bench.cycles(pause * world.period)
        await world.send(request[-1:])
        await world.bench.cycles(20)
    assert (await world.reply())[0] == DONE
    assert world.writes == [(8, 0)]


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
async def what_is_out_of_range_is_refused(dut):
    world = await greeted(dut)
    before = bytes(world.memory)
    for request in (
        (WRITE_MEMORY, SIZE - 1, 2, b"ab"),
        (WRITE_MEMORY, 2**32 - 1, 2, b"ab"),
        (READ_MEMORY, 0, 2049),
        (WRITE_REGISTER, 2**17, 4, bytes(4)),
        (WRITE_REGISTER, 2, 4, bytes(4)),
        (WRITE_REGISTER, 0, 1, b"a"),
        (7,),
    ):
        assert await world.ask(*request) == (REFUSED, b""), request
    assert (world.memory, world.writes) == (before, [])


@cocotb.test()
async def a_failing_or_silent_bus_is_reported_even_to_a_repeat(dut):
    world = await greeted(dut)
    world.response = 2
    for step in (1, 0):
        assert await world.ask(WRITE_REGISTER, 8, 4, bytes(4), step=step) == (BUS_ERROR, b"")
    world.response, world.silent = 0, True
    for address in (4, 8):
        assert await world.ask(READ_REGISTER, address, 4) == (BUS_TIMEOUT, b"")
    world.silent = False
    assert await world.ask(READ_REGISTER, 12, 4) == (DONE, struct.pack("<I", 0x7E7D_000C))
