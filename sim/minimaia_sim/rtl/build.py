"""Compile a design and the harness into a shared library, once for each set of inputs.

A library is linked from units. Each has its own Verilog and object in the cache, so that all meshes of one
tile share that tile's.
"""

import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import minimaia_hw
from minimaia_hw.spec.config import MESH_SIDE, Config, hardware_only
from minimaia_hw.spec.errors import ToolchainError

from . import joining
from .cache import Cache, Entry
from .process import Job
from .sharing import sharing_settings
from .toolchain import Verilator, build_cache, verilator

LIBRARY = "simulator.so"
VERILOG = "minimaia.v"
_TOP = "top"
_HERE = Path(__file__).parent
_HARNESS = _HERE / "harness"
_OWN_SOURCES = ("build.py", "joining.py", "sharing.py")
_STEPS_A_UNIT = 3
"""Roughly how many lines a unit adds to the file `progress`."""

Generator = tuple[str, ...]
"""Arguments to Python that write Verilog to a file named after them."""


class Design(NamedTuple):
    """Where the Verilog of the module `minimaia` comes from."""

    word_bytes: int
    sources: tuple[Path, ...]
    generator: Generator
    units: Mapping[str, Generator] | None = None
    """The same Verilog in pieces that can be compiled apart: each kind of node, and then `top`."""


class Harness(NamedTuple):
    """What is built around a design."""

    title: str = "simulator"
    files: tuple[Path, ...] = ()
    """These join the files in `harness/`, or replace those of the same name."""
    defines: tuple[str, ...] = ()
    joins: bool = False
    """Whether a design's units are compiled apart. They never are for waves."""


ORDINARY = Harness(joins=True)


def chip(config: Config) -> Design:
    def generator(unit: str, config: Config) -> Generator:
        return "-m", "minimaia_sim.rtl.generate", unit, json.dumps(asdict(hardware_only(config)))

    sources = tuple(sorted(Path(minimaia_hw.__file__).parent.rglob("*.py")))
    any_mesh = replace(config, mesh_rows=MESH_SIDE, mesh_cols=MESH_SIDE)
    units = {node: generator(node, any_mesh) for node in ("tile", "hub_node")} | {
        _TOP: generator(_TOP, config)
    }
    return Design(config.word_bytes, sources, generator("chip", config), units if config.is_cluster else None)


def simulator(
    design: Design, *, waves: bool, harness: Harness = ORDINARY, cache: Cache | None = None
) -> Entry:
    """The cache entry that holds `LIBRARY` and `VERILOG` for `design`, built now if there is none."""
    build, cache = _Build(design, waves, verilator(), harness), cache or build_cache()
    return cache.get(build.key, partial(build.make, cache))


