"""Options and output that several commands share."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from minimaia_hw.boards.protocol import DEFAULT_BAUD
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import ConfigError, Error

from ..base.files import make_directory
from ..device import Device
from ..device.profiler.profile import NEEDS_RTL, REPORT, TRACE, Profile
from ..driver.counters import Counters
from ..driver.mapped_file import Location
from ..pod import Pod


def add_backend_arguments(
    parser: argparse.ArgumentParser, *, waves: bool = True, hardware: bool = False
) -> None:
    parser.add_argument(
        "--backend",
        choices=("rtl", "model", "estimate", *["serial", "mmap"] * hardware),
        default="rtl",
        help="model is faster, but counts no cycles, and estimate estimates them"
        + "; serial is a board at --port, and mmap a chip behind --registers and --memory" * hardware,
    )
    if hardware:
        add_port_arguments(parser)
        for name, example in (("registers", "/dev/uio0"), ("memory", "/dev/mem@0x30000000")):
            parser.add_argument(
                f"--{name}", metavar="FILE[@OFFSET]", type=_location, help=f"to map, such as {example}"
            )
    parser.add_argument(
        "--profile", metavar="DIR", type=Path, help="name the bottleneck, and write a trace and a report here"
    )
    if waves:
        parser.add_argument("--waves", metavar="FILE", help="write the RTL's waveforms to this FST file")


def _location(text: str) -> Location:
    path, at, offset = text.rpartition("@")
    if at and not os.path.lexists(text):
        with suppress(ValueError):
            return path, int(offset, 0)
    return text


def open_device(config: Config, args: argparse.Namespace) -> Device:
    """For a command whose backend may be `hardware`."""
    options = {name: getattr(args, name) for name in ("waves", "port", "baud", "registers", "memory")}
    return Device(config, args.backend, **options)


def add_port_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", help="a board's serial port, such as /dev/ttyUSB0")
    parser.add_argument(
        "--baud", type=int, help=f"that its bitstream was built for (default: {DEFAULT_BAUD})"
    )


def check_profile(args: argparse.Namespace) -> None:
    """Refuse a `--profile` that cannot work, before any build or run."""
    if args.profile is not None:
        if args.backend not in ("rtl", "estimate"):
            raise ConfigError(NEEDS_RTL)
        make_directory(args.profile)


@contextmanager
def profiled(dev: Device | Pod, directory: Path | None, *, as_json: bool) -> Iterator[None]:
    """Profile the block into `directory`, if there is one. A run that fails still leaves its profile."""
    if directory is None:
        yield
        return

    def publish(profile: Profile) -> None:
        profile.save(directory)
        written = f"Open {directory / REPORT} in a browser, or {directory / TRACE} in Perfetto."
        # A reader that has gone must not cost the run its file of -o. The last print finds it again.
        with suppress(BrokenPipeError):
            print(f"{profile.summary()}\n\n{written}\n", file=sys.stderr if as_json else sys.stdout)

    profile = None
    try:
        with dev.profile() as profile:
            yield
    except Error:
        if profile is not None:
            with suppress(Error):
                publish(profile)
        raise
    publish(profile)


def measurements(args: argparse.Namespace, config: Config, used: Counters, rate: int = 1) -> dict[str, Any]:
    """`rate` is the multiple of the BF16 peak for the factors' formats."""
    utilisation = used.macs / (used.cycles * rate * config.macs_per_cycle) if used.cycles else None
    return {"config": args.config, "backend": args.backend, **asdict(used), "utilisation": utilisation}


def measurement_rows(result: dict[str, Any], config: Config) -> dict[str, str]:
    rows = {
        "device": f"{result['config']} on {result['backend']}, {config.macs_per_cycle} MAC/cycle",
        "work": f"{result['macs']:,} MACs in {result['commands']:,} commands",
        "memory": f"{result['bytes_read']:,} bytes read, {result['bytes_written']:,} written",
        "cycles": "not counted by the model" if result["cycles"] is None else f"{result['cycles']:,}",
    }
    if result["backend"] == "estimate":
        rows["cycles"] += ", estimated"
    if result["utilisation"] is not None:
        rows["utilisation"] = f"{result['utilisation']:.1%} of peak"
    return rows


def show(args: argparse.Namespace, result: dict[str, Any], rows: dict[str, str]) -> None:
    """Print `result` as JSON, or `rows` as a table."""
    if args.json:
        print(json.dumps(result, indent=2))
        return
    width = max(map(len, rows))
    for name, text in rows.items():
        print(f"{name:<{width}}  {text}")
