"""Multiply your own matrices on the device."""

import argparse
from pathlib import Path

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import FORMATS
from minimaia_hw.spec.rates import rate

from .. import ops
from ..base.files import replacing
from ..device.config_file import resolve_config
from ..driver.progress import busy
from ..ops.products import product_shape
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "a", metavar="A", help="[..., M, K]: a .npy file, or FILE:KEY in .npz, .safetensors or index.json"
    )
    parser.add_argument("b", metavar="B", help="[..., K, N], likewise")
    parser.add_argument("-o", "--output", metavar="C.npy", type=Path, required=True, help="A @ B, as float32")
    parser.add_argument("--transpose-b", action="store_true", help="B is [N, K], as PyTorch stores weights")
    parser.add_argument(
        "--format",
        choices=[name for name in FORMATS if name != "i32"],
        default="bf16",
        metavar="FORMAT",
        help="how the device stores A and B (default: bf16)",
    )
    add_backend_arguments(parser, hardware=True)


def run(args: argparse.Namespace) -> bool:
    config, a, b = resolve_config(args.config), read_array(args.a), read_array(args.b)
    # Opening the device may take a build, so refuse what can be refused first.
    if args.transpose_b and b.ndim != 2:
        raise ShapeError(f"--transpose-b takes a matrix, not shape {b.shape}")
    b_shape = b.shape[::-1] if args.transpose_b else b.shape
    try:
        product_shape(a.shape, b_shape)
    except ShapeError as error:
        fits_turned = b.ndim == 2 and a.shape[-1:] == b_shape[1:]
        advice = f". Try {'without' if args.transpose_b else 'with'} --transpose-b" if fits_turned else ""
        raise ShapeError(f"{error}{advice}") from None
    check_profile(args)

    with (
        replacing(args.output) as file,
        open_device(config, args) as dev,
    ):
        with busy("converting"):
            left, right = dev.tensor(a, args.format), dev.tensor(b, args.format)
        before = dev.counters()
        with profiled(dev, args.profile, as_json=args.json):
            c = (ops.linear(left, right) if args.transpose_b else ops.matmul(left, right)).numpy()
        used = dev.counters() - before
        write_array(file, c)

    measured = measurements(args, config, used, rate(config, left.view.format, right.view.format))
    result = {"output": str(args.output), "shape": c.shape, **measured}
    job = f"{a.shape} @ {b_shape} in {args.format}"
    show(
        args, result, {"job": job, **measurement_rows(result, config), "output": f"{args.output}, {c.shape}"}
    )
    return True
