"""Write the chip as stand-alone Verilog, with a testbench, a C header and a C runtime."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from ..base.files import make_directory, replacing
from ..device.config_file import resolve_config
from ..driver.progress import busy
from ..tools.export import TOP, exported_files
from .common import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=Path, required=True, help=f"gets {TOP}.v and more"
    )


def run(args: argparse.Namespace) -> bool:
    config = resolve_config(args.config)
    make_directory(args.output)
    with busy("writing Verilog"):
        files = exported_files(config)
    # No file takes its place until all are written, so the set is never half old and half new.
    with ExitStack() as drafts:
        for name, text in files.items():
            file = drafts.enter_context(replacing(args.output / name))
            file.write(text.encode())
            file.flush()
    chip, *others = files
    path, size = args.output / chip, len(files[chip])
    result = {"output": str(path), "top": TOP, "config": args.config, "bytes": size, "files": list(files)}
    lines = {"output": f"{path}, {size:,} bytes", "with it": ", ".join(others), "top module": TOP}
    show(args, result, lines | {"config": args.config})
    return True
