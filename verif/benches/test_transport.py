"""Two of `Transport`, sending to each other. The rules are those of the NIC's protocol."""

from collections import Counter

import cocotb
import pytest

from minimaia_hw.spec.network import MOST_PAYLOAD, RECEIVE_WINDOW
from minimaia_hw.spec.registers import Fault
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point
from verif.benches.kit.traffic import Traffic
from verif.benches.kit.transport_world import FULL_FRAME, WINDOW, Transports, World

FAST = {"speed": 16, "timeout": 1500}
"""Wires that are faster than the transport, so that a test of many packets is short."""

COUNTED = Point("Writes are resent, and duplicates are counted", ["resent", "duplicates"])
HOLES = Point("An ACK reports packets beyond a missing one")
STALLS = Point("L2's ports and the link layer stall the transport", ["read", "write", "send"])
FAULTS = Point("A link is lost, and a write is refused", [Fault.LINK_LOST, Fault.OUTSIDE_WINDOW])


def design(config):
    return Transports(config, 2)


@pytest.mark.parametrize("preset", ["tile", pytest.param("fpga", marks=pytest.mark.full)])
def test_transport(simulate, preset):
    simulate(preset)


def impaired(random, share, longest=1000):
    """A fate that loses, doubles and delays frames, each with the odds `share`."""

    def fate(frame):
        copies = 0 if random.random() < share else 1 + (random.random() < share)
        return [random.randrange(longest) * (random.random() < share) for _ in range(copies)]

    return fate


def losing(*numbers):
    """A fate that loses a write for each time that its number is given."""
    left = Counter(numbers)

    def fate(frame):
        if frame.is_write and left[frame.header.number] > 0:
            left[frame.header.number] -= 1
            return []
        return [0]

    return fate


def resent(chip):
    counts = Counter(frame.header.number for frame in chip.sent_writes)
    return sorted((counts - Counter(counts.keys())).elements())


async def fault_of(world, chip):
    world.expects_fault = True
    await world.bench.until(lambda: chip.fault, "a fault", 50_000)
    FAULTS.hit(chip.fault.cause)
    return chip.fault.cause, chip.fault.owner, chip.fault.detail


@cocotb.test()
@cocotb.parametrize((("stall", "share"), [(0.3, 0.0), (0.0, 0.2), (0.2, 0.2)]))
async def sends_land_once_and_then_signal_whatever_the_wire_does(dut, stall, share):
    """Rules 5 and 6: a duplicate is never written or signalled, and a signal follows all before it."""
    bench = await start(dut)
    world, random = World(bench, stall, **FAST | {"timeout": 3000 if stall else 1500}), bench.random
    world.fate, traffic = impaired(random, share), Traffic(world)
    edges = [0, 4, MOST_PAYLOAD - 4, MOST_PAYLOAD, MOST_PAYLOAD + 4, 3 * MOST_PAYLOAD]
    for source in (0, 1):
        for length in random.sample(edges + [random.randrange(0, 100, 4) for _ in range(24)], 30):
            traffic.send(source, 1 - source, length, signals=random.random() < 0.7)
    await traffic.finish()
    for chip in world.chips:
        assert chip.events["resent"] == len(resent(chip))
        assert not chip.events["rejected"]
        COUNTED.hit_if(**{name: chip.events[name] for name in ("resent", "duplicates")})
        HOLES.hit(when=any(frame.header.bitmap for frame in chip.sent_acks))
        STALLS.hit_if(read=chip.reads.requests.waits, write=chip.writes.requests.waits, send=chip.send.waits)


@cocotb.test()
async def only_lost_packets_are_resent_and_without_a_timeout(dut):
    bench = await start(dut)
    world = World(bench, speed=4, timeout=1 << 20)
    world.fate, traffic = losing(2, 3, 9, 9), Traffic(world)
    traffic.send(0, 1, 24 * MOST_PAYLOAD)
    await traffic.finish(limit=15_000)
    assert resent(world.chips[0]) == [2, 3, 9, 9]
    assert not world.chips[1].events["duplicates"]


@cocotb.test()
async def a_lost_tail_costs_one_timeout(dut):
    """Only the last packet has the short timer. Its ACK shows which others are missing."""
    bench = await start(dut)
    world = World(bench, **FAST)
    world.fate, traffic = losing(2, 3), Traffic(world)
    traffic.send(0, 1, 4 * MOST_PAYLOAD)
    await traffic.finish(limit=FAST["timeout"] + 7 * 450)
    assert [frame.header.number for frame in world.chips[0].sent_writes] == [0, 1, 2, 3, 3, 2]


