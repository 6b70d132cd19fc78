"""`Messenger`, as it sends its node's signals. The tests of the whole mesh have it receive."""

import cocotb

from minimaia_hw.sync.messenger import Messenger
from minimaia_hw.sync.semaphores import Action
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import Point
from verif.benches.kit.streams import Sink, Source
from verif.system.support import MESHES

MESH, QUEUES, NODE = MESHES["3x1"], 4, 2
STEP = {"action": Action.ADD, "semaphore": 9, "amount": 3}

DONE = Point("Each queue's signal is done, at home and on other nodes", range(QUEUES), ["home", "away"])


def design(config):
    return Messenger(MESH, QUEUES)


def test_messenger(simulate):
    simulate()


async def signal(dut, queue, targets):
    """Returns the bench, the messages so far, and the cycles in which the signal was done."""
    bench, done = await start(dut), []
    port, sink = bench.ports.signals[queue], Sink(bench, bench.ports.o)
    bench.ports.node.set(NODE)
    bench.ports.targets[queue].set(targets)
    port.steps.set([STEP, {}])
    port.valid.set(1)

    def watch():
        if port.done.bits():
            done.append(bench.cycle)
            port.valid.set(0)

    bench.each_cycle(watch)
    await bench.cycles(20)
    return bench, sink.beats, done


@cocotb.test()
@cocotb.parametrize(queue=range(QUEUES))
async def a_signal_with_no_targets_stays_at_home(dut, queue):
    bench, messages, done = await signal(dut, queue, 0)
    local = bench.ports.local[queue]
    assert (messages, done, local.valid.bits(), local.steps.get()[0]) == ([], [], 1, STEP)
    local.done.set(1)
    await bench.until(lambda: done, "the signal to be done", 2)
    DONE.hit(queue, "home")


@cocotb.test()
@cocotb.parametrize(queue=range(QUEUES))
async def a_signal_is_sent_once_and_is_done_when_every_target_has_replied(dut, queue):
    bench, messages, done = await signal(dut, queue, 0b1001)
    replies = Source(bench, bench.ports.i)
    for node, engine in ((0, queue), (3, queue ^ 1), (1, queue), (3, queue)):
        assert not done and not bench.ports.local[queue].valid.bits()
        replies.send([{"reply": 1, "node": node, "engine": engine}])
        await bench.cycles(10)
    sent = {"semaphore": 9, "amount": 3, "engine": queue, "node": NODE, "nodes": 0b1001, "tail": 1}
    assert (messages, len(done)) == ([sent | {"wrap": 0, "reply": 0, "refused": 0}], 1)
    DONE.hit(queue, "away")
