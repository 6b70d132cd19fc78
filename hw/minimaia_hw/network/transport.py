"""Reliable writes into other chips' L2, over a link layer that may lose, double and reorder packets."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import Fifo
from ..parts.logic import Expression, assign, fires
from ..parts.ports import EnginePort, ReadPort, WritePort, first_fault
from ..spec.commands import SRAM_ADDRESS_BITS
from ..spec.config import Config
from ..sync.semaphores import SemaphorePort
from .ack_queue import AckQueue
from .packetiser import Packetiser
from .ports import ROUTED_WORD, WORD, Lookup
from .receiver import Receiver
from .records import EVENTS, SETTINGS
from .segmenter import Segmenter
from .sender import Sender

_ACKS_WAITING = 8


class Transport(wiring.Component):
    """Run `Send` commands, and serve those of other chips.

    ```text
    queue -> Segmenter -> Sender -> Packetiser -> send
                            ^           ^
                           ACKs     AckQueue
                            |           |
               receive ->  Receiver ----+--> L2, semaphores
    ```

    Both ways from the receiver to the sender drop ACKs when they are full, so it never waits for the
    sender. `send`, `room`, `receive` and `lookup` are as in `LinkPort`.
    """

    settings: data.View
    queue: Expression
    read: Expression
    write: Expression
    semaphores: Expression
    send: stream.Interface
    room: Signal
    receive: stream.Interface
    lookup: Expression
    events: data.View

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "settings": In(SETTINGS),
                "queue": In(EnginePort()),
                "read": Out(ReadPort(SRAM_ADDRESS_BITS, config.word_bytes)),
                "write": Out(WritePort(SRAM_ADDRESS_BITS, config.word_bytes)),
                "semaphores": Out(SemaphorePort()),
                "send": Out(stream.Signature(ROUTED_WORD)),
                "room": In(config.network_ports),
                "receive": In(stream.Signature(WORD)),
                "lookup": Out(Lookup()),
                "events": Out(EVENTS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.segmenter = segmenter = Segmenter(config)
        m.submodules.sender = sender = Sender(config)
        m.submodules.packetiser = packetiser = Packetiser(config)
        m.submodules.receiver = receiver = Receiver(config)
        m.submodules.answers = answers = AckQueue(config)
        m.submodules.acks = acks = Fifo(receiver.acks.payload.shape(), _ACKS_WAITING)
        wiring.connect(m, wiring.flipped(self.queue.command), segmenter.commands)
        wiring.connect(m, segmenter.o, sender.writes)
        wiring.connect(m, sender.o, packetiser.writes)
        wiring.connect(m, packetiser.read, wiring.flipped(self.read))
        wiring.connect(m, packetiser.o, wiring.flipped(self.send))
        wiring.connect(m, wiring.flipped(self.receive), receiver.i)
        wiring.connect(m, receiver.write, wiring.flipped(self.write))
        wiring.connect(m, receiver.semaphores, wiring.flipped(self.semaphores))
        wiring.connect(m, receiver.answers, answers.i)
        wiring.connect(m, answers.o, packetiser.acks)
        wiring.connect(m, acks.o, sender.acks)
        m.d.comb += [
            acks.i.valid.eq(receiver.acks.valid),
            acks.i.payload.eq(receiver.acks.payload),
            *(part.chip.eq(self.settings.chip) for part in (segmenter, packetiser)),
            *(part.settings.eq(self.settings) for part in (sender, receiver)),
            *(part.room.eq(self.room) for part in (sender, answers, packetiser)),
            self.queue.done.eq(sender.done),
            self.queue.progress.eq(sender.progress),
            self.queue.fault.eq(first_fault(sender.fault, segmenter.fault)),
        ]
        m.d.sync += assign(
            self.events,
            resent=sender.resent,
            rejected=receiver.rejected,
            duplicates=sender.duplicate + receiver.duplicate,
            dropped=receiver.dropped + answers.dropped + (acks.i.valid & ~fires(acks.i)),
        )

        # The sweep skips a cycle to let an ACK look up its route.
        sweep, answer = sender.lookup, answers.lookup
        m.d.comb += [
            answers.busy.eq(sweep.chip.valid),
            sender.pause.eq(answers.wanted & sweep.chip.valid),
            self.lookup.chip.valid.eq(sweep.chip.valid | answer.chip.valid),
            self.lookup.chip.payload.eq(Mux(sweep.chip.valid, sweep.chip.payload, answer.chip.payload)),
            sweep.port.eq(self.lookup.port),
            answer.port.eq(self.lookup.port),
        ]
        return m
