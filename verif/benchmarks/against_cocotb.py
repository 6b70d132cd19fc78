"""The same GEMMs and chip, in the native harness and under cocotb.

Run it as `python -m verif.benchmarks.against_cocotb`.
cocotb gets its fastest settings: only the ports are public, the clock is native, the build is optimised as
the harness's is, and no Python runs in a cycle but cocotbext-axi's own.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.task import bridge, resume
from cocotb.triggers import ClockCycles, First, Timer
from cocotb_tools.runner import get_runner

import minimaia as mm
from minimaia.bench.tables import simulator_table
from minimaia.cli.bench import JSON_VERSION
from minimaia.columns import align
from minimaia.files import replacing
from minimaia_hw.spec.config import PRESETS
from minimaia_sim.rtl.toolchain import verilator
from verif.benches import test_chip
from verif.benches.kit import build
from verif.benches.kit.bench import DESIGN, Bench

PRESET, TARGET, PERIOD_NS = "tile", 5, 20
# cocotbext-axi sleeps while the bus is quiet, so its cost depends on what bounds the job.
SHAPES = {"sim-cocotb-compute": (256, 256, 256), "sim-cocotb-memory": (1, 576, 576)}
# cocotbext-axi's RAM has no limit on bandwidth and hardly any latency, so neither has the harness's here.
CONFIG = replace(PRESETS[PRESET], memory_bytes_per_cycle=64, memory_latency=2, memory_mib=16)
READING = "reading.json"


def gemms(backend):
    with mm.Device(CONFIG, backend) as dev:
        return [gemm(dev, *shape) for shape in SHAPES.values()]


def gemm(dev, m, n, k):
    """The fastest of three runs."""
    normal = np.random.default_rng(0).standard_normal
    x, w = (dev.tensor(normal((rows, k), np.float32), "bf16") for rows in (m, n))
    speeds = []
    for _ in range(3):
        before, began = dev.counters(), time.process_time()
        y = mm.ops.linear(x, w, format="bf16")
        cycles = (dev.counters() - before).cycles
        speeds.append(cycles / (time.process_time() - began))
    return {"cycles_per_second": max(speeds), "result": y.numpy().tobytes().hex()}


class SleepingBackend(test_chip.CocotbBackend):
    """It waits without looking at every cycle."""

    @resume
    async def wait(self, cycles):
        irq = self._bench.dut.irq
        if not irq.value:
            await First(irq.rising_edge, Timer(cycles * PERIOD_NS, "ns"))


@cocotb.test(timeout_time=50, timeout_unit="ms")
async def timed_gemms(dut):
    bench = Bench(dut)
    dut.rst.value = 1
    Clock(dut.clk, PERIOD_NS, "ns", impl="gpi").start(start_high=False)
    await ClockCycles(dut.clk, 16)
    dut.rst.value = 0
    Path(READING).write_text(json.dumps(await bridge(gemms)(SleepingBackend(bench, CONFIG, 0))))


def under_cocotb():
    tools = verilator()
    os.environ.update(tools.environment)
    os.environ["MAKEFLAGS"] += " OPT_FAST=-O2 OPT_GLOBAL=-O2"
    os.environ.pop("WAVES", None)  # cocotb's runner would take it as its own.
    options = [
        *("--no-public-flat-rw", "-O3", "--x-assign", "fast", "--timescale", "1ns/1ns"),
        *(
            "--output-split",
            "60000",
            "--output-split-cfuncs",
            "2000",
            "-Wno-fatal",
            "-Wno-lint",
            "-Wno-style",
        ),
    ]
    runner = get_runner("verilator")
    with build.verilog(test_chip.design, PRESET, {}) as source, tempfile.TemporaryDirectory() as directory:

        def make(path):
            print("Building the chip for cocotb, once for this hardware", file=sys.stderr)
            runner.build(
                sources=[source.path / "dut.v"],
                hdl_toplevel=build.TOP,
                build_args=[*options, str(source.path / "ports.vlt")],
                build_dir=path,
                log_file=path / "log.txt",
            )

        key = (source.path.name, options, tools.version, tools.compiler, version("cocotb"))
        with build.cached("optimised", key, make) as simulator:
            log, reading = Path(directory, "log.txt"), Path(directory, READING)
            runner.test(
                __spec__.name,
                build.TOP,
                hdl_toplevel_lang="verilog",
                build_dir=simulator.path,
                test_dir=directory,
                log_file=log,
                extra_env={DESIGN: json.dumps([test_chip.__name__, PRESET, {}]), "OPENBLAS_NUM_THREADS": "1"},
            )
            if not reading.exists():
                sys.exit(f"{log.read_text()}\nThe run under cocotb failed.")
            return json.loads(reading.read_text())


def record(name, slow, fast):
    if slow["result"] != fast["result"]:
        sys.exit("The results under cocotb and in the native harness differ.")
    slow, fast = slow["cycles_per_second"], fast["cycles_per_second"]
    return {
        "name": name,
        "title": f"speed of the harness over cocotb on {'x'.join(map(str, SHAPES[name]))}",
        "value": fast / slow,
        "style": "{:.1f}x",
        "target": TARGET,
        "lower_is_better": False,
        "met": fast / slow >= TARGET,
        "detail": f"{round(fast, -2):,.0f} cycles/s against {round(slow, -2):,.0f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="also write JSON to this file")
    args = parser.parse_args()
    print("Running two GEMMs under cocotb and natively, for about half a minute", file=sys.stderr)
    records = list(map(record, SHAPES, under_cocotb(), gemms("rtl")))
    print(align(simulator_table(records)))
    if args.output:
        with replacing(args.output) as file:
            file.write(json.dumps({"version": JSON_VERSION, "simulator": records}, indent=2).encode())


if __name__ == "__main__":
    main()
