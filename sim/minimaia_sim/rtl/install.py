"""Install conda-forge's Verilator into the current directory.

This runs as a process of its own, so that an interruption stops the downloads at once.
"""

import asyncio
import shutil
import sys
from pathlib import Path

# The whole solution also holds a compiler, Perl and Python: 1.3 GB against these 50 MB.
_PACKAGES = {"verilator", "libstdcxx", "libgcc", "lz4-c", "zlib", "libzlib"}
_WRAPPER = """\
#!/bin/sh
prefix=$(dirname "$(dirname "$0")")
VERILATOR_ROOT="$prefix/share/verilator" exec "$prefix/bin/verilator_bin" "$@"
"""


async def _download(version: str, prefix: Path) -> None:
    import rattler

    downloads = prefix / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [f"verilator={version}", "lz4-c", "zlib"],
        gateway=rattler.Gateway(cache_dir=downloads, client=rattler.Client(timeout=120)),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    wanted = [record for record in records if record.name.normalized in _PACKAGES]
    await rattler.install(wanted, prefix, cache_dir=downloads, show_progress=False)
    shutil.rmtree(downloads)


def _finish(prefix: Path) -> None:
    wrapper = prefix / "wrapper" / "verilator"
    wrapper.parent.mkdir()
    wrapper.write_text(_WRAPPER)
    wrapper.chmod(0o755)
    # FST needs these two libraries. Linking against all of lib/ would also bring in its libstdc++.
    (prefix / "fst").mkdir()
    for library in [*prefix.glob("lib/liblz4.so*"), *prefix.glob("lib/libz.so*")]:
        (prefix / "fst" / library.name).symlink_to(Path("../lib", library.name))


if __name__ == "__main__":
    try:
        asyncio.run(_download(sys.argv[1], Path.cwd()))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
    _finish(Path.cwd())
