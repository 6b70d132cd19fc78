"""Memory and the NoC, as transfers that flow at steady rates until one starts or ends."""

from collections.abc import Callable, Hashable, Sequence
from math import inf
from typing import NamedTuple

from minimaia_hw.spec.commands import COMMAND_BYTES
from minimaia_hw.spec.config import Config
from minimaia_sim.golden.links import MEMORY, Links

from . import latencies
from .memory import MemoryCost, MemoryModel
from .sharing import DATA, Demand, fair_shares
from .transfers import Runs, TransferCost


class Flow(NamedTuple):
    demand: Demand
    words: int
    latency: float
    """From its last word's turn until it is complete."""
    memory: MemoryCost = MemoryCost(0)
    held: float = 0
    """As for its `Writing` to SRAM."""


class _Active:
    __slots__ = ("demand", "left", "on_end", "rate")

    def __init__(self, flow: Flow, on_end: Callable[[], None]) -> None:
        self.demand, self.left, self.on_end, self.rate = flow.demand, float(flow.words), on_end, 0.0


class Fabric:
    """Call `step` at `next_step`."""

    def __init__(self, config: Config) -> None:
        self._config, self._links, self.memory = config, Links(config), MemoryModel(config)
        self._active: list[_Active] = []
        self._shares, self._ending = fair_shares((), self.memory.losses), 0
        self._since = self._fetching = 0.0
        """From when the rates hold, and until when memory is busy with commands."""
        self._refresh, self._end, self.next_step = self.memory.interval, inf, inf
        self._fetch = self.memory.cost(Runs(0, [], COMMAND_BYTES))
        self._fetch_latencies = [self._round_trip(node, MEMORY) for node in range(config.nodes)]

    def flow(self, node: int, targets: Sequence[int], cost: TransferCost, inward: bool) -> Flow:
        """Between `node` and the SRAM of `targets`, or device memory if there are none."""
        config = self._config
        own, latency = float(cost.cycles + latencies.DMA_SETUP), float(latencies.DMA + cost.latency)
        if not cost.far:
            return Flow(Demand(own), 1, latency - latencies.DMA_SETUP, held=cost.held)
        words, bursts = cost.far.units(config.word_bytes), cost.far.bursts(config.word_bytes)
        trip, used = max(self._round_trip(node, other) for other in targets or [MEMORY]), MemoryCost(0)
        shared: dict[Hashable, float] = {("server", other): words for other in targets}
        for other in targets or [MEMORY]:
            shared |= {("request", link): bursts if inward else words for link in self._route(node, other)}
            shared |= {("response", link): words for link in self._route(other, node) if inward}
        if not targets:
            used = self.memory.cost(cost.far)
            outstanding = bursts * (self.memory.latency + latencies.SRAM_READ) / config.bursts_in_flight
            shared |= {DATA: used.cycles, ("bursts", inward): outstanding}
        windows = cost.pieces / config.dma_in_flight
        if inward and windows > 1:
            # A burst leaves once all its pieces are asked for, and a row miss holds up those behind it.
            misses = min(windows, used.activations / 2)
            waiting = max(0, windows * (trip + cost.pieces / bursts) + self.memory.miss * misses - own)
            own, latency = own + waiting, latency - waiting / windows  # The last window waits only once.
        each = tuple((name, cycles / words) for name, cycles in shared.items())
        demand = Demand(own / words, each, inward and not targets, not inward and not targets)
        return Flow(demand, words, latency + trip + self.memory.miss * demand.reads_memory, used, cost.held)

    def signal_latency(self, node: int, other: int) -> float:
        return (latencies.HOP * self._hops(node, other) + latencies.MESSAGE) * (node != other)

    def fetch(self, node: int, now: float, time: float) -> float:
        """Returns when a command that is asked for at `time` comes. It waits behind the reads in flight."""
        cycles, shares = self._fetch.cycles, self._shares
        self._fetching = max(self._fetching, now) + cycles
        self.memory.count(self._fetch)
        if shares.is_memory_full:
            self._since, self._end = self._since + cycles, self._end + cycles
            self.next_step = min(self._end, self._refresh)
        unloaded = max(self._fetching, time) + self._fetch_latencies[node]
        return max(unloaded, time + shares.slowest_read * self._config.dma_in_flight)

    def start(self, flow: Flow, now: float, on_end: Callable[[], None]) -> None:
        if self._active:
            self._advance(now)
        else:
            while self._refresh + self.memory.pause <= now:
                self._refresh += self.memory.interval
            self._since = max(now, self._fetching) if flow.demand.reads_memory else now
        self._active.append(_Active(flow, on_end))
        self.memory.count(flow.memory)
        self._share()

    def step(self) -> None:
        """A transfer ends, or all of them pause for a refresh."""
        self._advance(self.next_step)
        if self._refresh < self._end:
            self._since = max(self._since, self._refresh + self.memory.pause)
            self._refresh += self.memory.interval
            self._share()
        else:
            ended = self._active.pop(self._ending)
            self._share()
            ended.on_end()

    def clear(self) -> None:
        self._active.clear()
        self._share()

    def _advance(self, now: float) -> None:
        if now > self._since:
            for x in self._active:
                x.left -= x.rate * (now - self._since)
            self._since = now

    def _share(self) -> None:
        self._shares, soonest = fair_shares(tuple([x.demand for x in self._active]), self.memory.losses), inf
        for number, x in enumerate(self._active):
            x.rate = self._shares.rates[number]
            if (cycles := x.left / x.rate) < soonest:
                soonest, self._ending = cycles, number
        self._end = self._since + soonest
        self.next_step = min(self._end, self._refresh) if self._active else inf

    def _route(self, source: int, target: int) -> list[Hashable]:
        """The links on the way, with those into and out of the routers."""
        return [(source, None), *self._links.route(source, target)] if self._config.has_mesh else [source]

    def _hops(self, node: int, other: int) -> int:
        return (len(list(self._links.route(node, other))) - 1) * self._config.has_mesh

    def _round_trip(self, node: int, other: int) -> float:
        far = self.memory.latency if other == MEMORY else latencies.SRAM_READ
        return latencies.READ + far + 2 * latencies.HOP * self._hops(node, other)
