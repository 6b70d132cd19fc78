"""`NetworkInterface`, between a tile's clients and a model of the hub."""

import cocotb
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from minimaia_hw.noc.flits import BURST_BITS, Client, Outcome, mesh_of
from minimaia_hw.noc.interface import NetworkInterface
from minimaia_hw.spec.commands import COMMAND_BYTES
from minimaia_hw.spec.registers import PAGE_BYTES, Fault
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.memories import to_int, write_word
from verif.benches.kit.streams import Delay, Sink, Source

PAGES, BURST = 4, 1 << BURST_BITS
CLIENTS = range(max(Client) + 1)

BURSTS = Point("DMA reads and writes form bursts of every length", ["read", "write"], range(1, BURST + 1))
WAITS = Point("Each client waits for the link", CLIENTS)
EMPTY = Point("A command that writes nothing comes while writes are unanswered, and while none is", BOTH)
FAILURES = Point("Each client has a bus error and a time-out", CLIENTS, [Fault.BUS_ERROR, Fault.BUS_TIMEOUT])
RANGES = Point("Each client asks for a word past the last page", CLIENTS)


def design(config):
    return NetworkInterface(config)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
def test_network_interface(simulate, preset):
    simulate(preset)


class Network:
    """The clients, by number, and a hub that checks each burst. Words in `failing` get that outcome."""

    def __init__(self, bench, stall=0.0):
        self.size, self.failing, self.flits, self.landed = bench.config.word_bytes, {}, [], 0
        self.data = bench.rng.integers(256, size=PAGES * PAGE_BYTES, dtype=np.uint8)
        self.ports = [*bench.ports.fetches, bench.ports.read, bench.ports.write]
        self.sources = [Source(bench, port.request, stall) for port in self.ports]
        self.answers, self.faults, self.dones = [[] for _ in self.ports], {}, []
        self._bench, self._written, self._ends = bench, 0, 0
        bench.ports.pages.set(PAGES)
        Sink(bench, bench.ports.link.requests, stall, on_beat=self._serve)
        self._delay = Delay(bench, int(100 * stall), lambda flit: responses.send([flit]))
        responses = Source(bench, bench.ports.link.responses, stall, on_beat=self._answered)
        bench.each_cycle(self._watch)

    def word(self, index):
        return to_int(self.data[index * self.size :][: self.size])

    def _serve(self, flit):
        assert flit.nodes == 1 << mesh_of(self._bench.config).memory
        if self.flits and not (last := self.flits[-1]).tail:
            assert flit.write and flit.word == last.word + 1 and flit.word % BURST, (last, flit)
        self.flits.append(flit)
        words = range(flit.word, flit.word + 1 + (0 if flit.write else flit.more))
        assert words[0] >> BURST_BITS == words[-1] >> BURST_BITS, flit
        BURSTS.hit("read", len(words), when=flit.sender.client == Client.DMA_READ)
        if flit.write:
            write_word(self.data, flit.word, self.size, flit.data, flit.strobe)
            BURSTS.hit("write", self._written + 1, when=flit.tail)
            self._written = 0 if flit.tail else self._written + 1
            self._ends += flit.sender.end
        for word in words:
            if outcome := self.failing.get(word):
                self._delay.put({"data": word * self.size, "outcome": outcome, "sender": flit.sender})
            elif not flit.write or flit.sender.end:
                self._delay.put({"data": self.word(word), "sender": flit.sender})

    def _answered(self, flit):
        self.landed += flit["sender"].client == Client.DMA_WRITE

    def _watch(self):
        for client, port in enumerate(self.ports):
            if client != Client.DMA_WRITE and port.response.valid.bits():
                self.answers[client].append(port.response.payload.bits())
            if client not in self.faults and port.fault.bits() & 0xF:
                self.faults[client] = port.fault.get()
                FAILURES.hit(client, self.faults[client].cause)
                RANGES.hit(client, when=self.faults[client].cause == Fault.MEMORY_RANGE)
        write = self.ports[Client.DMA_WRITE].request
        EMPTY.hit(self._ends > self.landed, when=write.valid.bits() and write.payload.get().empty)
        if self.ports[Client.DMA_WRITE].done.bits():
            self.dones.append(self.landed)


