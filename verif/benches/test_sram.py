"""`Sram`: its banks and their arbiters."""

from collections import deque
from functools import partial

import cocotb
import numpy as np
import pytest

from minimaia_hw.spec.commands import SRAM_ADDRESS_BITS
from minimaia_hw.spec.registers import Fault
from minimaia_hw.sram.bank import GRANULE_BYTES, MERGE_LATENCY
from minimaia_hw.sram.sram import Sram
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point
from verif.benches.kit.memories import to_int, write_word
from verif.benches.kit.streams import Source

READERS, WRITERS = 3, 2
KINDS = ["whole", "partial"]

READS = Point("Each port reads each bank", range(READERS), lambda bench: range(bench.config.sram_banks))
WRITES = Point(
    "Each port writes whole granules, a part of one, and nothing", range(WRITERS), [*KINDS, "empty"]
)
RACES = Point(
    "A word is read as it is written, while the write lands, and in the first cycle after",
    KINDS,
    ["same cycle", "landing", "landed"],
)
CONFLICTS = Point("Each port waits for a bank", range(READERS + WRITERS))
FAULTS = Point("A read and a write are out of range", ["read", "write"])


def design(config):
    return Sram(config, readers=READERS, writers=WRITERS)


@pytest.mark.parametrize("preset", ["tile", "fpga"])
def test_sram(simulate, preset):
    simulate(preset)


class Clients:
    """Every port, against a flat array in which the bytes of a write are undefined until it has landed."""

    def __init__(self, bench, idle=0.0):
        self.bench, self.size = bench, bench.config.word_bytes
        self.count = bench.config.sram_bytes // self.size
        # Few enough words to collide, with each bit of the address alone among them.
        powers = [1 << bit for bit in range((self.count - 1).bit_length())]
        self.words = sorted({*range(2 * bench.config.sram_banks), *powers, self.count - 1})
        self.data, self._landing = np.zeros(bench.config.sram_bytes, np.uint8), []
        self.conflicts = self.waits = 0
        self._last_writes = {}
        self._owed = [deque() for _ in bench.ports.reads]
        self._ends = [deque() for _ in bench.ports.writes]
        self.writers = [
            Source(bench, port.request, idle, on_beat=partial(self._wrote, index))
            for index, port in enumerate(bench.ports.writes)
        ]
        self.readers = [
            Source(bench, port.request, idle, on_beat=partial(self._read, index))
            for index, port in enumerate(bench.ports.reads)
        ]
        bench.each_cycle(self._watch)

    def write(self, word, strobe=None, **fields):
        strobe = (1 << self.size) - 1 if strobe is None else strobe
        return {"word": word, "data": self.bench.random.getrandbits(8 * self.size), "strobe": strobe} | fields

    async def fill(self):
        self.writers[0].send(map(self.write, self.words))
        await self.finish()

    async def finish(self, ports=None):
        queues = [port.queue for port in ports or self.readers + self.writers]
        await self.bench.until(
            lambda: not any(queues + self._owed + self._ends),
            "the ports to be served",
            100_000,
            lambda: sum(map(len, queues)),
        )
        await self.bench.cycles(4)

    def _wrote(self, port, request):
        kind = "empty"
        if not request.get("empty"):
            whole = (1 << GRANULE_BYTES) - 1
            granules = {request["strobe"] >> at & whole for at in range(0, self.size, GRANULE_BYTES)}
            kind = "whole" if granules <= {0, whole} else "partial"
            self._last_writes[request["word"]] = self.bench.cycle, kind
            write_word(self.data, request["word"], self.size, request["data"], request["strobe"])
            self._landing.append((self.bench.cycle, request))
        WRITES.hit(port, kind)
        if request.get("end"):
            self._ends[port].append(request)

    def _read(self, port, request):
        word, racing = request["word"], 0
        for _, write in self._landing:
            racing |= write["strobe"] * (write["word"] == word)
        defined = to_int(bytes(0 if racing >> byte & 1 else 0xFF for byte in range(self.size)))
        self._owed[port].append((word, to_int(self.data[word * self.size :][: self.size]), defined))
        READS.hit(port, word % self.bench.config.sram_banks)
        cycle, kind = self._last_writes.get(word, (0, None))
        age = self.bench.cycle - cycle
        moment = {0: "same cycle", MERGE_LATENCY + 1: "landed"}.get(age, "landing")
        RACES.hit(kind, moment, when=age <= MERGE_LATENCY + 1)

    def _watch(self):
        ports = self.bench.ports
        for port, owed in zip(ports.reads, self._owed, strict=True):
            if port.response.valid.bits():
                (word, value, defined), actual = owed.popleft(), port.response.payload.bits()
                assert not (actual ^ value) & defined, f"word {word:#x} reads {actual:#x}, not {value:#x}"
        self._landing = [each for each in self._landing if each[0] + MERGE_LATENCY > self.bench.cycle]
        for port, ends in zip(ports.writes, self._ends, strict=True):
            if port.done.bits():
                ended = ends.popleft()
                assert all(write is not ended for _, write in self._landing), f"{ended} is done too soon"
        requests = [port.request for port in ports.reads + ports.writes]
        self.waits += any(request.valid.bits() and not request.ready.bits() for request in requests)
        self.conflicts += ports.conflict.bits()


