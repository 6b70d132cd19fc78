"""The whole-chip bench in a four-state simulator, where every register and RAM powers up as X."""

import asyncio
import os
import platform
import shutil

import pytest
from cocotb_tools.runner import get_runner

from minimaia_sim.rtl.cache import Cache, cache_directory
from verif.benches import test_chip as bench
from verif.benches.kit import build, launch

VERSION = "13"


async def install(prefix):
    import rattler

    downloads = prefix / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [f"iverilog={VERSION}"],
        gateway=rattler.Gateway(cache_dir=downloads, client=rattler.Client(timeout=120)),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    # The cache renames the directory when it is complete, and Icarus holds the path to its own parts.
    final = prefix.with_suffix("")
    await rattler.install(
        records, prefix, cache_dir=downloads, show_progress=False, alternative_target_prefix=final
    )
    shutil.rmtree(downloads)


@pytest.fixture
def icarus(monkeypatch):
    """cocotb's runner for the Icarus Verilog on PATH, or else for conda-forge's, installed into the cache."""
    if not shutil.which("iverilog"):
        tools, name = (
            Cache(cache_directory() / "tools", limit=1 << 30),
            f"iverilog-{VERSION}-{platform.machine()}",
        )
        try:
            with tools.get(name, lambda prefix: asyncio.run(install(prefix))) as entry:
                monkeypatch.setenv("PATH", str(entry.path / "bin"), prepend=os.pathsep)
        except Exception as error:
            pytest.skip(f"iverilog is not on PATH, and conda-forge's could not be installed: {error}")
    monkeypatch.delenv("WAVES", raising=False)
    return get_runner("icarus")


@pytest.mark.full
def test_no_unknown_reaches_a_port_or_a_result(icarus, tmp_path, monkeypatch):
    # Bytes of `wdata` that no strobe marks may be X. The bench checks the others itself.
    monkeypatch.setenv("COCOTB_RESOLVE_X", "ones")
    with build.verilog(bench.design, "fpga", {}) as source:
        sources = [source.path / "dut.v"]
        icarus.build(sources=sources, hdl_toplevel=build.TOP, build_dir=tmp_path, timescale=("1ns", "1ns"))
    launch.run_tests(icarus, bench, "fpga", {}, tmp_path)
