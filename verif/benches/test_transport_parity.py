"""A flipped bit in any RAM of the transport raises an alarm. Amaranth's simulator can reach into them."""

import pytest
from amaranth import Fragment
from amaranth.sim import Simulator

from minimaia_hw.network.transport import Transport
from minimaia_hw.parts.guard import SWEEP, Guard
from minimaia_hw.parts.logic import any_of, bundle
from minimaia_hw.spec.bitfields import pack
from minimaia_hw.spec.commands import Send
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.network import RECEIVE_WINDOW, Packet, PacketKind
from minimaia_hw.spec.registers import Site
from verif.frames import packet_bytes, words_of

PEER = 3
ROWS = {
    "segmenter.numbers.rows": PEER,
    "sender.slots": 0,
    "sender.statuses": 0,
    "receiver.window.records.rows": PEER,
    "receiver.window.signals": PEER * RECEIVE_WINDOW + 1,
}


@pytest.mark.parametrize("ram", [None, *ROWS])
def test_a_flip_is_found(ram):
    transport, reports = Transport(Config(network_ports=1)), []
    design = Fragment.get(transport, Guard(Site.NETWORK, bundle(SWEEP), reports))
    alarm, alarms = any_of(report.uncorrectable for report in reports), []

    async def exchange(ctx, number):
        """A send that finds no room, and the peer's write `number`."""
        packet = Packet(PEER, 0, number, PacketKind.WRITE)
        beats = [(transport.receive, word) for word in words_of(packet_bytes(packet, b""))]
        for port, beat in [*beats, (transport.queue.command, {"body": pack(Send(PEER))})]:
            ctx.set(port.payload, beat)
            ctx.set(port.valid, 1)
            await ctx.tick().until(port.ready)
            ctx.set(port.valid, 0)
        await ctx.tick().repeat(30)

    async def stimuli(ctx):
        for port, value in (transport.lookup.port, 1), (transport.write.done, 1):
            ctx.set(port, value)
        await exchange(ctx, 1)
        if ram:
            part = design
            for name in ram.split("."):
                part = part.find_subfragment(name)
            word = part._data[ROWS[ram]]
            # A status is written back in each sweep, which mends a flip that came after it was read.
            for _ in range(3):
                ctx.set(word, ctx.get(word) ^ 1 << 6)
                await ctx.tick().repeat(7)
        await exchange(ctx, 0)

    async def watch(ctx):
        async for _, _, raised in ctx.tick().sample(alarm):
            alarms.append(raised)

    simulator = Simulator(design)
    simulator.add_clock(1e-6)
    simulator.add_testbench(stimuli)
    simulator.add_testbench(watch, background=True)
    simulator.run()
    assert any(alarms) == bool(ram)
