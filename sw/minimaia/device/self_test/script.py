"""One run of a known-answer test: its data, its commands, and where its results land."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from minimaia_hw.spec.commands import (
    AnyEngine,
    Body,
    Dimension,
    Dma,
    DmaMode,
    Engine,
    Signal,
    Sync,
    Wait,
    WaitMode,
    encode,
)
from minimaia_hw.spec.config import SEMAPHORES, Config
from minimaia_hw.spec.formats import BF16, I32, Format
from minimaia_sim.golden import codec

from ...base.cutting import round_up
from ...base.view import Shape, View
from ...driver.memory import ALIGNMENT

AREA = 16 << 10
"""A script has this much SRAM for operands, and as much for results: all there is on the smallest tile."""


class Command(NamedTuple):
    """Nodes go by their roles: 0 is the tile under test, and 1 its partner."""

    engine: AnyEngine
    body: Body
    role: int = 0
    far: Sequence[int] = ()
    """Whose SRAM a transfer uses in place of device memory, or whose semaphores the signals add to."""
    waits: tuple[Wait, ...] = ()
    signals: tuple[Signal, ...] = ()
    overlap: bool = True

    def encode(self, nodes: Sequence[int]) -> bytes:
        far = sum(1 << nodes[role] for role in self.far)
        body = replace(self.body, node=far) if isinstance(self.body, Dma) else self.body
        signals = tuple(replace(signal, nodes=far) for signal in self.signals)
        return encode(body, self.waits, signals, overlap=self.overlap)


@dataclass(frozen=True)
class Side:
    """Where a script works. Tests run on two sides, so that each bit of each address is both 0 and 1."""

    config: Config
    rng: np.random.Generator
    flipped: bool
    source: int
    target: int
    window: int
    """The bytes of device memory at `source`, and at `target`."""


class NoRoomError(Exception):
    """The script is full."""


class Area:
    """Hands out arrays at any alignment, with gaps between their rows and strides of both signs."""

    def __init__(self, rng: np.random.Generator, address: int) -> None:
        self._rng, self.address, self.used = rng, address, 0

    def take(self, shape: Shape, format: Format, *, packed: bool = False) -> View:
        strides, extent = [format.block_bytes], format.row_bytes(shape[-1])
        for count in shape[-2::-1]:
            gap, sign = (0, 1) if packed else (self._rng.choice([0, 0, 1, 6]), self._rng.choice([1, 1, -1]))
            strides.insert(0, int((extent + gap) * sign))
            extent += abs(strides[0]) * (count - 1)
        start = self.used + (-self.used % ALIGNMENT if packed else int(self._rng.integers(ALIGNMENT)))
        if start + extent > AREA:
            raise NoRoomError
        self.used = start + extent
        view = View(0, shape, tuple(strides), format)
        return view.at(self.address + start - view.span()[0])


class Script:
    def __init__(self, subject: str, side: Side, roles: int = 1) -> None:
        self.subject, self.side, self.config, self.rng = subject, side, side.config, side.rng
        self.commands: list[Command] = []
        self.data = bytearray()
        """What the host puts at the side's `source`."""
        self.semaphores: dict[int, int] = {}
        """What the host sets them to."""
        self.answer_bytes = 0
        """How much of the side's `target` holds results."""

        size = min(side.config.sram_bytes, side.config.l2_bytes) if roles > 1 else side.config.sram_bytes
        low = min(size // 3, size // 2 - AREA) // ALIGNMENT * ALIGNMENT
        places = (size - AREA - low, low) if side.flipped else (low, size - AREA - low)
        self._roles, self._stages, self._last = range(roles), 0, list[Command]()
        self.operands, self.results = (Area(self.rng, address) for address in places)
        self.stored = Area(self.rng, side.target)
        """For results that go straight to device memory."""

    def operand(self, values: NDArray[np.uint32], format: Format, *, packed: bool = False) -> View:
        """Where in SRAM these FP32 or int32 bits will be, as `format`."""
        raw = codec.encode(values.view(np.int32 if format is I32 else np.float32), format)
        return self.encoded(raw, values.shape, format, packed=packed)

    def encoded(self, raw: NDArray[np.uint8], shape: Shape, format: Format, *, packed: bool = False) -> View:
        """Where in SRAM these bytes will be."""
        view = self.operands.take(shape, format, packed=packed)
        self.data += self.rng.bytes(self.operands.used - len(self.data))
        blocks = view.blocks(self.data, self.operands.address)  # type: ignore[arg-type]
        blocks[:] = raw.reshape(blocks.shape)
        return view

    def in_memory(self, operand: View) -> View:
        return operand.at(operand.address - self.operands.address + self.side.source)

    def stage(self, commands: Sequence[Command]) -> None:
        """Add commands that start once those of the stage before are complete."""
        before, after = (dict.fromkeys((c.role, c.engine) for c in each) for each in (self._last, commands))
        # No two stages of a script share a semaphore.
        numbers = self.rng.permutation(SEMAPHORES // 4)[: len(after)] * 4 + self._stages % 4
        for (role, engine), number in zip(after, numbers.tolist(), strict=True) if before else ():
            amount = int(self.rng.integers(1, 0xFFFF // len(before)))
            for sender, queue in before:
                far = [role] * (role != sender)
                self.commands.append(Command(queue, Sync(), sender, far, signals=(Signal(number, amount),)))
            wait = Wait(WaitMode.CONSUME, number, amount * len(before))
            self.commands.append(Command(engine, Sync(), role, waits=(wait,)))
        self.commands += commands
        self._last, self._stages = list(commands), self._stages + 1

    def surround(self, work: Sequence[Command]) -> "Script":
        """Load the operands, do `work`, and store the results."""
        loads, stores, size = [], [], round_up(self.results.used, ALIGNMENT)
        self.data += bytes(len(self.data) % 2)
        self.answer_bytes = round_up(self.stored.used, ALIGNMENT)
        for role in self._roles:
            load = copy(self.side.source, self.operands.address, len(self.data))
            clear = replace(copy(0, self.results.address, size), mode=DmaMode.FILL, value=0x5A5A_A5A5)
            loads += [Command(Engine.DMA_IN, body, role) for body in (load, clear)]
            store = copy(self.side.target + self.answer_bytes, self.results.address, size)
            stores.append(Command(Engine.DMA_OUT, store, role))
            self.answer_bytes += size
        for commands in (loads, work, stores):
            self.stage(commands)
        return self


Job = Callable[[Script], list[Command]]
"""Takes room in a script for its operands and results, and gives the commands that compute them."""


def packed(subject: str, side: Side, jobs: Iterable[Job], roles: int = 1) -> Iterator[Script]:
    """As many scripts as the jobs need."""
    script, work = Script(subject, side, roles), list[Command]()
    for job in jobs:
        try:
            work += job(script)
        except NoRoomError:
            yield script.surround(work)
            script = Script(subject, side, roles)
            work = job(script)
    yield script.surround(work)


def copy(memory: int, sram: int, size: int) -> Dma:
    return Dma(DmaMode.COPY, BF16.code, BF16.code, memory, sram, size // 2, (Dimension(1),) * 3)
