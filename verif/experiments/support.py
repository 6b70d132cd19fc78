"""A real Dask cluster on loopback, and a sweep that can be caught in the middle."""

import csv
import json
import os
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

PATIENCE = 180
ON_LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]

# At one point of the grid it waits, once, with a child in a process group of its own as a compiler has.
STALLING_SCRIPT = """
import os, subprocess, sys, time
from pathlib import Path
import numpy as np
import minimaia as mm

with mm.Device() as dev:
    x = dev.tensor(np.random.rand(16, 32), "bf16")
    mm.ops.linear(x, x).numpy()
    trap = Path(sys.argv[1])
    if dev.config.memory_latency == 50 and trap.exists():
        trap.unlink()
        child = subprocess.Popen(["sleep", "600"], process_group=0)
        trap.with_name("draft").write_text(f"{os.getpid()} {child.pid}")
        trap.with_name("draft").rename(trap.with_name("caught"))
        time.sleep(600)
"""


class StallingSweep:
    def __init__(self, directory):
        self.directory, self.script, self.file = directory, directory / "stall.py", directory / "grid.toml"
        self.script.write_text(STALLING_SCRIPT)
        workload = json.dumps(f"stall.py '{directory / 'trap'}'")
        latencies = list(range(10, 90, 10))
        self.file.write_text(f'base = "fpga"\nworkload = {workload}\nmemory.latency = {latencies}\n')

    def arguments(self, output, *more):
        return ["sweep", str(self.file), "-o", str(self.directory / output), *more]

    def table(self, output):
        return (self.directory / output / "sweep.csv").read_bytes()

    def stored(self, output):
        return len((self.directory / output / "results.jsonl").read_text().splitlines()) - 1

    @contextmanager
    def caught(self, output, *more):
        """The command's process, that of the stalled worker, and that worker's child."""
        (self.directory / "trap").touch()
        command = [sys.executable, "-m", "minimaia", *self.arguments(output, *more)]
        with running(command, stderr=subprocess.PIPE, text=True) as process:
            wait_for(lambda: process.poll() is not None or (self.directory / "caught").exists())
            assert process.poll() is None, process.stderr.read()
            worker, child = (psutil.Process(int(p)) for p in (self.directory / "caught").read_text().split())
            try:
                wait_for(lambda: self.stored(output))
                yield process, worker, child
            finally:
                with suppress(psutil.NoSuchProcess):
                    child.kill()


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, process_group=0, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Cluster(ExitStack):
    """Its scheduler cannot import minimaia."""

    def __init__(self, directory):
        super().__init__()
        self.directory, self.processes = directory, 0
        directory.mkdir()

    def start(self):
        file = self.directory / "scheduler.json"
        self.scheduler, _ = self._dask("scheduler", [], "--port", "0", "--scheduler-file", file)
        self.address = json.loads(wait_for(lambda: file.exists() and file.read_text()))["address"]

    def add_workers(self, *paths, threads=1):
        """One for each list of directories, from which alone it can import minimaia."""
        options = [self.address, "--no-nanny", "--nthreads", str(threads)]
        started = [self._dask("worker", path, *options) for path in paths]
        wait_for(lambda: all("Registered to" in log.read_text() for _, log in started))
        return [process for process, _ in started]

    def _dask(self, role, path, *options):
        self.processes += 1
        log = self.directory / f"{self.processes}.log"
        # Without `site`, an editable install is out of sight.
        command = [sys.executable, "-S", "-m", f"distributed.cli.dask_{role}", *options, *ON_LOOPBACK]
        imports = os.pathsep.join(map(str, [*path, sysconfig.get_path("purelib")]))
        environment = os.environ | {"PYTHONPATH": imports, "TMPDIR": str(self.directory)}
        with log.open("w") as file:
            return self.enter_context(running(command, cwd=self.directory, env=environment, stderr=file)), log


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))
