"""Run a script on an FPGA board, check a board, or simulate one."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from minimaia_hw.spec.errors import ConfigError

from ..device import Device
from ..device.config_file import resolve_config
from ..driver.backends import Board, rtl_replaced_by
from .common import add_port_arguments, show
from .scripts import check_script, run_script

DEFAULT_CONFIG = "fpga"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_port_arguments(parser)
    parser.add_argument(
        "--simulate", action="store_true", help="in place of --port: the board's Verilog, in Verilator"
    )
    parser.add_argument(
        "script", metavar="SCRIPT", nargs="?", type=Path, help="where it opens the RTL, it gets the board"
    )
    parser.add_argument("arguments", metavar="...", nargs=argparse.REMAINDER, help="the script's arguments")


def run(args: argparse.Namespace) -> bool:
    config = resolve_config(args.config)
    if args.simulate == bool(args.port):
        raise ConfigError("give either --port, such as /dev/ttyUSB0, or --simulate, before any script")
    if args.script:
        check_script(args.script)

    with ExitStack() as stack:
        port = args.port
        if args.simulate:
            from minimaia_sim.rtl.board import SimulatedBoard

            simulated = stack.enter_context(SimulatedBoard(config))
            port = simulated.port
        if args.script:
            _run_script(args.script, args.arguments, Board(args.config, config, port, args.baud))
            return True

        with Device(config, "serial", port=port, baud=args.baud) as dev:
            size = dev.runtime.driver.memory.size
        rows = {"port": port, "config": args.config, "memory": f"{size // 1024} KiB"}
        show(args, {"port": port, "config": args.config, "memory_bytes": size}, rows)
        if args.simulate:
            sys.stdout.flush()
            print("The simulated board runs until Ctrl-C", file=sys.stderr)
            simulated.wait()
    return not args.simulate


def _run_script(script: Path, arguments: list[str], board: Board) -> None:
    """As `python SCRIPT` would, but with the board for the RTL."""
    try:
        with rtl_replaced_by(board):
            run_script(script, arguments)
    finally:
        if not board.asked_for:
            print(f"minimaia: {script} never opened the RTL, so the board replaced nothing", file=sys.stderr)
