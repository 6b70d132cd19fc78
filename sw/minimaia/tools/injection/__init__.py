"""Fault campaigns on the RTL: what `minimaia inject` runs.

A task is a batch of 20 to 200 injections. It runs a built-in workload once and forks at each injection's
cycle, which halves the cycles to simulate. A script runs from its start each time.
"""

from .campaign import Campaign, Results
from .faults import EFFECTS, TARGETS

__all__ = ["EFFECTS", "TARGETS", "Campaign", "Results"]
