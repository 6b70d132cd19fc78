"""`Hub`, as the host sees it, with a model of a tile on its side band."""

import cocotb
from cocotb.triggers import gather

from minimaia_hw.hub import hub
from minimaia_hw.spec.registers import (
    DEFAULT_WATCHDOG,
    MAGIC,
    TILE_STRIDE,
    VERSION,
    Feature,
    Hub,
    Status,
    geometry,
)
from verif.benches.kit.axi import OKAY, SLVERR, host
from verif.benches.kit.bench import start
from verif.benches.points import hub as points

SETTINGS = {
    Hub.IRQ_ENABLE: 4,
    Hub.WATCHDOG: 24,
    Hub.MEMORY_PAGES: 21,
    Hub.MEMORY_BASE: 20,
    Hub.MEMORY_ATTRIBUTES: 7,
}
"""With their widths."""


def design(config):
    return hub.Hub(config)


def test_hub_registers(simulate):
    simulate()


def tile_registers(bench):
    """Answer each access after a random wait, from the dict that this returns."""
    tile, values = bench.ports.tiles[0], {}

    def agent():
        while True:
            tile.finish.set(0)
            tile.data.scramble(bench.random)
            yield
            if tile.start.bits():
                access = tile.access.get()
                for _ in range(bench.random.randrange(8)):
                    yield
                    assert tile.access.get() == access and not tile.start.bits()
                if access.write:
                    values[access.address] = access.data
                tile.finish.set(1)
                tile.data.set(values.get(access.address, 0))
                yield

    bench.spawn(agent())
    return values


async def begin(dut, stall=0.0):
    bench = points.watch(await start(dut))
    return bench, host(bench, stall), tile_registers(bench)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def registers_start_as_documented_and_other_addresses_read_zero(dut):
    bench, master, _ = await begin(dut, 0.3)
    bench.ports.tiles[0].idle.set(1)
    expected = {
        Hub.ID.offset: MAGIC,
        Hub.VERSION.offset: VERSION,
        Hub.GEOMETRY.offset: geometry(bench.config),
        Hub.SRAM_KIB.offset: bench.config.sram_kib,
        Hub.DMA_IN_FLIGHT.offset: bench.config.dma_in_flight,
        Hub.FEATURES.offset: Feature.ACTIVITY | Feature.MEMORY_BASE,
        Hub.MEMORY_ATTRIBUTES.offset: 0b0011,
        Hub.STATUS.offset: Status.IDLE,
        Hub.WATCHDOG.offset: DEFAULT_WATCHDOG,
        Hub.MEMORY_PAGES.offset: 1 << 20,
    }
    for address in [
        *range(0, Hub.CYCLES.offset, 4),
        0x58,
        0x5C,
        0x100,
        0x800,
        *(TILE_STRIDE << n for n in range(1, 5)),
    ]:
        assert await master.read_dword(address) == expected.get(address, 0), hex(address)


