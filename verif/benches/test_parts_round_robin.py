"""`RoundRobin`."""

import cocotb

from minimaia_hw.parts.arbiter import RoundRobin
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point

COUNT = 5

REQUESTS = Point("Every set of requests, after a grant to each requester", range(1 << COUNT), range(COUNT))


def design(config):
    return RoundRobin(COUNT)


def test_round_robin(simulate):
    simulate()


@cocotb.test()
async def the_grant_goes_to_the_next_request_after_the_last_one_taken(dut):
    bench = await start(dut)
    ports, last = bench.ports, -1
    for _ in range(3500):
        requests, taken = bench.random.getrandbits(COUNT), bench.random.random() < 0.6
        ports.requests.set(requests)
        ports.taken.set(taken)
        await bench.cycles(1)
        turns = [(last + step) % COUNT for step in range(1, COUNT + 1)]
        winner = next((port for port in turns if requests >> port & 1), None)
        assert ports.grant.get() == (0 if winner is None else 1 << winner), f"{requests=:05b} {last=}"
        REQUESTS.hit(ports.requests.bits(), last)
        if taken and winner is not None:
            last = winner
