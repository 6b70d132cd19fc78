"""Proof by induction, the search for covers, and the search for a counterexample if a proof fails.

Sources, logs and traces stay in `build/formal/`. An error says one of these:

- "broken in a run from reset": a real fault. The trace leads to it.
- "not inductive": no run of 24 cycles breaks a claim. The fault is deeper, or a lemma no longer fits. The
  trace is one step, from a state that may be unreachable.
- "not reached": a cover failed. An assumption is too strong, or the block no longer does that.
- "differs from its twin's", "is not moved as the twin's is": the block treats some payload bits specially.
- "Yosys failed": most often, a register that a lemma reads has a new name. Look in `block.v`.
"""

import re
import subprocess
from typing import NamedTuple

from .tools import BUILD, folder_for, smtbmc, yosys

_STEP = "-i", "-t", "1:1"
"""One step from any state. Properties are off during `rst`, so the step out of reset is among these."""
_COVER_CYCLES = 100
_COUNTEREXAMPLE_CYCLES = 24
_COUNTEREXAMPLE_SECONDS = 300


class _Model(NamedTuple):
    from_reset: bool
    left_out: str


_MODELS = {
    "induction": _Model(False, "c:cover_* c:steer_*"),
    "covers": _Model(True, "c:claim_* c:lemma_*"),
    "claims": _Model(True, "c:cover_* c:lemma_*"),
}


class ProofError(AssertionError):
    """The `properties` that failed, and a VCD file that shows how."""

    def __init__(self, name, problem, properties, trace=None):
        super().__init__(f"{name}: {problem}: {', '.join(properties)}" + f"\nTrace: {trace}" * bool(trace))
        self.properties, self.trace = properties, trace


def prove(harnesses):
    """Prove each of a dict of named harnesses for all time, and reach its covers."""
    assert harnesses, "nothing to prove"
    for name, harness in harnesses.items():
        folder = folder_for(name)
        for file, text in harness.files().items():
            (folder / file).write_text(text)
    _build_models(harnesses, "induction", "covers")
    for name, harness in harnesses.items():
        if not smtbmc(name, "induction", *_STEP, "--noincr", "--noinfo", "-S", "--delegate=y2sat")[0]:
            raise _diagnose(name, harness)

        covers = [label for statement, label, _ in harness.properties if statement == "cover"]
        assert covers, f"{name} has no cover"
        _, log = smtbmc(name, "covers", "-c", "-t", str(_COVER_CYCLES))
        reached = re.findall(r"Reached cover statement.*\b(cover_\w+)", log)
        if missed := [label for label in covers if label not in reached]:
            raise ProofError(name, f"not reached in {_COVER_CYCLES} cycles", missed)


def _diagnose(name, harness):
    """Look for a run from reset that breaks a claim: a failed induction may start from no reachable state."""
    _build_models({name: harness}, "claims")
    search = "-t", str(_COUNTEREXAMPLE_CYCLES), "--dump-vcd", "trace.vcd"
    try:
        passed, log = smtbmc(name, "claims", *search, limit=_COUNTEREXAMPLE_SECONDS)
    except subprocess.TimeoutExpired:
        passed = True
    if passed:
        _, log = smtbmc(name, "induction", *_STEP, "--dump-vcd", "induction.vcd")
        return ProofError(name, "not inductive", _failures(log), BUILD / name / "induction.vcd")
    return ProofError(name, "broken in a run from reset", _failures(log), BUILD / name / "trace.vcd")


def _failures(log):
    return sorted(set(re.findall(r"Assert failed in top: (\w+)", log)))


def _build_models(harnesses, *models):
    script = []
    for name, harness in harnesses.items():
        script += ["design -reset", *harness.script(name), "design -save whole"]
        for model in models:
            from_reset, left_out = _MODELS[model]
            script += ["design -load whole", f"connect -nounset -set from_reset 1'b{from_reset:d}"]
            # `check` refuses an undriven wire. An X may be anything.
            script += ["check -assert", f"delete {left_out}", "chformal -lower", "opt_clean", "memory_map"]
            script += ["opt_expr -keepdc", "opt_clean"]
            script += ["setundef -anyseq", f"write_smt2 {name}/{model}.smt2"]
    yosys(script, f"{next(iter(harnesses))}/models.ys")
