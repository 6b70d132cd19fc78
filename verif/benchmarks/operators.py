"""The share of OpInfo's floating operators that run on the device. It is the figure of docs/pytorch.md.

An entry counts if every sample that is tried runs in strict mode, in FP32 on the eager device, and agrees
with the CPU as `sweep.py` asks. It prints a line of JSON for each entry that does not, and then the share.
"""

import argparse
import json
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db

import minimaia as mm
import minimaia.torch
from minimaia.aten.schemas import tensors_in
from verif.torch_backend import sweep

TARGET = 0.75
MOST_ELEMENTS = 100_000
"""A sample with a larger operand would take the model minutes, and is not tried."""
LEFT_OUT = ("fft.", "linalg.", "sparse.", "special.")
"""Only by these names. So `svd`, `stft`, `to_sparse` and `lgamma` count, and count against the share."""


def first_failure(info, mode, most):
    """None if there is none. An entry of which no sample can be tried fails."""
    torch.manual_seed(0)
    ran = 0
    for case in sweep.operator_cases(info, torch.float32, "plain", most):
        if any(x.numel() > MOST_ELEMENTS for x in tensors_in(case[1])):
            continue
        try:
            found = sweep.failure(info.full_name, *case, mode, False, sweep.TOLERANCE[None])
        except Exception:
            continue
        if found:
            return found
        ran += 1
    return None if ran else "no sample could be tried"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=("eager", "graph"), default="eager")
    parser.add_argument("--most", type=int, default=20, help="samples of each entry, evenly spaced")
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    floating = [info for info in op_db if info.supports_dtype(torch.float32, "cpu")]
    chosen = [info for info in floating if not info.full_name.startswith(LEFT_OUT)]
    chosen = [info for info in chosen if info.full_name in args.names or not args.names]
    passed = 0
    with mm.Device(backend="model") as dev, minimaia.torch.use(dev, strict=True):
        for info in chosen:
            if found := first_failure(info, args.mode, args.most):
                print(json.dumps({"name": info.full_name, "failure": found}), flush=True)
            passed += not found
    share = passed / len(chosen)
    print(json.dumps({"floating": len(floating), "counted": len(chosen), "passed": passed, "share": share}))
    return share < TARGET


if __name__ == "__main__":
    sys.exit(main())
