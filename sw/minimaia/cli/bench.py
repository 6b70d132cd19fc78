"""Run the benchmarks, check their results, and compare their cycles with the roofline and with peers."""

import argparse
import json
import platform
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import partial
from importlib.metadata import version
from pathlib import Path

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import ConfigError, ToolchainError

from ..base.columns import align
from ..base.files import replacing
from ..device import Device
from ..device.config_file import resolve_config
from ..pod import Pod
from ..tools.bench import estimate, jobs, runner, simulator, tables
from ..tools.bench.job import Job
from ..tools.bench.network import PodJob, network_jobs
from ..tools.bench.runner import Record
from ..tools.bench.simulator import Benchmark
from ..tools.bench.triton_jobs import has_triton
from .common import add_backend_arguments, check_profile, profiled

JSON_VERSION = 1
DEFAULT = ("kernels", "nvdla")
TYPICAL_SPEED = 100_000
"""Cycles a second, checks included. It gives the first estimate of a run's length."""

Selection = list[tuple[str, Job | PodJob | Benchmark]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "jobs",
        nargs="*",
        metavar="JOB",
        help="a job, a pattern like 'gemm-*', or a group: kernels, nvdla, random, general, narrow, dram, "
        f"estimate, triton, network, simulator or all (default: {' '.join(DEFAULT)})",
    )
    parser.add_argument("--list", action="store_true", help="name the jobs, and run nothing")
    parser.add_argument("--seed", type=int, default=0, help="of the data and the random shapes (default: 0)")
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="also write the JSON to this file")
    add_backend_arguments(parser, waves=False)


def run(args: argparse.Namespace) -> bool:
    config = resolve_config(args.config)
    if args.seed < 0:
        raise ConfigError(f"--seed must be 0 or more, not {args.seed}")
    plan = _select(args.jobs or (["all"] if args.list else DEFAULT), args.seed)
    if args.list:
        if args.output or args.profile:
            raise ConfigError("--list runs nothing, so it has nothing for -o or --profile to write")
        listed = [{"name": job.name, "group": group} for group, job in plan]
        table = align([["job", "group"], *(list(job.values()) for job in listed)])
        print(json.dumps({"version": JSON_VERSION, "jobs": listed}, indent=2) if args.json else table)
        return True
    for _, job in plan:
        if isinstance(job, Benchmark):
            if args.backend != "rtl":
                raise ConfigError(
                    f"{job.name} measures the RTL's simulator: leave out --backend {args.backend}"
                )
            if job.name in args.jobs and (obstacle := job.obstacle()):
                raise ToolchainError(obstacle)
    if args.profile and all(isinstance(job, Benchmark) for _, job in plan):
        raise ConfigError("the simulator's benchmarks have no profile: leave out --profile, or name a kernel")
    check_profile(args)

    with ExitStack() as stack:
        file = args.output and stack.enter_context(replacing(args.output))
        result = _measure(args, config, plan)
        text = json.dumps(result, indent=2)
        if file:
            file.write(f"{text}\n".encode())
    print(text if args.json else _report(result))
    return bool(result["ok"])


def _select(words: Sequence[str], seed: int) -> Selection:
    plan: Selection = [(group, job) for group, members in jobs.groups(seed).items() for job in members]
    plan += [("network", job) for job in network_jobs()]
    plan += [("simulator", benchmark) for benchmark in simulator.BENCHMARKS]
    chosen: set[str] = set()
    for word in words:
        found = [job.name for group, job in plan if word in ("all", group) or fnmatchcase(job.name, word)]
        if not found and word.startswith("triton") and not has_triton():
            raise ToolchainError("these jobs need Triton and PyTorch: pip install 'minimaia[triton]'")
        if not found:
            near = get_close_matches(word, {name for group, job in plan for name in (group, job.name)}, n=1)
            hint = f"did you mean {near[0]}?" if near else "`minimaia bench --list` names them"
            raise ConfigError(f"no job or group is called {word!r}; {hint}")
        chosen.update(found)
    return [(group, job) for group, job in plan if job.name in chosen]