@cocotb.test()
@cocotb.parametrize(stall=[0.0, 0.5])
async def every_client_gets_its_own_answers_in_order(dut, stall):
    """A write command is done only once it has landed, and an empty one once those before it have."""
    bench = await start(dut)
    network, random = Network(bench, stall), bench.random
    size, half = network.size, len(network.data) // network.size // 2
    answers, data, landed = [[] for _ in network.ports], network.data.copy(), [0]
    for owner in [*range(16)] * 4:
        for client in range(Client.DMA_READ):
            first = random.randrange(0, half, COMMAND_BYTES // size)
            network.sources[client].send([{"word": first}])
            answers[client] += map(network.word, range(first, first + COMMAND_BYTES // size))

        first = random.randrange(half - 20)
        words = range(first, first + random.randint(1, 20))
        network.sources[Client.DMA_READ].send({"word": word, "owner": owner} for word in words)
        answers[Client.DMA_READ] += map(network.word, words)

    for _ in range(8):
        for _ in range(8):
            first = half + random.randrange(half - 20)
            words = range(first, first + random.choice([0, 1, 7, 8, 9, 20]))
            for word in words:
                value, strobe, last = (
                    random.getrandbits(8 * size),
                    random.getrandbits(size),
                    word == words[-1],
                )
                write_word(data, word, size, value, strobe)
                request = {"word": word, "data": value, "strobe": strobe, "tail": last, "end": last}
                network.sources[Client.DMA_WRITE].send([request])
            if not words:
                network.sources[Client.DMA_WRITE].send([{"word": 4 * half, "empty": 1, "tail": 1, "end": 1}])
            landed.append(landed[-1] + bool(words))
        await bench.until(
            lambda: len(network.dones) >= len(landed) - 1,
            "the writes to be done",
            50_000,
            lambda: len(network.flits),
        )

    await bench.until(
        lambda: [*map(len, network.answers)] == [*map(len, answers)],
        "the answers",
        50_000,
        lambda: len(network.flits),
    )
    assert (network.answers, network.faults) == (answers, {})
    assert all(seen >= needed for seen, needed in zip(network.dones, landed[1:], strict=True))
    assert_array_equal(network.data, data)
    WAITS.hit_each(np.flatnonzero([source.waits for source in network.sources]))


@cocotb.test()
async def consecutive_reads_of_one_command_form_the_longest_bursts(dut):
    bench = await start(dut)
    network = Network(bench)
    network.sources[Client.DMA_READ].send({"word": word, "owner": word >= 21} for word in range(5, 26))
    await bench.cycles(100)
    bursts = [(flit.word, flit.more + 1, flit.sender.owner) for flit in network.flits]
    assert bursts == [(5, 3, 0), (8, 8, 0), (16, 5, 0), (21, 3, 1), (24, 2, 1)]


@cocotb.test()
@cocotb.parametrize(client=list(CLIENTS))
async def a_word_past_the_last_page_is_never_sent(dut, client):
    bench = await start(dut)
    network = Network(bench)
    end = PAGES * PAGE_BYTES // network.size
    words = 1 if client >= Client.DMA_READ else COMMAND_BYTES // network.size
    network.sources[client].send({"word": word, "owner": 3} for word in (end - words, end, 0))
    await bench.cycles(100)
    assert [(flit.word, flit.more) for flit in network.flits] == [(end - words, words - 1)]
    assert network.faults == {client: {"cause": Fault.MEMORY_RANGE, "owner": 3, "detail": PAGES * PAGE_BYTES}}


@cocotb.test()
@cocotb.parametrize(client=list(CLIENTS), outcome=[Outcome.ERROR, Outcome.TIMEOUT])
async def a_failure_faults_its_client_alone_and_ends_its_answers(dut, client, outcome):
    bench = await start(dut)
    network = Network(bench)
    network.failing[16] = outcome
    flags = {"tail": 1, "end": 1} if client == Client.DMA_WRITE else {}
    network.sources[client].send({"word": word, "owner": word // 8} | flags for word in (16, 24))
    await bench.cycles(50)
    other = int(client == 0)
    network.sources[other].send([{"word": 0}])
    await bench.cycles(50)
    cause = Fault.BUS_ERROR if outcome == Outcome.ERROR else Fault.BUS_TIMEOUT
    assert network.faults == {client: {"cause": cause, "owner": 2, "detail": 16 * network.size}}
    assert (network.answers[client], network.dones) == ([], [])
    assert len(network.answers[other]) == COMMAND_BYTES // network.size