@cocotb.test(timeout_time=2, timeout_unit="ms")
@cocotb.parametrize(stall=[0.0, 0.4])
async def reads_and_writes_at_once_each_reach_their_own_register(dut, stall):
    bench, master, tile = await begin(dut, stall)

    async def use(address, width):
        for _ in range(15):
            value = bench.random.getrandbits(32)
            assert (await master.write(address, value.to_bytes(4, "little"))).resp == OKAY
            assert await master.read_dword(address) == value % (1 << width), hex(address)

    # The tile's offsets, and those of a tile that does not exist, are the same as some of the hub's.
    others = {
        TILE_STRIDE + Hub.RESET.offset: 32,
        TILE_STRIDE + Hub.WATCHDOG.offset: 32,
        2 * TILE_STRIDE - 4: 32,
    }
    others[3 * TILE_STRIDE + Hub.MEMORY_PAGES.offset] = 0
    await gather(
        *(use(*each) for each in ({r.offset: width for r, width in SETTINGS.items()} | others).items())
    )
    assert sorted(tile) == [Hub.RESET.offset, Hub.WATCHDOG.offset, TILE_STRIDE - 4]


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def the_limit_that_tiles_are_told_ends_within_4_gib(dut):
    bench, master, _ = await begin(dut)
    for base in (0, 1, 0x80000, 0xFFFFF, bench.random.getrandbits(20)):
        room = 2**20 - base
        await master.write_dword(Hub.MEMORY_BASE.offset, base)
        for pages in (0, room - 1, room, room + 1, 2**21 - 1):
            await master.write_dword(Hub.MEMORY_PAGES.offset, pages)
            assert bench.ports.tiles[0].pages.get() == min(pages, room), (base, pages)
            assert await master.read_dword(Hub.MEMORY_PAGES.offset) == pages


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def a_partial_write_is_refused_and_changes_nothing(dut):
    _, master, tile = await begin(dut, 0.3)
    for address in (Hub.WATCHDOG.offset, TILE_STRIDE):
        for offset, size in ((0, 1), (0, 3), (1, 3), (2, 2)):
            assert (await master.write(address + offset, b"\x55" * size)).resp == SLVERR
    assert (await master.read_dword(Hub.WATCHDOG.offset), tile) == (DEFAULT_WATCHDOG, {})
    assert (await master.write(Hub.WATCHDOG.offset, b"\x55" * 4)).resp == OKAY


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def the_interrupt_follows_the_enabled_status_bits_and_a_fault_halts_the_tile(dut):
    bench, master, _ = await begin(dut)
    tile = bench.ports.tiles[0]
    states = {(0, 0, 0): 0, (1, 1, 0): Status.IDLE, (0, 1, 0): Status.STALLED, (0, 0, 1): Status.FAULT}
    for state, status in states.items():
        for wire, value in zip((tile.idle, tile.quiet, tile.faulted), state, strict=True):
            wire.set(value)
        for enabled in range(8):
            await master.write_dword(Hub.IRQ_ENABLE.offset, enabled)
            assert bench.ports.irq.get() == bool(status & enabled), (status, enabled)
        assert (await master.read_dword(Hub.STATUS.offset), tile.halt.get()) == (
            status,
            status == Status.FAULT,
        )


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def cycles_are_counted_until_idle_and_a_soft_reset_spares_the_registers(dut):
    bench, master, _ = await begin(dut)
    idle = bench.ports.tiles[0].idle
    idle.set(1)
    before = await master.read_qword(Hub.CYCLES.offset)
    idle.set(0)
    await bench.cycles(123)
    idle.set(1)
    for register in (*SETTINGS, Hub.RESET):
        await master.write_dword(register.offset, 9)
    assert [await master.read_dword(register.offset) for register in SETTINGS] == [9] * len(SETTINGS)
    assert await master.read_qword(Hub.CYCLES.offset) == before + 123


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def the_watchdog_expires_after_two_to_three_periods_of_work_without_progress(dut):
    bench, master, _ = await begin(dut)
    tile, period, expiries = bench.ports.tiles[0], 100, []
    bench.each_cycle(lambda: tile.expired.bits() and expiries.append(bench.cycle))
    tile.quiet.set(1)
    await master.write_dword(Hub.WATCHDOG.offset, period)
    await bench.cycles(5 * period)
    tile.quiet.set(0)
    for _ in range(5):
        await bench.cycles(2 * period)
        tile.progress.set(1)
        await bench.cycles(1)
        tile.progress.set(0)
    assert not expiries
    await bench.until(tile.expired.bits, "the watchdog", 3 * period + 15)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def in_a_soft_reset_a_tile_can_be_read_but_refuses_writes(dut):
    """The hub's own registers take them."""
    bench, master, tile = await begin(dut, 0.3)
    await master.write_dword(TILE_STRIDE, 7)
    bench.ports.tiles[0].wiping.set(1)
    await master.write_dword(Hub.RESET.offset, 1)
    assert (await master.write(TILE_STRIDE, bytes(4))).resp == SLVERR
    assert (await master.write(Hub.WATCHDOG.offset, bytes([9, 0, 0, 0]))).resp == OKAY
    assert await master.read_dword(Hub.STATUS.offset) == Status.RESETTING
    assert [await master.read_dword(address) for address in (TILE_STRIDE, Hub.WATCHDOG.offset)] == [7, 9]
    bench.ports.tiles[0].wiping.set(0)
    await bench.cycles(5)
    assert (await master.write(TILE_STRIDE, bytes(4))).resp == OKAY
    assert tile == {0: 0}
