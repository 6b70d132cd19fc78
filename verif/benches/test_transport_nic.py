"""Two whole `Nic`s under parity, on one cable. Their registers are used as the host uses them."""

from dataclasses import replace

import cocotb
import numpy as np
from amaranth import Fragment, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from minimaia_hw.network.nic import Nic
from minimaia_hw.network.sender import SLOTS
from minimaia_hw.parts.guard import SWEEP, Guard
from minimaia_hw.parts.logic import any_of, bundle
from minimaia_hw.spec.bitfields import pack
from minimaia_hw.spec.commands import Opcode, Send
from minimaia_hw.spec.network import FRAME_OVERHEAD, KEY_BYTES, MOST_PAYLOAD, WIRE_OVERHEAD
from minimaia_hw.spec.registers import PORT_COUNTERS, Fault, Network, Site, registers_of
from verif.benches.kit.bench import start
from verif.benches.kit.memories import ReadMemory, WriteMemory
from verif.benches.kit.streams import Source
from verif.frames import key_words

PORT, SEQUENCE_BITS, L2_BYTES = 1, 5, 1 << 16
SETTINGS = {
    Network.CHIP: 16,
    Network.GENERATION: 16,
    Network.WINDOW_START: 22,
    Network.WINDOW_END: 22,
    Network.TIMEOUT: 24,
    Network.RETRIES: 8,
}
"""With the bits of each."""
COUNTERS = [*(each for each in registers_of(Network).values() if each.access == "counter"), PORT_COUNTERS[1]]


class Pair(wiring.Component):
    """`alarm` is that of any parity check. The pins that the cable drives are no ports."""

    def __init__(self, config):
        config = replace(config, network_ports=2, l2_kib=L2_BYTES >> 10)
        self._nics = [Nic(config, sequence_bits=SEQUENCE_BITS) for _ in range(2)]
        members = {name: member for name, member in self._nics[0].signature.members.items() if name != "gmii"}
        super().__init__({"nics": Out(wiring.Signature(members)).array(2), "alarm": Out(1)})

    def elaborate(self, platform):
        m, reports, sweep, row = Module(), [], bundle(SWEEP), Signal(range(SLOTS + 1))
        # As a node's monitor does after power-on, but only for as many rows as the sender has slots.
        with m.If(sweep.wiping):
            m.d.sync += row.eq(row + 1)
        m.d.comb += [sweep.row.eq(row), sweep.wiping.eq(row < SLOTS)]
        for nic, other, outer in zip(self._nics, reversed(self._nics), self.nics, strict=True):
            m.submodules += Fragment.get(nic, Guard(Site.NETWORK, sweep, reports))
            inner = {path: port for path, _, port in nic.signature.flatten(nic)}
            for path, member, port in outer.signature.flatten(outer):
                if path[-2:] != ("response", "ready"):
                    m.d.comb += port.eq(inner[path]) if member.flow == Out else inner[path].eq(port)
            m.d.sync += [
                other.gmii[PORT].rxd.eq(nic.gmii[PORT].txd),
                other.gmii[PORT].rx_dv.eq(nic.gmii[PORT].tx_en),
            ]
        m.d.comb += self.alarm.eq(any_of(report.uncorrectable for report in reports))
        return m


def design(config):
    return Pair(config)


def test_nic(simulate):
    simulate("fpga")


