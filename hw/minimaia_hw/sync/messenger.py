"""Semaphore signals between nodes."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..noc.flits import message_flit, target_bits
from ..parts.arbiter import Merge
from ..parts.buffers import Fifo
from ..parts.logic import Expression, assign, copy, fires, register, wire
from ..spec.commands import Engine
from ..spec.config import Config
from .semaphores import Action, SemaphorePort


class Messenger(wiring.Component):
    """Pass each queue's signal to `local`, or send it to its `targets`. Apply others' signals at `remote`.

    A signal is done once every target has replied, so none is in flight when the queues are at rest. Each
    queue has one out at a time, and there is room for one from every queue: `i` is never stalled. A signal
    that would overflow is refused to its sender, and is the last that this node applies.
    """

    signals: list[Expression]
    node: Signal
    targets: list[Signal]
    local: list[Expression]
    remote: Expression
    i: stream.Interface
    o: stream.Interface

    def __init__(self, config: Config, queues: int) -> None:
        self._config, self._nodes = config, target_bits(config)
        messages = stream.Signature(message_flit(config))
        super().__init__(
            {
                "signals": In(SemaphorePort()).array(queues),
                "node": In(range(self._nodes)),
                "targets": In(self._nodes).array(queues),
                "local": Out(SemaphorePort()).array(queues),
                "remote": Out(SemaphorePort()),
                "i": In(messages),
                "o": Out(messages),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.merge = merge = Merge(message_flit(self._config), len(self.signals) + 1)
        wiring.connect(m, merge.o, wiring.flipped(self.o))
        m.d.comb += self.i.ready.eq(1)
        for out in merge.i:
            m.d.comb += assign(out.p, node=self.node, tail=1)
        for engine in range(len(self.signals)):
            self._send(m, engine, merge.i[engine])
        self._apply(m, merge.i[-1])
        return m

    def _send(self, m: Module, engine: int, out: stream.Interface) -> None:
        signal, targets, local, reply = (
            self.signals[engine],
            self.targets[engine],
            self.local[engine],
            self.i.p,
        )
        step, sent, awaited, refused = signal.steps[0], Signal(), register(len(targets)), Signal()
        landed = wire(m, sent & ~awaited.any() & ~refused)
        m.d.comb += [
            local.valid.eq(signal.valid & ~targets.any()),
            local.steps.eq(signal.steps),
            signal.done.eq(local.done | landed),
            signal.refused.eq(local.refused | refused),
            out.valid.eq(signal.valid & targets.any() & ~sent),
            *copy(out.p, step, "semaphore amount"),
            *assign(out.p, wrap=step.action == Action.ADD_WRAPPING, engine=engine, nodes=targets),
        ]
        with m.If(fires(out)):
            m.d.sync += [sent.eq(1), awaited.eq(targets)]
        with m.If(landed):
            m.d.sync += sent.eq(0)
        with m.If(self.i.valid & reply.reply & (reply.engine == engine)):
            m.d.sync += [awaited.eq(awaited & ~(1 << reply.node)), refused.eq(refused | reply.refused)]

    def _apply(self, m: Module, out: stream.Interface) -> None:
        m.submodules.inbox = inbox = Fifo(self.i.payload.shape(), 1 << ceil_log2(len(Engine) * self._nodes))
        message, step, refused = inbox.o.p, self.remote.steps[0], Signal()
        m.d.comb += [
            inbox.i.valid.eq(self.i.valid & ~self.i.p.reply),
            inbox.i.payload.eq(self.i.payload),
            self.remote.valid.eq(inbox.o.valid & ~out.valid & ~refused),
            *copy(step, message, "semaphore amount"),
            step.action.eq(Mux(message.wrap, Action.ADD_WRAPPING, Action.ADD)),
            *assign(out.p, reply=1, refused=refused, engine=message.engine, nodes=1 << message.node),
            inbox.o.ready.eq(fires(out)),
        ]
        with m.If(self.remote.valid & (self.remote.done | self.remote.refused)):
            m.d.sync += [out.valid.eq(1), refused.eq(self.remote.refused)]
        with m.If(fires(out)):
            m.d.sync += out.valid.eq(0)