def _measure(args: argparse.Namespace, config: Config, plan: Selection) -> Record:
    for kind in dict.fromkeys(Pod if isinstance(job, PodJob) else Device for _, job in plan):
        kind(config, backend=args.backend).close()  # Any build comes before the clock starts.
    estimates = [_seconds(job, config, args.backend) for _, job in plan]
    records, transfers, figures, began = [], [], [], time.monotonic()
    for index, (group, job) in enumerate(plan):
        # The estimates are corrected by the pace so far, once there is enough of it to go by.
        pace = (time.monotonic() - began + 1) / (sum(estimates[:index]) + 1)
        left = _duration(pace * sum(estimates[index:]))
        print(f"[{index + 1}/{len(plan)}] {job.name}; about {left} to go", file=sys.stderr, flush=True)
        watch = partial(profiled, directory=args.profile and args.profile / job.name, as_json=args.json)
        if isinstance(job, Benchmark):
            figures.append(job.measure(config))
        elif isinstance(job, PodJob):
            transfers.append(job.measure(config, args.backend, args.seed, watch))
        else:
            records.append({"group": group} | runner.measure(job, config, args.backend, args.seed, watch))
    return {
        "version": JSON_VERSION,
        "minimaia": version("minimaia"),
        "config": args.config,
        "settings": asdict(config),
        "backend": args.backend,
        "seed": args.seed,
        "host": _host(args.backend),
        "jobs": records,
        "nvdla": runner.against_nvdla(records, config),
        "cluster": runner.cluster_mean(records),
        "estimate": estimate.errors(records, config),
        "network": transfers,
        "simulator": figures,
        "ok": all(record["ok"] for record in (*records, *transfers)),
    }


def _seconds(job: Job | PodJob | Benchmark, config: Config, backend: str) -> float:
    if isinstance(job, Benchmark):
        return job.seconds
    if isinstance(job, PodJob):
        cycles = job.chips * job.nbytes * job.bus_factor / (job.bound or 1)
    else:
        config = job.configure(config)
        cycles = max(job.roofline(config), job.work(config) / (job.target or 1))
    return config.tiles * cycles / TYPICAL_SPEED / (1 if backend == "rtl" else 10)


def _duration(seconds: float) -> str:
    return f"{max(1, round(seconds))} s" if seconds < 100 else f"{round(seconds / 60)} min"


def _host(backend: str) -> Record:
    host = {"cpu": platform.machine(), "python": platform.python_version()}
    with suppress(OSError):
        if name := Path("/proc/cpuinfo").read_text().partition("model name")[2]:
            host["cpu"] = f"{name.splitlines()[0].lstrip(chr(9) + ' :')} ({host['cpu']})"
    if backend == "rtl":
        from minimaia_sim.rtl.toolchain import verilator

        host |= {"verilator": verilator().version, "compiler": verilator().compiler}
    return host


def _report(result: Record) -> str:
    records, transfers, parts = result["jobs"], result["network"], []

    def cycles_table(table: list[list[str]]) -> str:
        if result["backend"] == "estimate":
            table[0] = ["estimated cycles" if heading == "cycles" else heading for heading in table[0]]
        return align(table)

    for group in dict.fromkeys(record["group"] for record in records):
        parts.append(cycles_table(tables.job_table([x for x in records if x["group"] == group])))
        if group == "nvdla" and result["nvdla"]:
            parts[-1] += f"\n{tables.nvdla_line(result['nvdla'])}"
        if group == "general" and result["cluster"]:
            parts[-1] += f"\n{tables.cluster_line(result['cluster'])}"
    if result["estimate"]:
        parts.append(tables.estimate_line(result["estimate"]))
    if transfers:
        parts.append(cycles_table(tables.network_table(transfers)))
        parts[-1] += f"\n{tables.NETWORK_NOTE}" * (result["backend"] != "model")
    if result["simulator"]:
        parts.append(align(tables.simulator_table(result["simulator"])))

    judged = [
        r["met"]
        for r in (*records, *transfers, *result["simulator"], result["nvdla"], result["cluster"])
        if r and r["met"] is not None
    ]
    totals = [f"{result['config']} on {result['backend']}"]
    if checked := [record["ok"] for record in (*records, *transfers)]:
        totals.append(f"{sum(checked)} of {len(checked)} results are right")
    if judged:
        totals.append(f"{sum(judged)} of {len(judged)} targets are met")
    return "\n\n".join([*parts, f"{'PASS' if result['ok'] else 'FAIL'}: {'; '.join(totals)}"])
