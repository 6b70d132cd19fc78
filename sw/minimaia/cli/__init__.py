"""The `minimaia` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from minimaia_hw.spec.errors import ConfigError, Error, OutOfMemoryError, ShapeError

from ..files import FileError
from . import bench, demo, doctor, matmul, verilog

COMMANDS = {"demo": demo, "matmul": matmul, "bench": bench, "verilog": verilog, "doctor": doctor}
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="minimaia", description="A scaled-down model of the Maia accelerator."
    )
    parser.add_argument("--version", action="version", version=f"minimaia {version('minimaia')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--config", default="tile", help="a preset or a TOML file (default: tile)")
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    args = parser.parse_args(argv)

    try:
        passed = COMMANDS[args.command].run(args)
        sys.stdout.flush()
    except Error as error:
        print(f"minimaia: {error}", file=sys.stderr)
        return (
            BAD_INPUT
            if isinstance(error, ConfigError | ShapeError | OutOfMemoryError | FileError)
            else FAILED
        )
    except KeyboardInterrupt:
        print("minimaia: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone. Without this, Python complains again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    return 0 if passed else FAILED
