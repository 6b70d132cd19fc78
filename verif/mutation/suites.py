"""The tests that a mutant must get past. Each design is built once, with all its mutants in it."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path

from cocotb_tools.runner import get_runner

from minimaia_hw.chip import Chip
from minimaia_hw.export import TOP
from minimaia_hw.parts.repeated import flat_ports
from minimaia_hw.spec.config import PRESETS
from minimaia_hw.verilog.writer import with_ports
from verif.benches.kit import build, launch

from .draw import ECC, MESH, NETWORK, ON_TOP
from .environment import BATCH, CHIP, SELECT, VERILOG
from .on_chip import CONFIGS

SMALL_MESH, PROTECTED, PORTED = "3x1", "1x2", "ported"
_HERE = Path(__file__).parent


class BrokenRunError(Exception):
    """The tests gave no verdict."""


class _Suite:
    def __init__(self, hooks, drawn):
        self._hooks, self._drawn, self._sound = hooks, drawn, False

    @cached_property
    def mutants(self):
        return {*self._hooks.elaborate(self._design())[1]} & {*self._drawn}

    def failures(self, mutants):
        """For each of `mutants`, the first test that it fails, or None. With none, all tests must pass."""
        failures = self._run(["0"] * (not self._sound) + [mutant.id for mutant in mutants])
        if not self._sound and (failure := next(failures)):
            raise BrokenRunError(f"{self} fails with no mutant switched on: {failure}")
        self._sound = True
        return zip(mutants, failures, strict=True)

    def _verilog(self, top, *key):
        def make(directory):
            design = self._design()
            ports = {
                name: (signal, "input" if is_input else "output")
                for name, (signal, is_input) in flat_ports(design).items()
            }
            lines = [f'public_flat_rw -module "{top}" -var "{name}"' for name in ("clk", "rst", *ports)]
            (directory / "ports.vlt").write_text("\n".join(["`verilator_config", *lines, ""]))
            fragment, _ = self._hooks.elaborate(design, self.mutants)
            ports = {"mutant": (self._hooks.select, "input")} | ports
            text = with_ports(fragment, top, ports, initial_values=False)
            # With the selector a variable, and no port, the ordinary benches and harness fit.
            read = rf'$c32("std::strtoul(std::getenv(\"{SELECT}\"), nullptr, 16)")'
            head, tail = text.rsplit("  input wire [31:0] mutant,\n", 1)
            tail = tail.replace(");\n", f");\n  reg [31:0] mutant;\n  initial mutant = {read};\n", 1)
            (directory / "dut.v").write_text(head + tail)

        method = [(_HERE / name).read_bytes() for name in ("faults.py", "rewrite.py")]
        return build.cached("mutated", (build.SOURCES, method, sorted(map(str, self.mutants)), key), make)


class Bench(_Suite):
    """The cocotb tests of `verif/benches/test_<name>.py`. Missing a test point is no failure here."""

    def __init__(self, hooks, drawn, name, preset="fpga", **options):
        super().__init__(hooks, drawn)
        self._name, self._preset, self._options = name, preset, options

    def __str__(self):
        return " ".join([self._name, self._preset, *(f"{k}={v}" for k, v in self._options.items())])

    @property
    def _module(self):
        return import_module(f"verif.benches.test_{self._name}")

    def _design(self):
        return self._module.design(PRESETS[self._preset], **self._options)

    @cached_property
    def _simulator(self):
        with self._verilog(build.TOP, str(self), Path(self._module.__file__).read_bytes()) as source:
            return build.executable(source.path, waves=False)

    def _run(self, ids):
        with tempfile.TemporaryDirectory() as name:
            directory, batch = Path(name), " ".join([self._module.__name__, *ids])
            simulator = self._simulator
            with suppress(SystemExit, RuntimeError):  # cocotb's runner finds no results where it looks.
                launch.simulate(
                    get_runner("verilator"),
                    self._module,
                    self._preset,
                    self._options,
                    directory,
                    {BATCH: batch, "COCOTB_MAX_FAILURES": "1"},
                    first=[f"{__package__}.forking"],
                    build_dir=simulator.path,
                    test_args=launch.RANDOM_POWER_ON,
                    log_file=directory / "log.txt",
                )
            for each in ids:
                failures = launch.failures_in(directory / f"{each}.xml")
                if failures is None or "ended prematurely" in "".join(failures):
                    log = (directory / "log.txt").read_text()[-2000:]
                    raise BrokenRunError(f"{self} did not finish with mutant {each}:\n{log}")
                yield failures[0].splitlines()[0] if failures else None


class WholeChip(_Suite):
    """The tests that run the chip `name` in the native harness. `a/b` stands for `verif/a/test_b.py`."""

    def __init__(self, hooks, drawn, name, files):
        super().__init__(hooks, drawn)
        self._name = name
        self._files = [_HERE.parent / f"{file.replace('/', '/test_')}.py" for file in files.split()]

    def __str__(self):
        return f"chip {self._name}"

    def _design(self):
        return Chip(CONFIGS[self._name])

    @cached_property
    def _source(self):
        return self._verilog(TOP, str(self))

    def _run(self, ids):
        return map(self._run_one, ids)

    def _run_one(self, selected):
        options = f"-p {__package__}.on_chip -p no:cacheprovider -xq --tb=line".split()
        chosen = {SELECT: selected, CHIP: self._name, VERILOG: str(self._source.path / "dut.v")}
        run = subprocess.run(
            [sys.executable, "-m", "pytest", *options, "-m", "not full", *self._files],
            cwd=_HERE.parents[1],
            env=os.environ | chosen | {"COLUMNS": "300"},
            capture_output=True,
            text=True,
        )
        failure = re.search(r"^(?:FAILED|ERROR) \S+::(.*)", run.stdout, re.M)
        if run.returncode and (run.returncode != 1 or not failure or "ToolchainError" in run.stdout):
            raise BrokenRunError(
                f"{self} did not finish with mutant {selected}:\n{(run.stdout + run.stderr)[-2000:]}"
            )
        return failure and failure[1]


def routes(hooks, drawn):
    """The suites for each block of `drawn`, cheapest first."""
    benches = {}
    lone = [mutant for block, mutants in drawn.items() if block not in ON_TOP for mutant in mutants]
    names = "watchdog power_on random_programs activity address faults reset cycles"
    files = " ".join(f"chip/{name}" for name in names.split())
    chip = WholeChip(hooks, lone, "fpga", files)
    meshed = [*lone, *drawn[MESH]]
    protected = WholeChip(
        hooks, [*meshed, *drawn[ECC]], PROTECTED, f"{files} protection/ecc protection/parity"
    )
    others = [
        *(WholeChip(hooks, lone, name, files) for name in ("small", "narrow")),
        WholeChip(hooks, lone, "tile", f"{files} profiler/profile profiler/trace"),
        WholeChip(hooks, meshed, SMALL_MESH, f"{files} chip/mesh"),
        protected,
    ]

    def bench(name, preset="fpga", **options):
        suite = Bench(hooks, [*lone, *drawn[MESH], *drawn[NETWORK]], name, preset, **options)
        return benches.setdefault(str(suite), suite)

    conversions = [bench("dma_dequantise"), bench("dma_quantise")]
    channels = [bench("dma", inward=inward) for inward in (True, False)]
    on_tile = [bench(name, "tile") for name in ("dma_quantise", "dma_dequantise", "dma_expand")]
    table = {
        "parts": [
            *(bench("parts_buffers", depth=depth) for depth in (1, 2, 64)),
            *map(bench, ("parts_pending", "parts_round_robin", "parts_merge")),
            *map(bench, ("tensor_accumulate", "sram", "control", "dma_dequantise", "vector_fma")),
            chip,
        ],
        "sram": [
            *(bench("sram_reader", looks_ahead=ahead) for ahead in (True, False)),
            *map(bench, ("sram_writer", "sram")),
            chip,
        ],
        "sync": [bench("sync"), chip],
        "control": [
            *map(bench, ("control_counters", "control_stalls", "control", "hub_registers")),
            chip,
        ],
        "noc": [bench("noc_router"), bench("noc_interface"), chip, bench("noc_interface", "tile")],
        "hub": [bench("hub_registers"), bench("hub_memory"), chip, bench("hub_memory", "tile")],
        "dma": [*channels, bench("dma_expand"), *conversions, chip, *on_tile],
        "mx": [bench("tensor_decoder"), *conversions, chip, *on_tile],
        # On `fpga` the array has one row of cells, and the lanes hold one row of data.
        "tensor": [
            *map(bench, ("tensor_accumulate", "tensor_multiply", "tensor_dot", "tensor_decoder")),
            *(bench("tensor_narrow", mixed=mixed) for mixed in (False, True)),
            bench("tensor"),
            chip,
            *(bench(name, "tile") for name in ("tensor_decoder", "tensor")),
            bench("tensor", "mx"),
        ],
        "vector": [*map(bench, ("vector_fma", "vector_alu", "vector")), chip, bench("vector", "tile")],
        MESH: [bench("sync_messenger")],
        NETWORK: [
            bench("network_mac"),
            bench("network_cipher", shortest_tag=16),
            bench("network_link", ports=4, chips=64),
            bench("transport_peer"),
            bench("transport", "tile"),
            bench("transport_nic"),
            *(bench("transport_load", "tile", chips=chips) for chips in (2, 8)),
            WholeChip(hooks, drawn[NETWORK], PORTED, f"chip/ports pod/rules {files} pod/pod"),
        ],
    }
    return {block: [*table.get(block, [chip]), *others] for block in drawn}
