"""The hub: what the host sees of the device, and what the tiles see of memory."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..control.bus import Page, SideBand, read_mux
from ..noc.flits import Link
from ..noc.interface import PAGE_COUNT_BITS
from ..parts.logic import Expression, any_of, assign, wire
from ..parts.reset import ResetDomain
from ..spec import registers
from ..spec.commands import Engine
from ..spec.config import Config
from .axi import Axi, AxiLite
from .host_port import HostPort
from .memory_port import MemoryPort
from .soft_reset import SoftReset

_ALL_PAGES = 1 << PAGE_COUNT_BITS - 1
_TICKS_WITHOUT_PROGRESS = 3
"""One more than the memory port waits, so that a silent bus is reported as such."""


def trace_signature(config: Config) -> wiring.Signature:
    """The `CYCLES` counter, and at bit 4 * node + engine, a pulse as each command starts and completes."""
    queues = config.nodes * len(Engine)
    return wiring.Signature(
        {"cycle": Out(registers.COUNTER_BITS), "started": Out(queues), "completed": Out(queues)}
    )


def _counter(m: Module, increment: Expression) -> Signal:
    total = Signal(registers.COUNTER_BITS)
    m.d.sync += total.eq(total + increment)
    return total


class Hub(wiring.Component):
    """Host registers, interrupt, watchdog, soft reset and the memory port."""

    s_axil: Expression
    m_axi: Expression
    attributes: Signal
    irq: Signal
    trace: Expression
    link: Expression
    tiles: list[Expression]
    nic_page: Expression

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "s_axil": In(AxiLite()),
                "m_axi": Out(Axi(config.word_bytes)),
                "attributes": Out(registers.ATTRIBUTE_BITS, init=registers.DEFAULT_ATTRIBUTES),
                "irq": Out(1),
                "trace": Out(trace_signature(config)),
                "link": In(Link(config)),
                "tiles": Out(SideBand()).array(config.nodes),
                **({"nic_page": Out(Page())} if config.network_ports else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, axi, names = self._config, self.m_axi, registers.Hub
        m.submodules.reset = reset = SoftReset()
        memory = MemoryPort(config)
        m.submodules.memory = ResetDomain(m, "port", reset.clear).over(memory, platform)
        m.submodules.host = host = HostPort()
        wiring.connect(m, wiring.flipped(self.s_axil), host.axi)
        wiring.connect(m, wiring.flipped(self.link), memory.link)
        wiring.connect(m, memory.axi, wiring.flipped(axi))

        irq_enable = Signal(len(registers.Status))
        period = Signal(24, init=registers.DEFAULT_WATCHDOG)
        pages, base = Signal(PAGE_COUNT_BITS, init=_ALL_PAGES), Signal(range(_ALL_PAGES))
        # Device memory ends where the bus does, so that no address wraps round to below its base.
        limit, room = Signal.like(pages), wire(m, (_ALL_PAGES - base)[:PAGE_COUNT_BITS])
        m.d.sync += limit.eq(Mux(pages > room, room, pages))
        resetting = reset.resetting
        settings = {names.IRQ_ENABLE: irq_enable, names.WATCHDOG: period, names.MEMORY_PAGES: pages}
        settings |= {names.MEMORY_BASE: base, names.MEMORY_ATTRIBUTES: self.attributes}
        fenced = Signal(config.tiles * config.is_cluster)
        if config.is_cluster:
            settings[names.FENCED] = fenced

        def heard(name: str, at_rest: int) -> list[Expression]:
            said = [getattr(tile, name) for tile in self.tiles]
            return [
                *(Mux(bit, at_rest, said[index]) for index, bit in enumerate(fenced)),
                *said[len(fenced) :],
            ]

        idle, quiet = (wire(m, Cat(heard(name, 1)).all()) for name in ("idle", "quiet"))
        faulted = wire(m, any_of(heard("faulted", 0)))
        status = wire(m, Cat(idle & ~resetting, quiet & ~idle & ~resetting, faulted & ~resetting, resetting))
        m.d.sync += self.irq.eq((status & irq_enable).any())

        # The watchdog ticks once a period. Counting ticks costs far less than a timer for each use.
        elapsed, tick, ticks = Signal.like(period), Signal(), Signal(range(_TICKS_WITHOUT_PROGRESS + 1))
        m.d.sync += [elapsed.eq(Mux(tick, 0, elapsed + 1)), tick.eq(~tick & (elapsed >= period))]
        moved = any_of(heard("progress", 0))
        wiping = wire(m, any_of(heard("wiping", 0)))
        with m.If(resetting | wiping | moved | quiet | faulted):
            m.d.sync += ticks.eq(0)
        with m.Elif(tick & (ticks != _TICKS_WITHOUT_PROGRESS)):
            m.d.sync += ticks.eq(ticks + 1)

        m.d.comb += [
            memory.base.eq(base),
            memory.tick.eq(tick),
            memory.draining.eq(resetting),
            reset.settled.eq(memory.idle & ~wiping),
        ]

        offset_bits = exact_log2(registers.TILE_STRIDE)
        offset, target = host.address[:offset_bits], host.address[offset_bits:]
        with m.If(host.start & host.write & (target == 0)), m.Switch(offset[2:]):
            with m.Case(names.RESET.offset // 4), m.If(host.write_data[0]):
                m.d.comb += reset.start.eq(1)
                m.d.sync += [elapsed.eq(0), tick.eq(0), ticks.eq(0)]
            for name, setting in settings.items():
                with m.Case(name.offset // 4):
                    m.d.sync += setting.eq(host.write_data)

        m.d.comb += [
            self.trace.cycle.eq(_counter(m, ~idle)),
            self.trace.started.eq(Cat(tile.started for tile in self.tiles)),
            self.trace.completed.eq(Cat(tile.completed for tile in self.tiles)),
        ]
        beat_shift = exact_log2(config.word_bytes)
        readable = {
            names.ID.offset: Const(registers.MAGIC, 32),
            names.VERSION.offset: Const(registers.VERSION, 32),
            names.FEATURES.offset: Const(sum(registers.Feature)),
            names.GEOMETRY.offset: Const(registers.geometry(config), 32),
            names.SRAM_KIB.offset: Const(config.sram_kib, 32),
            names.DMA_IN_FLIGHT.offset: Const(config.dma_in_flight, 32),
            names.STATUS.offset: status,
            **{name.offset: setting for name, setting in settings.items()},
            names.CYCLES.offset: self.trace.cycle,
            names.BYTES_READ.offset: _counter(m, (axi.rvalid & axi.rready).shift_left(beat_shift)),
            names.BYTES_WRITTEN.offset: _counter(m, (axi.wvalid & axi.wready).shift_left(beat_shift)),
        }
        if config.has_mesh:
            readable[names.L2_KIB.offset] = Const(config.l2_kib, 32)
        if config.network_ports:
            readable[names.NETWORK_PORTS.offset] = Const(config.network_ports, 32)
            readable[names.NETWORK_CHIPS.offset] = Const(config.network_chips, 32)
        m.d.comb += host.read_data.eq(Mux(target == 0, read_mux(m, offset, readable), 0))

        # A tile in reset would forget what was written.
        m.d.comb += host.refused.eq(resetting & host.write & (target != 0))
        others = [*self.tiles, self.nic_page] if config.network_ports else self.tiles
        for index, page in enumerate(others):
            m.d.comb += [
                page.start.eq(host.start & (target == index + 1) & ~host.refused),
                *assign(page.access, address=offset, write=host.write, data=host.write_data),
            ]
            if index < config.nodes:
                m.d.comb += [
                    page.reset.eq(resetting),
                    page.pages.eq(limit),
                    page.running.eq(~idle),
                    page.halt.eq(faulted | wiping),
                    page.expired.eq(ticks == _TICKS_WITHOUT_PROGRESS),
                ]
            with m.If(page.finish):
                m.d.comb += host.read_data.eq(page.data)
        # The hub answers for itself, for tiles that do not exist, and for the writes that it refuses.
        answers = Signal()
        m.d.sync += answers.eq(host.start & ~any_of(page.start for page in others))
        m.d.comb += host.finish.eq(answers | any_of(page.finish for page in others))

        for tile, bit in zip(self.tiles, fenced, strict=False):
            with m.If(bit):
                m.d.comb += tile.halt.eq(1)
        return m
