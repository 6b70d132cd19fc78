"""Write the chip as one stand-alone Verilog file."""

import argparse
from pathlib import Path

from ..config_file import resolve_config
from ..files import make_directory, replacing
from .common import show

TOP = "minimaia"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help=f"gets {TOP}.v")


def run(args: argparse.Namespace) -> bool:
    from minimaia_hw.export import chip_verilog  # Amaranth is slow to import.

    config = resolve_config(args.config)
    make_directory(args.output)
    path = args.output / f"{TOP}.v"
    with replacing(path) as file:
        size = file.write(chip_verilog(config).encode())
    result = {"output": str(path), "top": TOP, "config": args.config, "bytes": size}
    show(args, result, {"output": f"{path}, {size:,} bytes", "top module": TOP, "config": args.config})
    return True
