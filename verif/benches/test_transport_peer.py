"""One `Transport`, and a peer that the tests play by hand. The rules are those of the NIC's protocol."""

from dataclasses import replace

import cocotb
import numpy as np
import pytest

from minimaia_hw.spec.commands import Send
from minimaia_hw.spec.network import MOST_PAYLOAD, RECEIVE_WINDOW, Packet, PacketKind, packet_sizes
from minimaia_hw.spec.registers import Fault
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point
from verif.benches.kit.transport_world import (
    CHIPS,
    FULL_FRAME,
    L2_BYTES,
    PORTS,
    WINDOW,
    Frame,
    Transports,
    World,
)

PEER = 5
WRITES = Point(
    "A write is in order, beyond a hole, a duplicate and too early", ["next", "later", "old", "early"]
)
FAULTS = Point("A send is refused, or has no route", [Fault.BAD_COMMAND, Fault.SRAM_RANGE, Fault.LINK_LOST])


def design(config):
    return Transports(config, 1)


@pytest.mark.parametrize("preset", [pytest.param("tile", marks=pytest.mark.full), "fpga"])
def test_transport_peer(simulate, preset):
    simulate(preset)


async def alone(dut, stall=0.0, **options):
    world = World(await start(dut), stall, **{"speed": 16} | options)
    return world.bench, world, world.chips[0]


def write(number, payload=b"data", **fields):
    header = Packet(PEER, 0, number, PacketKind.WRITE, length=len(payload), address=WINDOW.start)
    return Frame(replace(header, **fields), payload)


def ack(answered, number, **fields):
    """The far chip's answer to the frame `answered`."""
    header = answered.header
    return Frame(
        replace(Packet(header.destination, 0, number, PacketKind.ACK, address=header.bitmap), **fields)
    )


@cocotb.test()
@cocotb.parametrize(stall=[0.0, 0.3])
async def the_receiver_matches_a_model_of_sets(dut, stall):
    """Rules 5 and 6, and which writes get an ACK. A duplicate carries other bytes, which must not land."""
    bench, world, chip = await alone(dut, stall)
    random, l2 = bench.random, chip.l2.copy()
    landed, missing = {peer: {} for peer in (1, PEER, CHIPS - 1)}, dict.fromkeys((1, PEER, CHIPS - 1), 0)
    answers, signals, events = [], [], {"duplicates": 0, "dropped": 0}
    for stamp in range(600):
        peer = random.choice(list(landed))
        seen, first = landed[peer], missing[peer]
        offset = random.choice([0, 0, 1, 2, -1, -70, RECEIVE_WINDOW, RECEIVE_WINDOW + 1, 1 << 20])
        if peer == PEER:
            offset = random.choice([offset, RECEIVE_WINDOW - 1, random.randrange(RECEIVE_WINDOW)])
        number, payload = max(first + offset, 0), random.randbytes(random.randrange(0, 80, 4))
        fields = {"urgent": random.random() < 0.2, "signals": random.random() < 0.5, "bitmap": stamp}
        fields |= {"semaphore": random.randrange(64), "address": WINDOW.start + random.randrange(0, 9000, 4)}
        chip.take(frame := write(number, payload, source=peer, **fields))

        kind = "old" if number in seen else "early" if offset >= RECEIVE_WINDOW else "later"
        kind = "next" if number == first else kind
        WRITES.hit(kind)
        answered = frame.header.urgent or kind != "next" or len(seen) > first
        events["duplicates"] += kind == "old"
        events["dropped"] += kind == "early"
        if kind in ("next", "later"):
            seen[number] = frame.header
            l2[frame.header.address :][: len(payload)] = np.frombuffer(payload, np.uint8)
        while missing[peer] in seen:
            signals += [seen[missing[peer]].semaphore] * seen[missing[peer]].signals
            missing[peer] += 1
        if answered and kind != "early":
            bitmap = sum(1 << each - missing[peer] for each in seen if each > missing[peer])
            answers.append(Packet(0, peer, missing[peer], PacketKind.ACK, address=stamp, bitmap=bitmap))
        # Fewer than the queue of ACKs holds, so that none is dropped.
        if stamp % 15 == 0:
            await bench.until(lambda: len(chip.sent) == len(answers), "the ACKs", 20_000)
    await world.settle()
    assert [frame.header for frame in chip.sent] == answers
    assert all(frame.port == frame.header.destination % PORTS for frame in chip.sent)
    assert chip.signals == signals
    assert np.array_equal(chip.l2, l2)
    assert +chip.events == events


