"""Helpers for the tests of Triton's backend."""

import inspect
import runpy
from textwrap import indent

import torch

DEVICE = "minimaia"
_HEAD = """import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
"""


def on_device(*tensors):
    return [tensor.to(DEVICE) for tensor in tensors]


def assert_equal(got, want):
    torch.testing.assert_close(got.cpu(), want, rtol=0, atol=0, equal_nan=True)


def line_with(kernel, text):
    """The kernel's line that holds `text`, as errors name it."""
    lines, first = inspect.getsourcelines(kernel.fn)
    (number,) = (number for number, line in enumerate(lines, first) if text in line)
    return f"{kernel.__name__} at {inspect.getfile(kernel.fn).rpartition('/')[2]}:{number}"


def kernel_from(folder, parameters, body):
    """Triton reads a kernel's source, so one that a test makes up needs a file."""
    path = folder / f"made_{len(list(folder.iterdir()))}.py"
    path.write_text(f"{_HEAD}def made({parameters}):\n{indent(body, '    ')}\n")
    return runpy.run_path(str(path))["made"]


def mapped(folder, expression, dtype, *operands):
    """`expression` of `a` and `b`, for each element."""
    names = "ab"[: len(operands)]
    loads = "".join(f"{name} = tl.load({name} + i, i < n)\n" for name in names)
    body = f"i = tl.program_id(0) * 1024 + tl.arange(0, 1024)\n{loads}tl.store(out + i, {expression}, i < n)"
    kernel = kernel_from(folder, ", ".join(["out", "n", *names]), body)
    out = torch.empty(len(operands[0]), dtype=dtype, device=DEVICE)
    kernel[(-(-len(out) // 1024),)](out, len(out), *on_device(*operands))
    return out.cpu()
