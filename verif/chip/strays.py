"""Transfers and rings that leave device memory, each of which must stop at its edge."""

from minimaia_hw.spec import commands
from minimaia_hw.spec.commands import COMMAND_BYTES, DmaMode, Engine, Sync
from minimaia_hw.spec.registers import Fault, Queue, Status
from verif.rig import IN, OUT, Rig, dma

WINDOW_MIB = 2
END = WINDOW_MIB << 20
FILL = {"mode": DmaMode.FILL, "value": 1}

TRANSFERS = [
    ((END - 64, 0, 32), END),
    ((2**31, 0, 4), 2**31),  # Bus address 0, if the base is 2 GiB.
    ((2**32 - 64, 0, 32), 2**32 - 64),  # Just below the base.
    ((64, 0, 4, (3, -64, 16)), 2**32 - 64),
    ((0, 0, 4, (2, END, 16)), END),
]
"""The arguments of `dma`, and the first address that is outside."""


def try_strays(backend):
    """The chip must have been told of a memory of `WINDOW_MIB`."""
    rig = Rig(backend)

    def expect(engine, command, address):
        assert rig.run() == Status.FAULT
        assert rig.fault(engine) == (Fault.MEMORY_RANGE, command, address)
        assert all(rig.fault(other)[0] == Fault.NONE for other in Engine if other != engine)
        rig.reset()

    for arguments, address in TRANSFERS:
        for engine, fields in ((IN, {}), (OUT, FILL)):
            rig.push(engine, dma(*arguments, **fields))
            expect(engine, 0, address)

    backend.write_memory(END - 2 * COMMAND_BYTES, 2 * commands.encode(Sync()))
    rings = (END, 0, END), (2**32 - 64, 0, 2**32 - 64), (2**31, 0, 2**31), (END - 2 * COMMAND_BYTES, 2, END)
    for engine, (start, command, address) in zip(Engine, rings, strict=True):
        rig.set(engine, Queue.RING_BASE, start)
        rig.set(engine, Queue.DOORBELL, 4)
        expect(engine, command, address)

    # A stride that wraps round to an address inside is no stray.
    rig.do(OUT, dma(END - 16, 0, 4, (2, 16 - END, 0), **FILL))
    assert backend.read_memory(0, 16) == backend.read_memory(END - 16, 16) == b"\1\0\0\0" * 4
