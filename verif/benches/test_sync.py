"""`Semaphores`, against a list of counts."""

import cocotb

from minimaia_hw.spec.commands import Wait
from minimaia_hw.spec.config import SEMAPHORES
from minimaia_hw.sync.semaphores import Action, Semaphores
from minimaia_sim.golden.queues import surplus
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point

PORTS = 5
PATIENCE = 10 * PORTS
"""Cycles within which a port whose steps stay possible must be served."""
AMOUNTS = [0, 1, 1, 2, 3, 0x7FFF, 0x8000, 0x8001, 0xFFFE, 0xFFFF]

DONE = Point("Each action is done as a first step, and as a second", Action, [0, 1])
REFUSED = Point(
    "A consume, a threshold and an addition each hold up a pair alone, from either place",
    [Action.CONSUME, Action.REACH, Action.ADD],
    [0, 1],
)
EDGES = Point(
    "A count is emptied, filled and wrapped, and a threshold is reached across the wrap",
    ["emptied", "filled", "wrapped", "reached"],
)
CHANGED = Point("Every semaphore changes", range(SEMAPHORES))
ASKING = Point("Any number of ports are asking as one is served", range(1, PORTS + 1))


def design(config):
    return Semaphores(PORTS)


def test_semaphores(simulate):
    simulate()


def step(action, semaphore, amount=0):
    return {"action": action, "semaphore": semaphore, "amount": amount}


def outcome(counts, action, semaphore, amount):
    """The count that a step leaves, or None if it cannot happen."""
    count = counts[semaphore]
    if action in (Action.CONSUME, Action.REACH) and surplus(Wait(action, semaphore, amount), count) < 0:
        return None
    if action == Action.ADD:
        return count + amount if count + amount <= 0xFFFF else None
    changed = {Action.CONSUME: count - amount, Action.SET: amount, Action.ADD_WRAPPING: count + amount}
    return changed.get(action, count) % 0x10000


def cover(place, before, after, action, semaphore, amount):
    DONE.hit(action, place)
    CHANGED.hit(semaphore, when=after != before)
    EDGES.hit_if(
        emptied=action == Action.CONSUME and before > after == 0,
        filled=action == Action.ADD and before < after == 0xFFFF,
        wrapped=action == Action.ADD_WRAPPING and after < before,
        reached=action == Action.REACH and before < amount,
    )


class Users:
    """Each port works through its list of pairs of steps. The counts change as `done` pulses."""

    def __init__(self, bench):
        self.counts, self.todo = [0] * SEMAPHORES, [[] for _ in range(PORTS)]
        self.served = []
        for index in range(PORTS):
            bench.spawn(self._use(bench, index))

    def _use(self, bench, index):
        port, todo = bench.ports.ports[index], self.todo[index]
        while True:
            if not todo:
                port.valid.set(0)
                port.steps.scramble(bench.random)
                yield
                assert not port.done.bits()
                continue
            steps, waited = todo[0], 0
            port.valid.set(1)
            port.steps.set(steps)
            while True:
                yield
                results = [outcome(self.counts, **each) for each in steps]
                if port.done.bits():
                    break
                waited = 0 if None in results or bench.cycle < 2 * SEMAPHORES else waited + 1
                assert waited < PATIENCE, f"port {index} starves with {steps}"
                if results.count(None) == 1 and port.refused.bits():
                    REFUSED.hit(steps[results.index(None)]["action"], results.index(None))
            assert None not in results, f"{steps} passed with {self.counts}"
            assert bench.ports.value.get() == results[0], steps
            ASKING.hit(sum(each.valid.bits() for each in bench.ports.ports))
            for place, (each, result) in enumerate(zip(steps, results, strict=True)):
                cover(place, self.counts[each["semaphore"]], result, **each)
                self.counts[each["semaphore"]] = result
            self.served.append(index)
            todo.pop(0)


