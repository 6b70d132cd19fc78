"""Options and output that several commands share."""

import argparse
import json
from dataclasses import asdict
from typing import Any

from minimaia_hw.spec.config import Config

from ..driver.counters import Counters


def add_backend_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend", choices=("rtl", "model"), default="rtl", help="model is faster, but counts no cycles"
    )
    parser.add_argument("--waves", metavar="FILE", help="write the RTL's waveforms to this FST file")


def measurements(args: argparse.Namespace, config: Config, used: Counters) -> dict[str, Any]:
    utilisation = used.macs / (used.cycles * config.macs_per_cycle) if used.cycles else None
    return {"config": args.config, "backend": args.backend, **asdict(used), "utilisation": utilisation}


def measurement_rows(result: dict[str, Any], config: Config) -> dict[str, str]:
    rows = {
        "device": f"{result['config']} on {result['backend']}, {config.macs_per_cycle} MAC/cycle",
        "work": f"{result['macs']:,} MACs in {result['commands']:,} commands",
        "memory": f"{result['bytes_read']:,} bytes read, {result['bytes_written']:,} written",
        "cycles": "not counted by the model" if result["cycles"] is None else f"{result['cycles']:,}",
    }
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
