"""The goodput of `Transport`s on wires of the real speed, with loss and with congestion."""

import cocotb
import pytest

from minimaia_hw.spec.network import LINK_LATENCY, MOST_PAYLOAD
from minimaia_hw.spec.topology import SWITCH_BUFFER_BYTES, SWITCH_LATENCY
from verif.benches.kit.bench import start
from verif.benches.kit.traffic import Traffic
from verif.benches.kit.transport_world import FULL_FRAME, Transports, World

pytestmark = pytest.mark.full


def design(config, chips):
    return Transports(config, chips)


@pytest.mark.parametrize("chips", [2, 8])
def test_transport_load(simulate, chips):
    simulate("tile", chips=chips)


def through_a_switch(dropped):
    """A fate with a queue for each chip, which drops what does not fit."""
    free_at = {}

    def fate(frame):
        wait = max(free_at.get(frame.header.destination, 0) - frame.cycle, 0)
        if wait + frame.size > SWITCH_BUFFER_BYTES:
            dropped.append(frame)
            return []
        free_at[frame.header.destination] = frame.cycle + wait + frame.size
        return [wait + frame.size + SWITCH_LATENCY + LINK_LATENCY]

    return fate


@cocotb.test()
async def goodput_stays_near_the_ceiling(dut):
    """A lone sender loses 1% of all frames, and seven share one port of a switch."""
    bench = await start(dut)
    senders = bench.options["chips"] - 1
    world, dropped = World(bench, timeout=12_000 if senders == 1 else 32_000), []
    if senders == 1:
        world.fate = lambda frame: dropped.append(frame) or [] if bench.random.random() < 0.01 else [0]
    else:
        world.fate = through_a_switch(dropped)
    traffic, commands = Traffic(world), 23 // senders
    for sender in range(1, senders + 1):
        for _ in range(commands):
            traffic.send(sender, 0, 16 * MOST_PAYLOAD)
    packets = 16 * commands * senders
    goodput = packets * FULL_FRAME / await traffic.finish(limit=900_000)
    cocotb.log.info(f"{goodput:.1%} of the ceiling, with {len(dropped)} frames lost for {packets} packets")
    assert dropped
    assert goodput >= (0.9 if senders == 1 else 0.7)