async def read_all(bench, users):
    users.todo[0] += [[step(Action.NONE, n), step(Action.NONE, n ^ 1)] for n in range(SEMAPHORES)]
    await bench.until(lambda: not users.todo[0], "the counts to be read")


@cocotb.test()
async def both_steps_happen_or_neither(dut):
    """Random pairs contend for a few semaphores, while port 0 sets them so that none waits for ever."""
    bench = await start(dut)
    users, random = Users(bench), bench.random
    chosen = random.sample(range(SEMAPHORES), 3)
    for todo in users.todo[1:]:
        for _ in range(120):
            todo.append(
                [step(random.choice([*Action]), n, random.choice(AMOUNTS)) for n in random.sample(chosen, 2)]
            )

    def unblock():
        if not users.todo[0] and any(users.todo):
            users.todo[0].append(
                [step(Action.SET, n, random.choice(AMOUNTS)) for n in random.sample(chosen, 2)]
            )

    bench.each_cycle(unblock)
    await bench.until(
        lambda: not any(users.todo),
        lambda: [todo[:1] for todo in users.todo],
        200_000,
        lambda: sum(map(len, users.todo[1:])),
    )
    await read_all(bench, users)


@cocotb.test()
@cocotb.parametrize(place=[0, 1])
async def a_step_that_is_one_short_waits_for_exactly_that(dut, place):
    bench = await start(dut)
    users = Users(bench)
    for action, amount, short, enough in (
        (Action.CONSUME, 0x8001, 0x8000, 0x8001),
        (Action.REACH, 0, 0xFFFF, 0),
        (Action.REACH, 0x8001, 1, 0),
        (Action.ADD, 2, 0xFFFE, 0xFFFD),
    ):
        steps = [step(Action.ADD_WRAPPING, 6, 0x7001)]
        steps.insert(place, step(action, 5, amount))
        for count, pairs in ((short, [steps]), (enough, [])):
            users.todo[0].append([step(Action.SET, 5, count), step(Action.NONE, 0)])
            await bench.until(lambda: not users.todo[0], "the count to be set")
            users.todo[1] += pairs
            await bench.cycles(PATIENCE)
            assert users.todo[1] == pairs


@cocotb.test()
async def a_reset_clears_every_semaphore_and_each_is_its_own(dut):
    bench = await start(dut)
    users = Users(bench)
    await read_all(bench, users)
    users.todo[0] += [[step(Action.SET, n, 1000 + n), step(Action.NONE, n ^ 1)] for n in range(SEMAPHORES)]
    await read_all(bench, users)


@cocotb.test()
async def a_blocked_wait_stays_refused_until_both_of_its_semaphores_allow_it(dut):
    bench = await start(dut)
    users, waiter = Users(bench), bench.ports.ports[1]
    users.todo[1].append([step(Action.CONSUME, 7, 2), step(Action.REACH, 9, 1)])
    for semaphore in (7, 9, 7):
        await bench.cycles(200)
        for _ in range(30):
            assert waiter.refused.get()
            await bench.cycles(1)
        users.todo[2].append([step(Action.ADD, semaphore, 1), step(Action.NONE, 0)])
    await bench.until(lambda: not users.todo[1], "the wait to pass", 2 * PATIENCE)
    await read_all(bench, users)
    assert (users.served[:4], waiter.refused.get()) == ([2, 2, 2, 1], 0)


@cocotb.test()
@cocotb.parametrize((("second", "cycles"), [(Action.NONE, 3), (Action.ADD, 5)]))
async def one_step_takes_three_cycles_and_two_take_five(dut, second, cycles):
    bench = await start(dut)
    users = Users(bench)
    await bench.cycles(2 * SEMAPHORES)
    for todo in users.todo:
        todo += [[step(Action.ADD, 1, 1), step(second, 2, 1)]] * 10
    await bench.until(lambda: not any(users.todo), "the steps", 10 * PORTS * cycles + 4)
