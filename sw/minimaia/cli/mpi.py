"""Under mpiexec: run a script on rank 0, and share the chips of its pods among all ranks."""

import argparse
import atexit
import os
import signal
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any

from minimaia_hw.spec.errors import ToolchainError

from .scripts import check_script, run_script

COMMON_OPTIONS = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "script", metavar="SCRIPT", type=Path, help="a Python file that opens pods on the RTL"
    )
    parser.add_argument("arguments", metavar="...", nargs=argparse.REMAINDER, help="the script's arguments")


def run(args: argparse.Namespace) -> bool:
    from minimaia_sim.pod import ranks

    communicator = _communicator()
    if communicator.size > 1:
        _announce_death(communicator.rank)
    if communicator.rank > 0:
        signal.signal(
            signal.SIGINT, signal.SIG_IGN
        )  # Every rank gets Ctrl-C, and it is meant for the script.
        try:
            ranks.serve(communicator)
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)  # An orderly exit would wait for rank 0. This has mpiexec end the others.
        return True

    # The script's threads and its own exit handlers may still use its pods.
    atexit.register(ranks.lead(communicator).stop)
    check_script(args.script)
    try:
        run_script(args.script, args.arguments)
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != str(args.script):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return False
    return True


def _communicator() -> Any:
    """A copy of the world's, which leaves that to the script."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The second, if mpi4py finds no MPI library.
        raise ToolchainError("this command needs mpi4py and MPICH: pip install 'minimaia[mpi]'") from error
    return MPI.COMM_WORLD.Dup()


def _announce_death(rank: int) -> None:
    """Have a shell name this rank if it dies, even by SIGKILL: mpiexec would give only a process id.

    The shell shares the rank's connection to mpiexec, which so learns of the death only after the message.
    It then sends PMI's abort, as a closed connection does not always make mpiexec end the run. The other
    ranks' shells are killed with them, and say nothing.
    """
    script = 'trap "" INT TERM; read line || { echo "$0" >&2; echo cmd=abort exitcode=1; }'
    shell = subprocess.Popen(
        ["sh", "-c", script, f"minimaia: rank {rank} died"],
        stdin=subprocess.PIPE,
        stdout=int(os.environ.get("PMI_FD", subprocess.DEVNULL)),
        close_fds=False,
    )
    atexit.register(shell.communicate, b"\n")