@cocotb.test()
async def the_sender_stays_within_the_receivers_window(dut):
    bench = await start(dut)
    world = World(bench, speed=16, timeout=1 << 20)
    sender, traffic = world.chips[0], Traffic(world)
    # Packet 0 is held up, and its copies are lost, while all after it arrive.
    held = []
    world.fate = lambda frame: held.append(frame) or [] if frame.is_write and not frame.header.number else [0]
    traffic.send(0, 1, (RECEIVE_WINDOW + 3) * MOST_PAYLOAD)
    await bench.until(lambda: sender.sent and sender.sent[-1].header.number == 63, "packet 63", 80_000)
    await bench.cycles(3000)
    assert max(frame.header.number for frame in sender.sent) == RECEIVE_WINDOW - 1
    world.chips[1].take(held[-1])
    await traffic.finish()
    assert not world.chips[1].events["dropped"]


@cocotb.test()
async def a_lone_flow_fills_its_port_with_one_ack_in_16(dut):
    bench = await start(dut)
    world = World(bench)
    traffic = Traffic(world)
    for _ in range(3):
        traffic.send(0, 1, 16 * MOST_PAYLOAD)
    await traffic.finish()
    frames = world.chips[0].sent
    assert (len(frames), len(world.chips[1].sent)) == (48, 3)
    assert frames[-1].cycle - frames[0].cycle == 47 * FULL_FRAME


@cocotb.test()
async def a_payload_moves_at_four_bytes_a_cycle_and_a_small_send_is_quick(dut):
    bench = await start(dut)
    world = World(bench, speed=1000)
    traffic = Traffic(world)
    await bench.cycles(100)
    for length, most in [(4, 100), (10 * MOST_PAYLOAD, 11 * 380)]:
        begin = bench.cycle
        traffic.send(0, 1, length)
        assert await traffic.finish() - begin <= most, length


@cocotb.test()
async def a_resend_follows_the_new_route(dut):
    bench = await start(dut)
    world = World(bench, 0.1, **FAST)
    sender, traffic = world.chips[0], Traffic(world)
    world.fate = lambda frame: [] if frame.is_write and frame.port == 1 and frame.header.number > 1 else [0]
    for length in (3000, 0, 40, 3000):
        traffic.send(0, 1, length)
    await bench.until(lambda: len(sender.sent) == 6, "six packets")
    sender.routes[1], world.chips[1].routes[0] = 3, 2
    await traffic.finish()
    assert {frame.header.number for frame in sender.sent if frame.port == 3} == set(range(2, 8))
    assert world.chips[1].sent[-1].port == 2


@cocotb.test()
@cocotb.parametrize(retries=[0, 3])
async def a_dead_link_ends_in_a_fault_that_names_the_chip_and_the_command(dut, retries):
    """Rule 9. Until then the sender shows progress, so that the watchdog does not get there first."""
    bench = await start(dut)
    world = World(bench, **FAST, retries=retries)
    sender, traffic = world.chips[0], Traffic(world)
    world.fate = lambda frame: [] if frame.is_write and frame.header.number >= 2 else [0]
    for _ in range(4):
        traffic.send(0, 1, 8)
    assert await fault_of(world, sender) == (Fault.LINK_LOST, 2, 1)
    times = [frame.cycle for frame in sender.sent if frame.header.number == 2]
    assert len(times) == retries + 1
    assert 0 <= bench.cycle - times[0] - len(times) * FAST["timeout"] + 50 < 100 * len(times)
    assert bench.cycle - sender.last_progress < 50
    frames = len(sender.sent)
    await bench.cycles(2 * FAST["timeout"])
    assert (sender.done, len(sender.sent)) == (2, frames)


@cocotb.test()
async def a_write_outside_the_window_faults_its_sender(dut):
    """Rule 7, even if the first refusal is lost."""
    bench = await start(dut)
    world = World(bench, 0.1, **FAST)
    (sender, receiver), traffic = world.chips, Traffic(world)
    traffic.send(0, 1, 100)
    await traffic.finish()
    receiver.set(window_end=WINDOW.start)
    world.fate = lambda frame: [] if frame.header.refused and receiver.events["rejected"] == 1 else [0]
    before = receiver.l2.copy()
    for length in (0, 100):
        traffic.send(0, 1, length)
    assert await fault_of(world, sender) == (Fault.OUTSIDE_WINDOW, 2, 1)
    assert (receiver.l2 == before).all()
    assert (sender.done, len(receiver.signals), receiver.events["rejected"]) == (2, 2, 2)
