"""The clock, the reset and the seed of a cocotb test, and waits that all have a limit."""

import importlib
import json
import os
import random
import warnings
from pathlib import Path

import cocotb
import numpy as np
from amaranth.hdl import UnusedElaboratable
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, Event

from minimaia_hw.spec.config import PRESETS

from . import coverage
from .ports import ports_of

DESIGN = "MINIMAIA_BENCH_DESIGN"
"""The environment variable that tells the simulator's Python what it is simulating."""
_MOST_CYCLES = 1_000_000
_LONGEST_STANDSTILL = 5000


class Bench:
    """Steps agents with the clock. They are generators, which cost far less than a coroutine each.

    An agent drives inputs, yields, and then sees the ports as they were at the rising edge.
    """

    def __init__(self, dut):
        module, preset, self.options = json.loads(os.environ[DESIGN])
        self.dut, self.config = dut, PRESETS[preset]
        warnings.simplefilter("ignore", UnusedElaboratable)
        self._module = importlib.import_module(module)
        self.ports = ports_of(dut, self._module.design(self.config, **self.options).signature)
        self.rng = np.random.default_rng(cocotb.RANDOM_SEED)
        self.random = random.Random(cocotb.RANDOM_SEED)
        self.cycle = 0
        self._agents = []

    def spawn(self, agent):
        next(agent)
        self._agents.append(agent)

    def each_cycle(self, function):
        """Call `function` at every edge, after the agents that were spawned earlier."""

        def agent():
            while True:
                yield
                function()

        self.spawn(agent())

    async def until(self, condition, what, limit=10_000, progress=None):
        """Wait for at least a cycle, and at most `limit`. `what` is text, or a function that gives it.

        A hang shows sooner with `progress`, a function whose result must keep changing.
        """
        met = Event()

        def watch():
            before = None
            for waited in range(1, limit + 1):
                yield
                if condition():
                    met.set()
                    return
                if progress and waited % _LONGEST_STANDSTILL == 1:
                    if (now := progress()) == before:
                        break
                    before = now
            raise AssertionError(f"waited {waited} cycles for {what() if callable(what) else what}")

        self.spawn(watch())
        await met.wait()

    async def cycles(self, count):
        end = self.cycle + count
        await self.until(lambda: self.cycle >= end, "time to pass", count + 1)

    async def reset(self):
        """Raise `rst` for one cycle."""
        self.dut.rst.value = 1
        await self.cycles(1)
        self.dut.rst.value = 0

    def stalls(self, share):
        """Whether to stall in each cycle: about `share` of them, in spells that fill and drain queues."""
        chance = self.random.random
        while True:
            odds = self.random.choice([share, share, share, 0, share**0.03])
            for _ in range(self.random.choice([3, 10, 30, 100])):
                yield chance() < odds

    async def _step_agents(self):
        edge = self.dut.clk.rising_edge
        try:
            while self.cycle < _MOST_CYCLES:
                await edge
                self.cycle += 1
                for agent in self._agents.copy():
                    if next(agent, agent) is agent:
                        self._agents.remove(agent)
        finally:  # The end of the test cancels this task.
            coverage.save(self._module, self, Path(coverage.REPORT))
        raise AssertionError(f"the test has not ended after {_MOST_CYCLES} cycles")


async def start(dut):
    """A `Bench`, with the design just out of reset and its inputs at zero."""
    bench = Bench(dut)
    dut.rst.value = 1
    Clock(dut.clk, 20, "ns", impl="gpi").start(start_high=False)
    await ClockCycles(dut.clk, 16)
    dut.rst.value = 0
    cocotb.start_soon(bench._step_agents())
    return bench
