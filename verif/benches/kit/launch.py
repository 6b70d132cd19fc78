"""Running the cocotb tests of a bench's module in a simulator, from pytest."""

import json
import os
from xml.etree import ElementTree

import pytest
from cocotb_tools.runner import get_runner

from verif.conftest import SEED

from . import build
from .bench import DESIGN


def run_tests(runner, module, preset, options, directory, **arguments):
    """Fail unless `runner`, whose simulator is built, passes every cocotb test of `module`."""
    __tracebackhide__ = True
    results = directory / "results.xml"
    environment = {
        DESIGN: json.dumps([module.__name__, preset, options]),
        "COCOTB_REWRITE_ASSERTION_FILES": "verif/*.py",
        "OPENBLAS_NUM_THREADS": "1",
    }
    crashed = False
    try:
        runner.test(
            module.__name__,
            build.TOP,
            hdl_toplevel_lang="verilog",
            seed=SEED,
            extra_env=environment,
            test_dir=directory,
            results_xml=str(results),
            **arguments,
        )
    except SystemExit:
        crashed = True
    cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    failures = [
        f"{case.get('name')}: {outcome.get('message')}"
        for case in cases
        for outcome in case
        if outcome.tag in ("failure", "error")
    ]
    if crashed or failures or not cases:
        report = "\n".join(failures) or "the simulator did not finish the tests"
        pytest.fail(f"{report}\nRepeat it with SEED={SEED}. The log below has the rest.", pytrace=False)


def run_in_verilator(module, preset, options, directory, waves):
    """`waves` is the FST file to write, or None."""
    __tracebackhide__ = True
    with (
        build.verilog(module.design, preset, options) as source,
        build.executable(source.path, waves=bool(waves)) as simulator,
    ):
        # Registers and RAMs power up with random bits, so that a missing reset shows.
        arguments = ["+verilator+rand+reset+2", f"+verilator+seed+{int(SEED) % (2**31 - 1) + 1}"]
        if waves:
            waves.parent.mkdir(parents=True, exist_ok=True)
            arguments += ["--trace", "--trace-file", os.fspath(waves)]
        runner = get_runner("verilator")
        run_tests(runner, module, preset, options, directory, build_dir=simulator.path, test_args=arguments)
