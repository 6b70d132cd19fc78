"""Running the cocotb tests of a bench's module in a simulator, from pytest."""

import json
import os
from xml.etree import ElementTree

import pytest
from cocotb_tools.runner import get_runner

from verif.conftest import SEED

from . import build, coverage
from .bench import DESIGN

_RESULTS = "results.xml"
# Registers and RAMs power up with random bits, so that a missing reset shows.
RANDOM_POWER_ON = ("+verilator+rand+reset+2", f"+verilator+seed+{int(SEED) % (2**31 - 1) + 1}")


def simulate(runner, module, preset, options, directory, environment=(), first=(), **arguments):
    """Run the cocotb tests of `module`, after importing the modules `first`. Returns the file of results."""
    environment = {
        DESIGN: json.dumps([module.__name__, preset, options]),
        "COCOTB_REWRITE_ASSERTION_FILES": "verif/*.py",
        "OPENBLAS_NUM_THREADS": "1",
        **dict(environment),
    }
    return runner.test(
        [*first, module.__name__],
        build.TOP,
        hdl_toplevel_lang="verilog",
        seed=SEED,
        extra_env=environment,
        test_dir=directory,
        results_xml=str(directory / _RESULTS),
        **arguments,
    )


def failures_in(results):
    """A line for each test that failed, or None if the file tells of no test."""
    cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    failures = [
        f"{case.get('name')}: {outcome.get('message')}"
        for case in cases
        for outcome in case
        if outcome.tag in ("failure", "error")
    ]
    return failures if cases else None


def run_tests(runner, module, preset, options, directory, **arguments):
    """Fail unless `runner`, whose simulator is built, passes every test of `module` and fills every bin."""
    __tracebackhide__ = True
    try:
        failures = failures_in(simulate(runner, module, preset, options, directory, **arguments))
    except (SystemExit, RuntimeError):
        failures = failures_in(directory / _RESULTS) or None
    if failures is None:
        failures = ["the simulator did not finish the tests"]
    elif not failures and not os.environ.get("COCOTB_TEST_FILTER"):
        failures = list(coverage.misses(module, directory / coverage.REPORT))
    if failures:
        report = "\n".join(failures)
        pytest.fail(f"{report}\nRepeat it with SEED={SEED}. The log below has the rest.", pytrace=False)


def run_in_verilator(module, preset, options, directory, waves):
    """`waves` is the FST file to write, or None."""
    __tracebackhide__ = True
    with (
        build.verilog(module.design, preset, options) as source,
        build.executable(source.path, waves=bool(waves)) as simulator,
    ):
        arguments = [*RANDOM_POWER_ON]
        if waves:
            waves.parent.mkdir(parents=True, exist_ok=True)
            arguments += ["--trace", "--trace-file", os.fspath(waves)]
        runner = get_runner("verilator")
        run_tests(runner, module, preset, options, directory, build_dir=simulator.path, test_args=arguments)
