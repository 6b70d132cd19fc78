"""Icarus Verilog: the one on PATH, or else conda-forge's, installed into the cache."""

import asyncio
import os
import platform
import shutil

import pytest

from minimaia_sim.rtl.cache import Cache, cache_directory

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


def put_on_path(monkeypatch):
    """Skips the test if there is none to be had."""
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
