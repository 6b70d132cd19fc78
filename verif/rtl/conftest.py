from pathlib import Path

import pytest

from minimaia_hw.spec.config import Config
from minimaia_sim.rtl import RtlBackend, build
from verif.rtl import standin
from verif.rtl.standin import Reg

SIZES = {8: {"vector_lanes": 2, "tensor_cols": 2}, 32: {}, 64: {"vector_lanes": 16}}


class Bench(RtlBackend):
    """The backend, with the stand-in's registers by name."""

    def __getitem__(self, name):
        return self.read_register(4 * Reg[name.upper()])

    def set(self, **values):
        for name, value in values.items():
            self.write_register(4 * Reg[name.upper()], value)

    def read(self, address, *, bursts=1, beats=1):
        self.set(len=beats - 1, read_address=address, reads=bursts)

    def write(self, address, *, bursts=1, beats=1, data=1, strobes=0xF):
        self.set(len=beats - 1, data=data, strobes=strobes, write_address=address)
        self.set(writes=bursts, write_data_bursts=bursts)


@pytest.fixture
def open_bench(monkeypatch):
    """Opens the real backend, build and harness around the stand-in design."""
    source = Path(standin.__file__)
    monkeypatch.setattr(
        build,
        "chip",
        lambda config: build.Design(config.word_bytes, (source,), (str(source), str(config.word_bytes))),
    )
    opened = []

    def open_bench(*, word_bytes=32, waves=None, seed=None, **memory):
        config = Config(**SIZES[word_bytes], **{f"memory_{key}": value for key, value in memory.items()})
        opened.append(Bench(config, waves=waves, seed=seed))
        return opened[-1]

    yield open_bench
    for bench in opened:
        bench.close()
