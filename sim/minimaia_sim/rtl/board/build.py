"""Compile the board and its cable, with the options and the cache of the chip's own simulator."""

import shutil
import sys
from pathlib import Path

from minimaia_hw.spec.config import Config

from .. import build
from ..cache import Cache, Entry, cache_directory
from ..process import Job
from ..toolchain import verilator

_HERE = Path(__file__).parent
_HARNESS = (_HERE / "harness.cpp", _HERE / "top.sv")


def simulator(config: Config) -> Entry:
    """The cache entry that holds the board's `build.LIBRARY`, built now if there is none."""
    tools, cache = verilator(), Cache(cache_directory() / "builds", limit=build.CACHE_BYTES)
    chip = build.chip(config)
    generator = ("-m", f"{__package__}.generate", chip.generator[-1])

    def key(*sources: Path) -> str:
        own = (*_HARNESS, _HERE / "generate.py", Path(__file__))
        return build._key(build.Design(config.word_bytes, (*sources, *own), generator), False, tools)

    def make(directory: Path) -> None:
        with Job(
            "Building the simulated board, once for this configuration", directory, tools.environment
        ) as job:
            job.run("Generating Verilog", [sys.executable, *generator, "minimaia.v"], share=0.15)

            def compile_into(shared: Path) -> None:
                objects = shutil.copytree(build._HARNESS, directory / "obj")
                for source in _HARNESS:
                    shutil.copy(source, objects)
                build._compile(job, objects, config.word_bytes, False, tools)
                shutil.move(directory / build.LIBRARY, shared)
                shutil.rmtree(objects)

            with cache.get(f"compiled-board-{key(directory / 'minimaia.v')}", compile_into) as shared:
                shutil.copy(shared.path / build.LIBRARY, directory)

    return cache.get(f"board-{key(*chip.sources)}", make)
