"""From a bench's design to a Verilator executable for cocotb, with every step cached.

The Verilog is keyed by the sources and the executable by the Verilog, so an edit to one block recompiles
only the benches that hold it.
"""

import hashlib
import inspect
import os
import re
import shlex
import shutil
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path

import cocotb_tools.config
from amaranth import Signal, Value

import minimaia_hw
from minimaia_hw.export import to_verilog
from minimaia_hw.spec.config import PRESETS
from minimaia_sim.rtl.cache import Cache, cache_directory
from minimaia_sim.rtl.process import Job
from minimaia_sim.rtl.toolchain import verilator

TOP = "dut"
_VERILATOR_OPTIONS = (
    *("--cc", "--vpi", "--top-module", TOP, "--prefix", "Vtop", "--timescale", "1ns/1ns"),
    *("--x-initial", "unique", "--x-assign", "fast", "--output-split-cfuncs", "500"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style"),
)
_tools = cache(verilator)


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


# Read as the tests are collected, so that it describes the modules that were imported.
SOURCES = _digest(
    [path.read_bytes() for path in sorted(Path(minimaia_hw.__file__).parent.rglob("*.py"))],
    Path(__file__).read_bytes(),
    version("amaranth"),
)


def cached(kind, key, make):
    return Cache(cache_directory() / "benches", limit=1 << 30).get(f"{kind}-{_digest(key)}", make)


def verilog(design, preset, options):
    """The cache entry with `dut.v`, which has no power-on values, and `ports.vlt`."""

    def make(directory):
        component = design(PRESETS[preset], **options)
        (directory / "dut.v").write_text(to_verilog(component, TOP, initial_values=False))
        flat = component.signature.flatten(component)
        ports = ["_".join(map(str, path)) for path, _, port in flat if isinstance(Value.cast(port), Signal)]
        # With only the ports public, Verilator is free to optimise the rest.
        lines = [f'public_flat_rw -module "{TOP}" -var "{name}"' for name in ("clk", "rst", *ports)]
        (directory / "ports.vlt").write_text("\n".join(["`verilator_config", *lines, ""]))

    return cached("verilog", (SOURCES, Path(inspect.getfile(design)).read_bytes(), preset, options), make)


def executable(source, *, waves):
    """The cache entry with the simulator `dut` for the files in the directory `source`."""
    tools, libraries = _tools(), cocotb_tools.config.libs_dir
    environment = os.environ | tools.environment
    root = subprocess.check_output([tools.executable, "--getenv", "VERILATOR_ROOT"], text=True)
    include = Path(root.rstrip("\n"), "include")
    compiler = [
        *("g++", "-std=gnu++17", "-w", "-pipe", f"-I{include}", f"-I{include / 'vltstd'}"),
        *("-DVM_COVERAGE=0", "-DVM_SC=0", f"-DVM_TRACE={waves:d}", f"-DVM_TRACE_FST={waves:d}"),
        *shlex.split(environment.get("USER_CPPFLAGS", "")),
    ]
    linker = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lcocotbvpi_verilator", "-pthread", "-latomic"]
    if waves:
        linker += [*shlex.split(environment.get("USER_LDFLAGS", "")), "-lz"]
        linker += ["-llz4"] * (include / "fstcpp").exists()
    files = [source / "ports.vlt", source / "dut.v"]
    settings = (tools.version, tools.compiler, compiler)

    def runtime(names):
        def make(directory):
            with Job("Compiling Verilator's runtime for the benches", directory) as job:
                job.run(
                    "Compiling", [*compiler, "-O1", "-c", *(include / f"{n}.cpp" for n in names)], share=1
                )

        return cached("runtime", (settings, names), make)

    def make(directory):
        objects = directory / "obj"
        with Job("Building the bench", directory, tools.environment) as job:
            options = [*_VERILATOR_OPTIONS, *["--trace-fst"] * waves, "-Mdir", objects]
            job.run("Running Verilator", [tools.executable, *options, *files], share=0.2)
            # One compilation, as reading the headers takes longer than most of these files do.
            main = cocotb_tools.config.share_dir / "lib" / "verilator" / "verilator.cpp"
            parts = [*sorted(objects.glob("*.cpp")), main]
            (objects / "all.cpp").write_text("".join(f'#include "{part}"\n' for part in parts))
            needed = re.findall(r"^\s+(verilated\w*) ", (objects / "Vtop_classes.mk").read_text(), re.M)
            with runtime(needed) as shared:
                inputs = [objects / "all.cpp", *shared.path.glob("*.o")]
                job.run("Compiling", [*compiler, "-Og", "-Iobj", "-o", TOP, *inputs, *linker], share=0.8)
        shutil.rmtree(objects)

    key = (settings, linker, version("cocotb"), [path.read_bytes() for path in (*files, Path(__file__))])
    return cached("simulator", key, make)
