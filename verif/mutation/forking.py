"""Imported by the simulator before a bench: forks a simulation for each mutant, one after the other.

Most mutants fail in less time than it takes to start Python, so that is done once for them all.
"""

import atexit
import os
import sys
from importlib import import_module
from pathlib import Path

from .environment import BATCH, SELECT


def _fork_for_each(module, *ids):
    import_module(module)
    for each in ids:
        sys.stdout.flush()
        if not (child := os.fork()):
            os.environ[SELECT] = each  # No `initial` block has run yet.
            atexit.register(os._exit, 0)  # Verilator would wait for threads that only the parent has.
            return
        _, status = os.waitpid(child, 0)
        if status == 0:
            Path(os.environ["COCOTB_RESULTS_FILE"]).rename(f"{each}.xml")
    os._exit(0)


_fork_for_each(*os.environ[BATCH].split())