@cocotb.test()
async def a_packet_that_is_not_from_a_peer_to_us_changes_nothing(dut):
    """Rule 4: the chips that count are those in the authenticated header."""
    bench, world, chip = await alone(dut, 0.1)
    chip.commands.append(Send(PEER, 0, 0, 8))
    await bench.until(lambda: chip.sent, "a write")
    wrong = [{"destination": 1}, {"destination": CHIPS}, {"source": 0}, {"source": CHIPS + PEER}]
    wrong += [{"kind": 0}, {"kind": 3}, {"semaphore": 64}]
    for fields in wrong:
        chip.take(write(0, urgent=1, signals=1, **fields))
        chip.take(ack(chip.sent[0], 1, **fields))
    await world.settle()
    assert (chip.writes.words, chip.signals, chip.sent_acks, chip.done) == ([], [], [], 0)
    assert +chip.events == {"rejected": 2 * len(wrong)}
    chip.take(write(0, signals=1, semaphore=7))
    chip.take(ack(chip.sent[0], 1))
    await world.settle()
    assert (chip.signals, chip.done) == ([7], 1)


@cocotb.test()
async def a_write_lands_only_within_the_window(dut):
    """Rule 7. A refused write leaves its number free."""
    _, world, chip = await alone(dut, 0.1)
    first, end = WINDOW.start, WINDOW.stop
    outside = [first - 4, first + 2, end - 4, end, first + (1 << 21), first + (1 << 31), (1 << 32) - 4]
    for stamp, address in enumerate(outside):
        chip.take(write(0, bytes(8), address=address, signals=1, bitmap=stamp))
    await world.settle()
    chip.set(window_end=(1 << 22) - 1)
    chip.take(write(0, bytes(8), address=L2_BYTES - 4, signals=1, bitmap=len(outside)))
    await world.settle()
    refusal = Packet(0, PEER, 0, PacketKind.ACK, refused=1)
    assert [frame.header for frame in chip.sent] == [
        replace(refusal, address=n) for n in range(len(outside) + 1)
    ]
    assert (chip.writes.words, chip.signals, +chip.events) == ([], [], {"rejected": len(outside) + 1})

    chip.set(window_end=end)
    for number, (address, payload) in enumerate([(first, b"head"), (end - 4, b"tail"), (0, b"")]):
        chip.take(write(number, payload, address=address, signals=1))
    await world.settle()
    assert (bytes(chip.l2[first:][:4]), bytes(chip.l2[end - 4 : end])) == (b"head", b"tail")
    assert len(chip.signals) == 3

    chip.set(window_end=1 << 21)
    chip.take(write(3, b"last", address=L2_BYTES - 4))
    await world.settle()
    assert bytes(chip.l2[-4:]) == b"last"


@cocotb.test()
async def the_receiver_never_waits_for_the_sender(dut):
    """Rule 8: with the link layer stalled and the ring full, writes land and surplus ACKs are dropped."""
    bench, _, chip = await alone(dut)
    chip.send.paused = True
    chip.commands.append(Send(PEER, 0, 0, 200 * MOST_PAYLOAD))
    await bench.cycles(300)
    for number in range(40):
        chip.take(write(number, urgent=1, signals=1))
    await bench.until(lambda: len(chip.signals) == 40, "the signals", 40 * 30)
    await bench.cycles(20)
    dropped = chip.events["dropped"]
    assert dropped
    for _ in range(40):
        chip.take(ack(write(0, destination=PEER), 0))
    await bench.until(lambda: not chip.receive.queue, "the ACKs to be taken", 40 * 9)
    await bench.cycles(20)
    assert chip.events["dropped"] > dropped

    # The write that was under way goes first, and no other until the ACKs have gone.
    chip.send.paused = False
    await bench.until(lambda: len(chip.sent_acks) == 40 - dropped, "our ACKs")
    assert chip.sent[0].is_write and not chip.sent[1].is_write
    assert len(chip.sent_writes) < len(chip.sent_acks) // 2


