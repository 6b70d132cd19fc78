"""The `minimaia` command."""

import argparse
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from minimaia_hw.spec.errors import ConfigError, Error, OutOfMemoryError, ShapeError

from ..base.files import FileError
from . import (
    bench,
    board,
    demo,
    doctor,
    estimate,
    generate,
    inject,
    matmul,
    mpi,
    quantize,
    run,
    sweep,
    synth,
    verilog,
)

COMMANDS = {
    "demo": demo,
    "matmul": matmul,
    "run": run,
    "generate": generate,
    "quantize": quantize,
    "estimate": estimate,
    "bench": bench,
    "sweep": sweep,
    "inject": inject,
    "verilog": verilog,
    "synth": synth,
    "board": board,
    "mpi": mpi,
    "doctor": doctor,
}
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
        if not getattr(module, "COMMON_OPTIONS", True):
            continue
        config = getattr(module, "DEFAULT_CONFIG", "tile")
        usual = config or "the program's own"
        command.add_argument("--config", default=config, help=f"a preset or a TOML file (default: {usual})")
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    args, rest = parser.parse_known_args(argv)
    # argparse ends a list of positional arguments at the first option.
    if args.command == "run" and not any(word.startswith("-") for word in rest):
        args.inputs += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return exit_status(COMMANDS[args.command].run, args)


def exit_status(run: Callable[[argparse.Namespace], bool], args: argparse.Namespace) -> int:
    """Run a command, and turn its errors into messages."""
    # Amaranth warns of every block that an interrupted elaboration did not reach.
    warnings.filterwarnings("ignore", message=".* created but never used")
    try:
        with _tidy_termination():
            passed = run(args)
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


@contextmanager
def _tidy_termination() -> Iterator[None]:
    """Let `kill` and `timeout` unwind the command, which removes its drafts and completes its waves."""
    ours = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if not ours or threading.current_thread() is not threading.main_thread():
        yield
        return

    def terminate(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