class Host:
    """All that is around one NIC."""

    def __init__(self, bench, number):
        self._bench, self.number, self.ports = bench, number, bench.ports.nics[number]
        self.l2, self.done, self.signals = bench.rng.integers(256, size=L2_BYTES, dtype=np.uint8), 0, []
        ReadMemory(bench, self.ports.read, self.l2, latency=3)
        WriteMemory(bench, self.ports.write, self.l2, latency=3)
        self._commands = Source(bench, self.ports.queue.command)
        bench.each_cycle(self._step)

    def send(self, *fields):
        self._commands.send([{"opcode": Opcode.SEND, "body": pack(Send(1 - self.number, *fields))}])

    async def access(self, offset, value=None):
        page = self.ports.page
        page.access.set({"address": offset, "write": value is not None, "data": value or 0})
        page.start.set(1)
        await self._bench.cycles(1)
        page.start.set(0)
        await self._bench.until(page.finish.bits, f"register {offset:#x}", 40)
        return page.data.bits()

    async def open(self, key):
        far = 1 - self.number
        for register, value in zip(SETTINGS, (self.number, 1, L2_BYTES // 2, L2_BYTES, 9000, 2), strict=True):
            await self.access(register.offset, value)
        await self.access(Network.ROUTE.offset, far | PORT + 1 << 16)
        for word in key_words(key) if key else []:
            await self.access(Network.KEY.offset, word)

    async def counters(self):
        """Those that are not zero."""
        await self._bench.cycles(40)
        assert not any([await self.access(counter.offset + 4) for counter in COUNTERS])
        return {counter: count for counter in COUNTERS if (count := await self.access(counter.offset))}

    async def reset(self):
        self.ports.soft_reset.set(1)
        await self._bench.cycles(4)
        self.ports.soft_reset.set(0)

    def _step(self):
        semaphores = self.ports.semaphores
        self.done += self.ports.queue.done.bits()
        asks = semaphores.valid.bits() and not semaphores.done.bits()
        semaphores.done.set(asks)
        if asks:
            self.signals.append(semaphores.steps.get()[0].semaphore)


async def begin(dut, *, keyed=True):
    bench = await start(dut)
    hosts, key = [Host(bench, number) for number in range(2)], bench.rng.bytes(KEY_BYTES)

    def no_alarm():
        assert not bench.ports.alarm.bits(), "a parity check failed"

    bench.each_cycle(no_alarm)
    for host in hosts:
        await host.open(key * keyed)
    await bench.cycles(500)
    return bench, *hosts


@cocotb.test()
async def every_register_is_zero_after_rst(dut):
    bench = await start(dut)
    host = Host(bench, 0)
    for register in SETTINGS:
        await host.access(register.offset, 0xFFFF_FFFF)
    await bench.reset()
    assert not any([await host.access(at) for at in range(0, 0x100, 4)])


@cocotb.test()
async def settings_read_back_and_the_key_does_not(dut):
    """Rule 2. A soft reset clears the settings."""
    bench, host, _ = await begin(dut)
    values = {register: bench.random.getrandbits(32) | 1 << bits - 1 for register, bits in SETTINGS.items()}
    for register, value in values.items():
        await host.access(register.offset, value)
    expected = {register.offset: value % (1 << SETTINGS[register]) for register, value in values.items()}
    for kept in (expected, {}):
        assert {at: word for at in range(0, 0x100, 4) if (word := await host.access(at))} == kept
        await host.reset()


@cocotb.test()
async def sends_cross_both_ways_and_are_counted_across_a_reset(dut):
    bench, *hosts = await begin(dut)
    length, far = 5 * MOST_PAYLOAD + 100, L2_BYTES // 2 + 4
    frames = {Network.FRAMES: 7, Network.RECEIVED: 7, PORT_COUNTERS[PORT]: length + 7 * FRAME_OVERHEAD}
    for turn in (1, 2):
        for host in hosts:
            host.send(8 * turn, far, length, 1, 10 + host.number)
        limit = length + 6 * WIRE_OVERHEAD + 1400
        await bench.until(lambda turn=turn: all(host.done == turn for host in hosts), "the sends", limit)
        key = bench.rng.bytes(KEY_BYTES)
        for host, other in zip(hosts, reversed(hosts), strict=True):
            assert np.array_equal(host.l2[8 * turn :][:length], other.l2[far:][:length])
            assert other.signals == [10 + host.number] * turn
            await host.reset()
            assert await host.counters() == {counter: turn * count for counter, count in frames.items()}
            await host.open(key)
        await bench.cycles(500)


@cocotb.test()
async def a_send_waits_for_the_key_and_shows_no_progress(dut):
    """So the watchdog reports it."""
    bench, host, other = await begin(dut, keyed=False)
    host.send(0, 0, 0)
    for _ in range(300):
        await bench.cycles(1)
        assert not host.ports.queue.progress.bits()
    assert not await host.counters()
    key = bench.rng.bytes(KEY_BYTES)
    for each in (other, host):
        await each.open(key)
    await bench.until(lambda: host.done, "the send", 2000)


@cocotb.test()
async def the_transports_events_reach_the_counters(dut):
    bench, host, other = await begin(dut)
    await host.access(Network.TIMEOUT.offset, 1000)
    await other.access(Network.ROUTE.offset, host.number)
    host.send(0, 0, 0)
    await bench.until(lambda: host.ports.queue.fault.get().cause == Fault.LINK_LOST, "a fault", 3200)
    assert (await host.counters())[Network.RESENT] == 2
    assert await other.counters() == {Network.RECEIVED: 3, Network.DUPLICATES: 2, Network.DROPPED: 3}


@cocotb.test()
async def a_refused_write_is_counted(dut):
    bench, host, other = await begin(dut)
    host.send(0, 0, 4)
    await bench.until(lambda: host.ports.queue.fault.get().cause == Fault.OUTSIDE_WINDOW, "a fault", 1000)
    assert (await other.counters())[Network.REJECTED] == 1


@cocotb.test()
async def the_last_nonce_is_a_fault_even_if_an_ack_takes_it(dut):
    """Rule 1."""
    bench, host, other = await begin(dut)
    other.ports.oldest.set(7)
    for _ in range(1 << SEQUENCE_BITS):
        host.send(0, 0, 0)
    await bench.until(lambda: other.ports.queue.fault.get().cause, "a fault")
    await bench.cycles(1000)
    assert other.ports.queue.fault.get() == {"cause": Fault.NONCES_SPENT, "owner": 7, "detail": 0}
    assert host.ports.queue.fault.get().cause == Fault.NONCES_SPENT
    assert host.done == (1 << SEQUENCE_BITS) - 1
