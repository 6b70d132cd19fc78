"""A Triton kernel, from its source to its profile on the RTL. It needs `pip install 'minimaia[triton]'`."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import torch
import triton
import triton.language as tl

import minimaia as mm
import minimaia.torch
import minimaia.triton  # From here on, Triton launches on minimaia.

ROWS, COLS = 96, 1000


@triton.jit
def rms_norm(x, weight, y, cols, eps, block: tl.constexpr):
    """Each program normalises one row. The compiler merges the rows of several into its commands."""
    j = tl.arange(0, block)
    row = tl.load(x + tl.program_id(0) * cols + j, mask=j < cols, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / cols + eps)
    result = row * scale * tl.load(weight + j, mask=j < cols)
    tl.store(y + tl.program_id(0) * cols + j, result, mask=j < cols)


x, weight = torch.randn(ROWS, COLS).bfloat16(), torch.randn(COLS).bfloat16()
with mm.Device("tile") as dev, minimaia.torch.use(dev, strict=True):
    operands = x.to("minimaia"), weight.to("minimaia")
    y = torch.empty_like(operands[0])
    with dev.profile() as profile:
        rms_norm[(ROWS,)](*operands, y, COLS, 1e-6, block=triton.next_power_of_2(COLS))
    milliseconds = triton.testing.do_bench(lambda: torch.rms_norm(operands[0], [COLS], operands[1], 1e-6))

torch.testing.assert_close(y.cpu(), torch.rms_norm(x.float(), [COLS], weight.float(), 1e-6).bfloat16())
print(profile.summary())  # One of its tables gives the cycles of each of the kernel's lines.
print(f"\nThe kernel is right, in {profile.cycles:,} cycles. The library's takes {milliseconds * 1000:,.0f}.")
profile.save("profile")  # profile/report.html shows every command, with its line.
