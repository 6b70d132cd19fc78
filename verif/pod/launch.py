"""Run `minimaia mpi` on this machine, over shared memory and loopback only."""

import subprocess
import sys
from pathlib import Path

from minimaia_sim.rtl.process import child_environment

_LOCAL = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
_MPIEXEC = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork"]
_LOOPBACK = ["-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]


def start(ranks, *arguments, first="pass"):
    """With `ranks` of None there is no mpiexec. Every rank runs the statements `first` before the command."""
    program = f"import sys\n{first}\nfrom minimaia.cli import main\nsys.exit(main())"
    launcher = [] if ranks is None else [*_MPIEXEC, *_LOOPBACK, "-n", str(ranks)]
    return subprocess.Popen(
        [*launcher, sys.executable, "-c", program, "mpi", *map(str, arguments)],
        env=child_environment() | _LOCAL,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, patience=1800):
    """The exit status, and what was printed to stdout and to stderr."""
    with process:
        try:
            out, err = process.communicate(timeout=patience)
        finally:
            process.terminate()
    return process.returncode, out, err