@cocotb.test()
async def acks_bypass_a_full_window_and_a_full_port(dut):
    """Rule 8. An ACK with no route is dropped."""
    bench, world, chip = await alone(dut, timeout=1 << 20)
    chip.commands.append(Send(PEER, 0, 0, 40 * MOST_PAYLOAD))
    await bench.until(lambda: len(chip.sent) == 32, "a window of writes", 15_000)
    chip.blocked = {2}
    del chip.routes[3]
    for peer in (2, 6, 3, PEER):
        chip.take(write(0, source=peer, urgent=1))
    await world.settle()
    assert [frame.header.destination for frame in chip.sent[32:]] == [PEER]
    chip.blocked = set()
    await world.settle()
    assert {frame.header.destination for frame in chip.sent[33:]} == {2, 6}
    assert (len(chip.sent_writes), +chip.events) == (32, {"dropped": 1})


@cocotb.test()
async def an_ack_with_no_news_changes_nothing(dut):
    """Nor does another chip's ACK of the same numbers."""
    bench, world, chip = await alone(dut, 0.1)
    chip.commands += [Send(PEER, 0, 0, 4)] * 4
    await bench.until(lambda: len(chip.sent) == 4, "the writes")
    news = ack(chip.sent[2], 1, bitmap=0b10)
    for frame in (ack(chip.sent[3], 4, source=PEER + 1), news):
        chip.take(frame)
    await world.settle()
    for frame in (news, ack(chip.sent[0], 1), news):
        chip.take(frame)
    await world.settle()
    assert [frame.header.number for frame in chip.sent] == [0, 1, 2, 3, 1]
    assert (chip.done, +chip.events) == (1, {"duplicates": 4, "resent": 1})
    for _ in range(2):
        chip.take(ack(chip.sent[4], 4))
    await world.settle()
    assert (chip.done, chip.events["duplicates"]) == (4, 5)


@cocotb.test()
async def a_late_refusal_of_a_write_that_has_landed_is_no_fault(dut):
    bench, world, chip = await alone(dut, timeout=1 << 20)
    chip.commands += [Send(PEER, 0, 0, 4)] * 2
    await bench.until(lambda: len(chip.sent) == 2, "the writes")
    first, second = chip.sent
    for frame in (ack(first, 0, bitmap=0b10), ack(second, 0, refused=1), ack(second, 2)):
        chip.take(frame)
        await world.settle()
    assert (chip.done, chip.fault) == (2, None)


@cocotb.test()
async def a_packet_that_asked_for_no_ack_is_resent_in_the_end(dut):
    """Its successor is acknowledged by an ACK that answers an earlier write, so no ACK shows it lost."""
    bench, _, chip = await alone(dut, timeout=1500)
    chip.commands.append(Send(PEER, 0, 0, 2 * MOST_PAYLOAD + 4))
    await bench.until(lambda: len(chip.sent) == 3, "the writes")
    chip.take(ack(chip.sent[0], 1, bitmap=0b10))
    await bench.until(lambda: len(chip.sent) == 4, "the resend", 8 * 1500)
    assert (chip.sent[3].header.number, chip.sent[3].header.urgent) == (1, 1)
    assert chip.sent[3].cycle - chip.sent[1].cycle > 8 * 1500 - 400