class _Build:
    def __init__(self, design: Design, waves: bool, tools: Verilator, harness: Harness = ORDINARY) -> None:
        self._design, self._waves, self._tools, self._harness = design, waves, tools, harness
        self._units = (harness.joins and not waves and design.units) or {_TOP: design.generator}
        self._sources = self._sources_key()
        # A build with waves refers to libraries in Verilator's directory.
        self._compiler = _digest(
            [tools.version, tools.compiler, platform.machine(), waves and str(tools.executable)],
            [design.word_bytes, harness.defines],
            files=(*sorted(_HARNESS.iterdir()), *harness.files, *(_HERE / name for name in _OWN_SOURCES)),
        )
        self.key = _digest(self._sources, self._compiler, self._units)

    def _sources_key(self) -> str:
        return _digest(metadata.version("amaranth"), files=(*self._design.sources, _HERE / "generate.py"))

    def make(self, cache: Cache, directory: Path) -> None:
        title = (
            f"Building the {self._harness.title}{' with waves' * self._waves}, once for this configuration"
        )
        environment = {**self._tools.environment, "VERILATOR": str(self._tools.executable)}
        work = self._lay_out(directory / "obj")
        with Job(title, directory, environment) as job:
            texts = self._generate(job, cache, work)
            (directory / VERILOG).write_text("\n".join(texts.values()))
            self._wrap(work, texts)
            self._compile(job, cache, work)
        shutil.rmtree(work)

    def _lay_out(self, work: Path) -> Path:
        shutil.copytree(_HARNESS, work)
        for file in self._harness.files:
            shutil.copy(file, work)
        root = subprocess.check_output([self._tools.executable, "--getenv", "VERILATOR_ROOT"], text=True)
        (work / "include").symlink_to(Path(root.rstrip("\n"), "include"))
        for unit in self._units:
            (work / unit).mkdir()
        return work

    def _generate(self, job: Job, cache: Cache, work: Path) -> dict[str, str]:
        """Returns each unit's Verilog. Verilator's runtime is compiled meanwhile, as Python uses one core."""
        files = {unit: work / unit / VERILOG for unit in self._units}
        keys = {files[unit]: _digest(self._sources, generator) for unit, generator in self._units.items()}
        with _cached(cache, {work / "runtime.o": self._compiler} | keys):
            for unit, file in files.items():
                command = shlex.join([sys.executable, *self._units[unit], str(file)])
                (work / f"{unit}.sh").write_bytes(os.fsencode(command))
            job.run("Generating Verilog", self._make("sources"), share=0.3)
            if self._sources_key() != self._sources:
                raise ToolchainError("the hardware's sources changed during the build. Run it again")
        return {unit: file.read_text() for unit, file in files.items()}

    def _wrap(self, work: Path, texts: Mapping[str, str]) -> None:
        nodes = {unit: text for unit, text in texts.items() if unit != _TOP}
        for unit, text in nodes.items():
            (work / unit / "top.sv").write_text(joining.wrapper(unit, text))
            (work / _TOP / f"{unit}.sv").write_text(joining.stub(unit, text))
        (work / _TOP / "stubs.h").write_text(joining.stub_list(nodes, texts[_TOP]))
        for unit, text in texts.items():
            (work / unit / "sharing.vlt").write_text(sharing_settings(text))
        shutil.move(work / "top.sv", work / _TOP)

    def _compile(self, job: Job, cache: Cache, work: Path) -> None:
        # By their Verilog, since most edits to the sources leave a configuration's as it was.
        keys = {
            work / f"{unit}.o": _digest(self._compiler, files=sorted((work / unit).iterdir()))
            for unit in self._units
        }
        ports = sorted(set(re.findall(r"\bgmii(\d)_tx_en\b", (work / _TOP / VERILOG).read_text())))
        progress = work / "progress"
        progress.touch()
        with _cached(cache, keys):
            steps = _STEPS_A_UNIT * max(1, sum(not file.exists() for file in keys))
            job.run(
                "Compiling",
                [*self._make(f"../{LIBRARY}"), f"PORTS={' '.join(ports)}"],
                share=0.7,
                progress=lambda: min(1, len(progress.read_text().split()) / steps),
            )

    def _make(self, target: str) -> list[str]:
        settings = {
            "UNITS": " ".join(self._units),
            "WORD_BYTES": self._design.word_bytes,
            "WAVES": "1" * self._waves,
            "DEFINES": " ".join(f"-D{name}" for name in self._harness.defines),
        }
        options = ["-s", f"-j{min(8, len(os.sched_getaffinity(0)))}", "-C", "obj", "-f", "build.mk"]
        return ["make", *options, *(f"{name}={value}" for name, value in settings.items()), target]


@contextmanager
def _cached(cache: Cache, keys: Mapping[Path, str]) -> Iterator[None]:
    """Copy these files from the cache where it has their keys, and afterwards give it the others."""
    for file, key in keys.items():
        if entry := cache.find(f"{file.name}-{key}"):
            with entry:
                shutil.copy(entry.path / file.name, file)
    yield
    for file, key in keys.items():
        cache.get(f"{file.name}-{key}", partial(_copy, file)).close()


def _copy(file: Path, directory: Path) -> None:
    shutil.copy(file, directory)


def _digest(*settings: object, files: Iterable[Path] = ()) -> str:
    digest = hashlib.sha256(json.dumps(settings).encode())
    for file in files:
        digest.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:24]
