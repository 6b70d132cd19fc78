"""The link layer's parity, in Amaranth's simulator, where a test can flip a register or a word of RAM."""

import pytest
from amaranth import Fragment
from amaranth.sim import Simulator

from minimaia_hw.network.aes import Rounds
from minimaia_hw.network.frame_buffer import FrameBuffer
from minimaia_hw.network.framing import Framer
from minimaia_hw.network.headers import At
from minimaia_hw.network.routes import Routes
from minimaia_hw.parts.guard import Guard
from minimaia_hw.parts.logic import any_of
from minimaia_hw.spec.registers import Site


class Guarded:
    """A block under a guard. `alarms` counts the cycles in which it has reported an error."""

    def __init__(self, block):
        self.alarms, reports = 0, []
        self._fragment = Fragment.get(block, Guard(Site.NETWORK, None, reports))
        self._alarm = any_of(report.uncorrectable for report in reports)

    def flip(self, ctx, ram, row, bit):
        word = self._fragment.find_subfragment(ram)._data[row]
        ctx.set(word, ctx.get(word) ^ 1 << bit)

    async def tick(self, ctx, cycles=1):
        for _ in range(cycles):
            await ctx.tick()
            self.alarms += ctx.get(self._alarm)

    def run(self, testbench):
        simulator = Simulator(self._fragment)
        simulator.add_clock(1e-6)
        simulator.add_testbench(testbench)
        simulator.run()


def framed_sequences(first, flipped=None):
    """The sequence numbers of three packets' frames, if a bit of the count flips after the first frame."""
    framer, sequences = Framer(1), []
    guarded, count = Guarded(framer), framer.nonces.count

    async def testbench(ctx):
        ctx.set(count, first)
        for port in (framer.open, framer.message.ready, framer.o.ready):
            ctx.set(port, 1)
        for _ in range(3):
            words = []
            for cycle in range(40):
                ctx.set(framer.i.valid, cycle < 6)
                ctx.set(framer.i.p.last, cycle == 5)
                await guarded.tick(ctx)
                words += [ctx.get(framer.o.p.data)] * ctx.get(framer.o.valid)
            if words:
                assert words[At.SEQUENCE] == words[At.IV_LOW]
                sequences.append(int.from_bytes(words[At.SEQUENCE].to_bytes(4, "little")))
                if flipped is not None:
                    ctx.set(count, ctx.get(count) ^ 1 << flipped)

    guarded.run(testbench)
    return sequences, guarded.alarms


def test_the_count_of_nonces_has_32_bits():
    """Each first count has the parity of 1."""
    assert framed_sequences(0x1234_FFFF) == ([0x1234_FFFF, 0x1235_0000, 0x1235_0001], 0)
    assert framed_sequences(0xFFFF_FFFE) == ([0xFFFF_FFFE, 0xFFFF_FFFF], 0)


@pytest.mark.parametrize("bit", [0, 1, 31, 32])
def test_a_flip_in_the_count_of_nonces_is_reported_once_and_nothing_more_is_sent(bit):
    assert framed_sequences(1, flipped=bit) == ([1], 1)


@pytest.mark.parametrize("bit", [None, 0, 31, 32, 33])
def test_a_flip_in_a_buffered_frame_is_reported(bit):
    guarded = Guarded(frames := FrameBuffer(4))

    async def testbench(ctx):
        ctx.set(frames.i.payload, {"data": 0x1234, "last": 1})
        for level in (1, 0):
            ctx.set(frames.i.valid, level)
            ctx.set(frames.commit, level)
            if not level and bit is not None:
                guarded.flip(ctx, "storage", 0, bit)
            await guarded.tick(ctx)
        ctx.set(frames.o.ready, 1)
        await guarded.tick(ctx, 4)

    guarded.run(testbench)
    assert guarded.alarms == (bit is not None)


@pytest.mark.parametrize("reader", [0, 1])
@pytest.mark.parametrize("bit", [None, 4, 7])
def test_a_flip_in_a_route_is_reported(reader, bit):
    guarded = Guarded(routes := Routes(64, 4))

    async def testbench(ctx):
        ctx.set(routes.write.payload, {"chip": 1, "port": 2})
        ctx.set(routes.lookups[reader].chip.payload, 1)
        for port in (routes.write, routes.lookups[reader].chip):
            ctx.set(port.valid, 1)
            await guarded.tick(ctx)
            ctx.set(port.valid, 0)
            if bit is not None:
                guarded.flip(ctx, "table", 0, bit)
        await guarded.tick(ctx, 2)

    guarded.run(testbench)
    assert guarded.alarms == (bit is not None)


@pytest.mark.parametrize("row", [None, 0, 2])
def test_a_flip_in_a_round_key_is_reported(row):
    guarded = Guarded(rounds := Rounds(final=True))

    async def testbench(ctx):
        if row is not None:
            guarded.flip(ctx, "keys", row, 77)
        ctx.set(rounds.i.valid, 1)
        await guarded.tick(ctx, 3)

    guarded.run(testbench)
    assert guarded.alarms == (row is not None)
