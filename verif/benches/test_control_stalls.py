"""`StallMeter`: the cause to which each of an engine's cycles is given."""

import cocotb

from minimaia_hw.control.counters import StallMeter
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point

VERDICTS = {1: "busy", 2: "semaphore", 4: "bank", 8: "memory", 16: "empty"}
QUEUE_STATES = {"idle": "empty", "waiting": "semaphore", "fetching": "memory"}
MOST_REFUSALS = 7

CAUSES = Point("A cycle is given to each cause", VERDICTS.values())


def design(config):
    return StallMeter(uses_memory=True)


def test_stalls(simulate):
    simulate()


async def causes_of(bench, cycles):
    """Each of `cycles` is the queue's state, whether the datapath works, and whether SRAM refuses it."""
    ports, verdicts, rest = bench.ports, [], ("idle", 0, 0)
    # The queue's status comes a cycle after the datapath's.
    for (state, *_), (_, working, refused) in zip([rest, *cycles, rest], [*cycles, rest, rest], strict=True):
        ports.queue.set({state: 1})
        ports.working.set(working)
        ports.refused.set(refused)
        await bench.cycles(1)
        verdicts.append(ports.verdict.bits())
    causes = [VERDICTS[verdict] for verdict in verdicts[2:]]
    CAUSES.hit_each(causes)
    return causes


@cocotb.test()
@cocotb.parametrize(refusals=[0, 1, MOST_REFUSALS, MOST_REFUSALS + 2])
async def each_refusal_pays_for_one_later_cycle_without_work(dut, refusals):
    cycles = [("busy", 1, 1)] * refusals + [("busy", 1, 0)] * 3 + [("busy", 0, 0)] * 10
    causes, paid = await causes_of(await start(dut), cycles), min(refusals, MOST_REFUSALS)
    assert causes == ["busy"] * (refusals + 3) + ["bank"] * paid + ["memory"] * (10 - paid)


@cocotb.test()
@cocotb.parametrize(state=list(QUEUE_STATES))
async def a_cycle_between_commands_goes_by_the_queue_and_ends_all_refusals(dut, state):
    causes = await causes_of(await start(dut), [("busy", 1, 1), (state, 0, 0), ("busy", 0, 0)])
    assert causes == ["busy", QUEUE_STATES[state], "memory"]
