"""`BlockMemory`, under cocotbext-axi's manager and a host that cuts in."""

from collections import deque

import cocotb
from cocotbext.axi import AxiBus, AxiMaster, AxiResp

from minimaia_hw.boards.board import MEMORY_BYTES
from minimaia_hw.boards.memory import BlockMemory
from verif.benches.kit.axi import pause_at_random
from verif.benches.kit.bench import start
from verif.benches.kit.streams import Source
from verif.benches.points import board_memory as points

SPAN = 128
PLACES = [0, 2**16, 2**17 - SPAN // 2, 2**17 + 2**16, 2**18 - SPAN // 2, MEMORY_BYTES - SPAN]
"""Both ends, across each seam between banks, and where a lost address bit would alias."""


def design(config):
    return BlockMemory(MEMORY_BYTES, config.word_bytes)


def test_memory(simulate):
    simulate()


class Host:
    def __init__(self, bench, stall):
        self._bench, self._bytes = bench, deque()
        self._requests, response = Source(bench, bench.ports.host.request, stall), bench.ports.host.response
        bench.each_cycle(lambda: response.valid.bits() and self._bytes.append(response.payload.bits()))

    async def write(self, address, data):
        self._requests.send({"address": address + i, "write": 1, "byte": byte} for i, byte in enumerate(data))
        await self._requests.drain()

    async def read(self, address, size):
        self._requests.send({"address": address + i} for i in range(size))
        await self._bench.until(lambda: len(self._bytes) >= size, "the host's bytes")
        return bytes(self._bytes.popleft() for _ in range(size))


async def set_up(dut, stall=0.0):
    bench = points.watch(await start(dut))
    axi = AxiMaster(AxiBus.from_prefix(dut, "axi"), dut.clk)
    pause_at_random(bench, axi, stall)
    return bench, axi, Host(bench, stall)


@cocotb.test(timeout_time=2, timeout_unit="ms")
@cocotb.parametrize(stall=[0.0, 0.5])
async def each_port_reads_what_the_other_wrote_while_both_are_busy(dut, stall):
    bench, axi, host = await set_up(dut, stall)
    contents = {place: bytearray(bench.rng.bytes(SPAN)) for place in PLACES}
    for place, data in contents.items():
        await axi.write(place, data)

    def patch(place):
        low, high = sorted(bench.random.sample(range(SPAN + 1), 2))
        contents[place][low:high] = data = bench.rng.bytes(high - low)
        return place + low, data

    for turn in range(len(PLACES)):
        axi_writes, host_writes, axi_reads, host_reads, *_ = PLACES[turn:] + PLACES[:turn]
        write = cocotb.start_soon(axi.write(*patch(axi_writes)))
        read = cocotb.start_soon(axi.read(axi_reads, SPAN))
        await bench.cycles(bench.random.randint(1, 8))
        await host.write(*patch(host_writes))
        assert await host.read(host_reads, SPAN) == contents[host_reads]
        assert ((await write).resp, (await read).resp) == (AxiResp.OKAY, AxiResp.OKAY)
        assert read.result().data == contents[axi_reads]
    for place, data in contents.items():
        assert (await axi.read(place, SPAN)).data == data


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def bursts_queue_up_behind_a_busy_host_and_responses_that_wait(dut):
    bench, axi, host = await set_up(dut)
    old, new = bench.rng.bytes(2 * SPAN), bench.rng.bytes(2 * SPAN + 1)
    await axi.write(0, old)
    for reads, writes in ((0, 2), (2, 0), (2, 2)):
        axi.read_if.r_channel.pause = axi.write_if.b_channel.pause = True
        read = [cocotb.start_soon(axi.read(0, len(old), arid=n)) for n in range(reads)]
        written = [cocotb.start_soon(axi.write(4096, new, awid=n)) for n in range(writes)]
        for bank in range(3):
            await host.write(bank * 2**17 + 1024, old[bank:][:8])
        await bench.cycles(60)
        for bank in range(3):
            assert await host.read(bank * 2**17 + 1024, 8) == old[bank:][:8]
        axi.read_if.r_channel.pause = axi.write_if.b_channel.pause = False
        assert [(await each).data for each in read] == [old] * reads
        assert [(await each).resp for each in written] == [AxiResp.OKAY] * writes
    assert (await axi.read(4096, len(new))).data == new


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def an_address_beyond_the_end_is_an_error_and_wraps_nowhere(dut):
    bench, axi, _ = await set_up(dut)
    kept = bench.rng.bytes(64)
    for place in (0, 2**18):
        await axi.write(place, kept)
    for address in (MEMORY_BYTES, 2**19, 2**31 + 2**18):
        assert (await axi.write(address, bytes(64))).resp == AxiResp.DECERR
        assert (await axi.read(address, 64)).resp == AxiResp.DECERR
    for place in (0, 2**18):
        assert (await axi.read(place, 64)).data == kept


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def a_burst_moves_a_word_a_cycle(dut):
    bench, axi, _ = await set_up(dut)
    size = 200 * bench.config.word_bytes
    for transfer in (axi.write(0, bytes(size)), axi.read(0, size)):
        began = bench.cycle
        await transfer
        assert bench.cycle - began <= 215
