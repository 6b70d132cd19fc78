"""The rules that make the network reliable and safe, on whole RTL chips."""

import secrets
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import minimaia as mm
from minimaia.driver.queue import Entry, queue_index
from minimaia_hw.spec.commands import HubEngine, Send, Sync, encode
from minimaia_hw.spec.network import MAC_ADDRESS, MOST_PAYLOAD, Packet, PacketKind
from minimaia_hw.spec.registers import Network, network_address, semaphore_address
from verif.conftest import SEED
from verif.frames import IV_AT, TEXT_AT, altered, build_frame, open_frame
from verif.pod.support import check_collectives, on_chips, sharded_mlp
from verif.rig import reach
from verif.system.support import assert_same_bits

HUB, SEMAPHORE = 1, 63


class Wire:
    """The frames of a pod, and a way to add one's own."""

    def __init__(self, pod):
        self.pod, self.frames = pod, []
        self.window = pod._network.hubs[0].ring.storage.address
        pod.backend.tap(lambda frame: self.frames.append(frame.data))

    @property
    def key(self):
        return self.pod.keys[max(self.pod.keys)]

    def write(self, number, data, offset=0, **fields):
        """A frame from chip 0 to chip 1, with a signal."""
        packet = Packet(0, 1, number, PacketKind.WRITE, 1, 1, 0, SEMAPHORE, len(data), self.window + offset)
        return build_frame(self.key, replace(packet, **fields), data, sequence=1000 + number)

    def deliver(self, *frames):
        """To chip 1. Returns what the counters gained, and the ACKs."""
        before, self.frames = self.pod.counters(), []
        for frame in frames:
            self.pod.backend.inject(1, 0, frame)
        self.pod.backend.wait(20_000)
        for _ in range(100):  # The chips are idle, so only accesses make their time pass.
            self.signals()
        used = self.pod.counters() - before
        return used, [open_frame(self.key, frame).packet for frame in self.frames]

    def signals(self):
        return self.pod.backend.chips[1].read_register(semaphore_address(HUB, SEMAPHORE))

    def l2(self, offset, size):
        """Of chip 1, from its window's start."""
        dev = self.pod.chips[1]
        program, result = mm.Program(dev), dev.empty(size // 4, "i32")
        whole = program.hub.buffer(dev.config.l2_bytes // 4, "i32")
        program.hub.store(result, whole[(self.window + offset) // 4 :][: size // 4])
        dev.run(program)
        return result.numpy().tobytes()


def queue_raw(pod, chip, body, *waits):
    queue = pod.chips[chip].runtime.driver.queues[queue_index(HUB, HubEngine.NETWORK)]
    queue.append(Entry(encode(body, waits), f"raw {chip}"))


@pytest.fixture
def wire(open_pod, tmp_path):
    return Wire(open_pod("tile", 2, backend="rtl", pcap=tmp_path / "frames.pcap"))


def test_a_resent_frame_takes_a_new_nonce_and_none_repeats_over_resets(open_pod, tmp_path):
    """Rule 1. The link layer's bench takes the counter to its end, and flips its bits."""
    wire = Wire(pod := open_pod("tile", 2, backend="rtl", loss=0.3, seed=int(SEED), pcap=tmp_path / "x.pcap"))
    for _ in range(3):
        assert (pod.all_gather(on_chips(pod, np.ones((2, 1500))))[0].numpy() == 1).all()
        pod.reset()
    assert len({frame[IV_AT:TEXT_AT] for frame in wire.frames}) == len(wire.frames)
    opened = [open_frame(pod.keys[int.from_bytes(x[IV_AT : IV_AT + 4])], x) for x in wire.frames]
    writes = [x for x in opened if x.packet.kind == PacketKind.WRITE]
    assert max(Counter((x.generation, x.packet.source, x.packet.number) for x in writes).values()) > 1


def test_each_reset_draws_a_key_that_nothing_gives_away(open_pod, tmp_path, monkeypatch):
    """Rule 2."""
    drawn, draw = [], secrets.token_bytes
    monkeypatch.setattr("secrets.token_bytes", lambda size: drawn.append(draw(size)) or drawn[-1])
    pod = open_pod("tile", 2, backend="rtl")
    pod.reset()
    first, key = drawn
    assert first != key
    assert pod.keys == {}

    page = network_address(pod.config, Network.CHIP)
    registers = b"".join(pod.backend.chips[0].read_register(page + x).to_bytes(4) for x in range(0, 256, 4))
    with pod.profile() as profile:
        pod.all_reduce(on_chips(pod, np.ones((2, 9))))
    profile.save(tmp_path)
    pod.save(tmp_path / "x.safetensors", {"x": pod.tensor([1])})
    queue_raw(pod, 0, Send(chip=7))
    with pytest.raises(mm.DeviceError) as error:
        pod.counters()
    texts = [registers, str(error.value).encode(), *(file.read_bytes() for file in tmp_path.iterdir())]
    for word in (key[at : at + 4] for at in range(0, 36, 4)):
        spellings = word, word[::-1], word.hex().encode(), str(int.from_bytes(word)).encode()
        assert not any(spelling in text for spelling in spellings for text in texts)


def test_a_forged_frame_changes_nothing_and_is_counted(wire):
    """Rule 3: no SRAM, bitmap, ACK or semaphore."""
    before, good = wire.l2(0, 64), wire.write(0, b"real" * 16)
    old_key = build_frame(bytes(36), open_frame(wire.key, good).packet, b"fake" * 16)
    flipped = [
        altered(good, at, bytes([good[at] ^ 1])) for at in (IV_AT - 1, IV_AT, TEXT_AT + 40, len(good) - 5)
    ]
    used, acks = wire.deliver(old_key, *flipped, good[:-1] + bytes([good[-1] ^ 1]))
    assert (used.rejected, used.damaged, acks, wire.signals(), wire.l2(0, 64)) == (5, 1, [], 0, before)
    used, (ack,) = wire.deliver(good)
    assert (used.rejected, ack.number, wire.signals(), wire.l2(0, 64)) == (0, 1, 1, b"real" * 16)


def test_a_frame_from_before_a_reset_is_rejected(wire):
    """Rules 2 and 3."""
    old = wire.write(0, b"late")
    wire.pod.reset()
    used, acks = wire.deliver(old)
    assert (used.rejected, acks, wire.signals()) == (1, [], 0)


def test_only_the_authenticated_addresses_count(wire):
    """Rule 4."""
    for_another = altered(wire.write(0, b"mine", destination=2), 0, (MAC_ADDRESS + 1).to_bytes(6))
    used, acks = wire.deliver(altered(for_another, 33, b"\x01"))
    assert (used.rejected, acks, wire.signals()) == (1, [], 0)
    _, acks = wire.deliver(altered(wire.write(0, b"mine"), 6, (MAC_ADDRESS + 9).to_bytes(6)))
    assert [ack.destination for ack in acks] == [0]


def test_a_replayed_frame_is_acknowledged_and_counted_but_not_written_or_signalled(wire):
    """Rule 5."""
    first = wire.write(0, b"once")
    wire.deliver(first, wire.write(1, b"then"))
    used, (ack,) = wire.deliver(first)
    assert (ack.number, wire.signals(), wire.l2(0, 4)) == (2, 2, b"then")
    assert used.duplicates == 2  # The ACK is no news to chip 0 either.


def test_a_signal_waits_for_all_the_packets_before_it(wire):
    """Rule 6."""
    _, acks = wire.deliver(wire.write(2, b"cccc", 8), wire.write(1, b"bbbb", 4, signals=0))
    assert (acks[-1].number, acks[-1].bitmap, wire.signals()) == (0, 0b110, 0)
    _, (ack,) = wire.deliver(wire.write(0, b"aaaa", signals=0))
    assert (ack.number, ack.bitmap, wire.signals(), wire.l2(0, 12)) == (3, 0, 1, b"aaaabbbbcccc")


def test_a_write_lands_only_in_the_window(wire):
    """Rule 7."""
    before = wire.l2(-8, 16)
    used, (ack,) = wire.deliver(wire.write(0, b"12345678", -4))
    assert (used.rejected, ack.refused, wire.signals(), wire.l2(-8, 16)) == (1, 1, 0, before)


@pytest.mark.parametrize("backend", ["model", "estimate", "rtl"])
@pytest.mark.parametrize(
    ("send", "message"),
    [
        (Send(chip=1, length=8), r"refused a write outside its window \(chip 1\)"),
        (Send(chip=0), "not valid"),
        (Send(chip=1, length=6), "not valid"),
        (Send(chip=64), "not valid"),
        (Send(chip=5), r"no route to it \(chip 5\)"),
        (Send(chip=1, address=(1 << 20) - 4, far_address=1 << 19, length=8), "outside SRAM"),
    ],
)
def test_a_bad_send_is_a_fault(open_pod, backend, send, message):
    pod = open_pod("tile", 2, backend=backend)
    queue_raw(pod, 0, send)
    with pytest.raises(mm.DeviceError, match=rf"chip 0 hub network, command 0 \(raw 0\): .*{message}"):
        pod.counters()
    pod.reset()
    assert pod.copy(pod.chips[0].tensor([7]), to=1).numpy() == 7


def test_a_chip_whose_own_queue_is_blocked_still_receives(wire):
    """Rule 8. Rule 10 too: one stalled chip is no deadlock."""
    pod = wire.pod
    queue_raw(pod, 1, Send(chip=0, signals=1, semaphore=SEMAPHORE), reach(SEMAPHORE, 1))
    queue_raw(pod, 0, Send(1, 0, wire.window, 20 * MOST_PAYLOAD, 1, SEMAPHORE))
    queue_raw(pod, 0, Sync(), reach(SEMAPHORE, 1))
    assert pod.counters().commands == 3


@pytest.mark.parametrize("backend", ["model", "estimate", "rtl"])
def test_a_dead_link_is_an_error_that_names_both_chips(open_pod, backend):
    """Rule 9. The host does not know of this cut."""
    pod = open_pod("tile", 3, backend=backend)
    kept = pod.copy(pod.chips[2].tensor([1, 2]), to=0)
    kept.numpy()
    pod.backend.cut(0, 2)
    pod.backend.chips[0].write_register(network_address(pod.config, Network.RETRIES), 2)
    lost = pod.copy(kept, to=2)
    with pytest.raises(
        mm.DeviceError, match=r"chip 0 hub network, .*\(copy at test_rules.*not answer.*\(chip 2\)"
    ):
        lost.numpy()
    with pytest.raises(mm.DeviceError, match="needs reset"):
        pod.chips[1].tensor([1])
    pod.reset()
    with pytest.raises(mm.DeviceError, match="never computed"):
        lost.numpy()
    assert pod.copy(pod.copy(kept, to=1), to=2).numpy().tolist() == [1, 2]


def test_the_timer_allows_for_every_hop(open_pod):
    """Rule 9."""
    pod = open_pod("tile", backend="rtl", topology="torus", shape=(5,))
    pod.fail_link(0, 4)
    assert (pod.copy(pod.chips[0].tensor(np.ones(3000)), to=4).numpy() == 1).all()
    used = pod.counters()
    assert (pod.diameter, used.resent, used.forwarded) == (4, 0, 3 * used.frames)


@pytest.mark.parametrize("backend", ["model", "estimate", "rtl"])
def test_a_deadlock_across_chips_names_every_waiter(open_pod, backend):
    """Rule 10."""
    pod = open_pod("tile", 3, backend=backend)
    for chip in (0, 1):
        queue_raw(pod, chip, Send(chip=1 - chip, signals=1, semaphore=SEMAPHORE), reach(SEMAPHORE, 1))
    program = mm.Program(pod.chips[2])
    program.tile(0).sync("tensor", wait=program.tile(0).semaphore("never"))
    with pytest.raises(mm.DeadlockError) as error:
        pod.chips[2].run(program)
    first, second, third = str(error.value).splitlines()[1:]
    assert first == "  chip 0 hub network, command 0 (raw 0) waits for semaphore 63 to reach 1, which holds 0"
    assert second.startswith("  chip 1 hub network")
    assert third.startswith("  chip 2 tile 0 tensor")
    assert '"never"' in third
    pod.reset()
    assert (pod.all_reduce(on_chips(pod, np.ones((3, 5))))[2].numpy() == 3).all()


@pytest.mark.parametrize(
    ("impairment", "counter"),
    [("loss", "resent"), ("damage", "damaged"), ("duplication", "duplicates"), ("reordering", "frames")],
)
def test_a_fifth_of_the_frames_may_go_wrong(open_pod, impairment, counter, rng):
    pod = open_pod("tile", 3, backend="rtl", seed=int(SEED), **{impairment: 0.2})
    check_collectives(pod, {}, rng, (9, 150))
    with mm.Device("tile", "model") as dev:
        assert_same_bits(sharded_mlp(pod, 1), sharded_mlp(dev, 1))
    assert getattr(pod.counters(), counter) > 5