@cocotb.test()
async def losses_halve_the_window_once_a_round_trip_and_acks_widen_it(dut):
    bench, _, chip = await alone(dut, timeout=1 << 20)
    chip.commands.append(Send(PEER, 0, 0, 100 * MOST_PAYLOAD))

    async def burst(answer=None):
        """The numbers of the writes that follow, and of the urgent ones among them."""
        before = len(chip.sent)
        if answer:
            chip.take(answer)
        await bench.cycles(1000)
        await bench.until(lambda: bench.cycle > chip.sent[-1].cycle + 700, "a pause", 20_000)
        headers = [frame.header for frame in chip.sent[before:]]
        return [each.number for each in headers], [each.number for each in headers if each.urgent]

    assert await burst() == (list(range(32)), [15, 31])
    numbers, _ = await burst(ack(chip.sent[31], 28, bitmap=0b1000))
    assert numbers == [28, 29, 30, *range(32, 45)]
    numbers, urgent = await burst(ack(chip.sent[-1], 45))
    assert (numbers, urgent) == (list(range(45, 62)), [52, 60, 61])
    numbers, _ = await burst(ack(chip.sent[-1], 60, bitmap=0b10))
    assert numbers == [60, *range(62, 70)]


@cocotb.test()
@cocotb.parametrize(peer=range(1, 5))
async def each_port_starts_with_a_whole_window(dut, peer):
    bench, _, chip = await alone(dut, timeout=1 << 20)
    chip.commands.append(Send(peer, 0, 0, 40 * MOST_PAYLOAD))
    await bench.cycles(1000)
    await bench.until(lambda: bench.cycle > chip.sent[-1].cycle + 700, "a pause", 20_000)
    assert len(chip.sent) == 32


@cocotb.test()
async def all_ports_send_back_to_back_at_once(dut):
    """Each peer's packets are numbered from 0, and cut as the spec says."""
    bench, _, chip = await alone(dut, speed=1)
    length = 3 * MOST_PAYLOAD
    chip.commands += [Send(peer, 4 * peer, 0, length) for _ in range(3) for peer in (1, 2, 3)]
    await bench.until(lambda: len(chip.sent) == 27, "the writes", 9 * FULL_FRAME)
    for peer in (1, 2, 3):
        frames = [frame for frame in chip.sent if frame.port == peer]
        assert [(frame.header.number, frame.header.length) for frame in frames] == list(
            enumerate(3 * packet_sizes(length))
        )
        assert b"".join(frame.payload for frame in frames) == 3 * bytes(chip.l2[4 * peer :][:length])
        assert frames[-1].cycle - frames[0].cycle == 8 * FULL_FRAME


@cocotb.test()
@cocotb.parametrize(
    (
        ("send", "cause", "detail"),
        [
            (Send(0, 0, 0, 4), Fault.BAD_COMMAND, 0),
            (Send(CHIPS + 1, 0, 0, 4), Fault.BAD_COMMAND, 0),
            (Send(1, 2, 0, 4), Fault.BAD_COMMAND, 0),
            (Send(1, 0, 1, 4), Fault.BAD_COMMAND, 0),
            (Send(1, 0, 0, 6), Fault.BAD_COMMAND, 0),
            (Send(1, L2_BYTES - 4, 0, 8), Fault.SRAM_RANGE, L2_BYTES),
            (Send(1, (1 << 21) - 4, 0, 8), Fault.SRAM_RANGE, (1 << 21) - 4),
            (Send(9, 0, 0, 4), Fault.LINK_LOST, 9),
        ],
    )
)
async def a_bad_send_faults_and_sends_nothing(dut, send, cause, detail):
    bench, world, chip = await alone(dut)
    world.expects_fault = True
    del chip.routes[9]
    earlier = 0 if cause == Fault.SRAM_RANGE else 13  # With these, the owner is all ones.
    for number in range(1, earlier + 1):
        chip.commands.append(Send(PEER, 0, 0, 0))
        await bench.until(lambda number=number: len(chip.sent) == number, "the write")
        chip.take(ack(chip.sent[-1], number))
    chip.commands += [Send(2, L2_BYTES - 4, 0, 4), Send(3, L2_BYTES + 4, 0, 0), send]
    await bench.until(lambda: chip.fault, "a fault", 300)
    FAULTS.hit(chip.fault.cause)
    await bench.cycles(200)
    assert chip.fault == {"cause": cause, "owner": earlier + 2, "detail": detail}
    assert [frame.header.destination for frame in chip.sent[earlier:]] == [2, 3]