@cocotb.test()
@cocotb.parametrize(idle=[0.0, 0.6])
async def a_read_sees_every_earlier_write(dut, idle):
    """Whole, partial and empty writes collide with reads. Each wait is counted and each end reported."""
    bench = await start(dut)
    clients, random = Clients(bench, idle), bench.random
    await clients.fill()
    size = clients.size

    def strobe():
        low, high = sorted(random.sample(range(size + 1), 2))
        return random.choice(
            [None, (1 << high) - (1 << low), random.getrandbits(size), 0xF << (low & size - 4)]
        )

    for _ in range(30):
        words = random.sample(clients.words, random.choice([1, 2, len(clients.words)]))
        for _ in range(20):
            for reader in clients.readers:
                reader.send([{"word": random.choice(words)}])
            for writer in clients.writers:
                flags = {"end": random.random() < 0.2, "empty": random.random() < 0.1}
                writer.send([clients.write(random.choice(words), strobe(), **flags)])
    await clients.finish()
    assert clients.conflicts == clients.waits > 0
    CONFLICTS.hit_each(np.flatnonzero([port.waits for port in clients.readers + clients.writers]))


@cocotb.test()
async def ports_on_different_banks_never_wait(dut):
    bench = await start(dut)
    clients = Clients(bench)
    await clients.fill()
    for lead in range(2):
        words = [(word + lead) % (2 * bench.config.sram_banks) for word in range(100)]
        clients.readers[lead].send({"word": word} for word in words)
        clients.writers[lead].send(map(clients.write, words))
    await clients.finish()
    assert clients.conflicts == clients.waits == 0


@cocotb.test()
async def ports_on_one_bank_share_it_equally(dut):
    bench = await start(dut)
    clients = Clients(bench)
    await clients.fill()
    for reader in clients.readers:
        reader.send([{"word": 0}] * 100)
    for writer in clients.writers:
        writer.send([clients.write(bench.config.sram_banks, strobe=1)] * 100)
    await bench.cycles(100)
    for ports in (clients.readers, clients.writers):
        left = [len(port.queue) for port in ports]
        assert max(left) <= min(min(left) + 1, 97), left


@cocotb.test()
async def nothing_under_way_is_answered_after_one_cycle_of_reset(dut):
    bench = await start(dut)
    ports, requests = bench.ports, [port.request for port in bench.ports.reads + bench.ports.writes]
    answers = [port.response.valid for port in ports.reads] + [port.done for port in ports.writes]
    for index, request in enumerate(requests):
        request.payload.set({"word": 0} | ({"end": 1} if index >= READERS else {}))
        request.valid.set(1)
        await bench.until(answers[index].bits, "the first answer")
        request.valid.set(0)
        await bench.reset()
        for _ in range(10):
            await bench.cycles(1)
            assert not any(answer.bits() for answer in answers), f"port {index}"


@cocotb.test()
@cocotb.parametrize(last=[False, True])
async def a_word_out_of_range_faults_its_own_port_and_touches_nothing(dut, last):
    bench = await start(dut)
    clients = Clients(bench)
    await clients.fill()
    word = (1 << SRAM_ADDRESS_BITS) // clients.size - 1 if last else clients.count
    clients.readers[0].send([{"word": word, "owner": 5}])
    clients.writers[0].send([clients.write(word, owner=5)])
    clients.writers[1].send([clients.write(word, empty=1)])
    await bench.cycles(20)
    clients.readers[1].send({"word": word} for word in clients.words)
    await clients.finish([clients.readers[1], clients.writers[1]])

    assert clients.readers[0].queue and clients.writers[0].queue
    for name, (faulty, *others) in (("read", bench.ports.reads), ("write", bench.ports.writes)):
        assert faulty.fault.get() == {"cause": Fault.SRAM_RANGE, "owner": 5, "detail": word * clients.size}
        assert not any(port.fault.get().cause for port in others)
        FAULTS.hit(name)
