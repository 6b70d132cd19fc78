"""Run a compiled program on your own inputs."""

import argparse
import zipfile
from pathlib import Path

from minimaia_hw.spec.errors import ShapeError

from ..base.files import replacing
from ..device.compiled import LoadedProgram, read_program
from ..device.compiled.loaded import encode_inputs
from ..device.config_file import resolve_config
from .arrays import read_array, write_array
from .common import (
    add_backend_arguments,
    check_profile,
    measurement_rows,
    measurements,
    open_device,
    profiled,
    show,
)

DEFAULT_CONFIG = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "program", metavar="PROGRAM", help="from dev.capture() or minimaia.torch.save_program"
    )
    parser.add_argument(
        "inputs",
        metavar="NAME=FILE",
        nargs="*",
        help="each input: a .npy file, or FILE:KEY in .npz, .safetensors or index.json",
    )
    parser.add_argument("-o", "--output", metavar="OUT.npz", type=Path, required=True, help="all its outputs")
    add_backend_arguments(parser, hardware=True)


def run(args: argparse.Namespace) -> bool:
    # Opening the device may take a build, so refuse what can be refused first.
    program, config = read_program(args.program, None if args.config is None else resolve_config(args.config))
    args.config = args.config or "the program's hardware"
    arrays = {}
    for argument in args.inputs:
        name, equals, file_name = argument.partition("=")
        if not equals:
            raise ShapeError(f"an input is NAME=FILE, not {argument!r}")
        if name in arrays:
            raise ShapeError(f"the input {name!r} is given twice")
        arrays[name] = read_array(file_name)
    encode_inputs(program.inputs, arrays)
    check_profile(args)

    with (
        replacing(args.output) as file,
        open_device(config, args) as dev,
    ):
        loaded, before = LoadedProgram(dev.runtime, program), dev.counters()
        with profiled(dev, args.profile, as_json=args.json):
            outputs = loaded(**arrays)
        used = dev.counters() - before
        with zipfile.ZipFile(file, "w") as archive:  # `np.savez` would take some names for its own options.
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    write_array(member, array)  # type: ignore[arg-type]

    shapes = {name: array.shape for name, array in outputs.items()}
    result = {"output": str(args.output), "shapes": shapes, **measurements(args, config, used)}
    listed = "".join(f", {name} {shape}" for name, shape in shapes.items())
    rows = {"program": args.program, **measurement_rows(result, config), "output": f"{args.output}{listed}"}
    show(args, result, rows)
    return True
