"""Faults that users have reported against other backends of Triton."""

import pytest
import torch
import triton
import triton.language as tl

from verif.triton_backend.support import DEVICE, assert_equal, kernel_from, on_device

X = torch.arange(1.0, 1025)
I, J = torch.arange(16)[:, None], torch.arange(16)[None, :]  # noqa: E741
SQUARE = X[:256].reshape(16, 16)
CASES = {
    "a wholly masked block": ("r = tl.load(x + i * 16 + j, i < n - 5, 7.0)", torch.tensor(7.0)),
    "a scalar in a mask": (
        "r = tl.load(x + i * 16 + j, (j < n) & (n > 2), 0.0)\n"
        "r += tl.load(x + i * 16 + j, (j < n) & (n > 9), 1.0)",
        SQUARE * (J < 5) + 1,
    ),
    "a mask from a loop that starts above 0": (
        "r = tl.zeros((16, 16), tl.float32)\n"
        "for k in range(n, 40, 16):\n    r += tl.load(x + i * 64 + k + j, k + j < 40, 0.0)",
        sum(X[I * 64 + k + J] * (k + J < 40) for k in range(5, 40, 16)),
    ),
    "a modulo that does not wrap": ("r = tl.load(x + i * 32 + (j + n) % 32)", X[I * 32 + J + 5]),
    "two modulos": ("r = tl.load(x + (i + 9) % 13 * 32 + (j + 3) % n)", X[(I + 9) % 13 * 32 + (J + 3) % 5]),
    "a permutation": (
        "r = tl.load(x + i * 16 + j).reshape(2, 8, 4, 4).permute(2, 0, 3, 1).reshape(16, 16).T",
        SQUARE.reshape(2, 8, 4, 4).permute(2, 0, 3, 1).reshape(16, 16).T,
    ),
    "masked lanes outside memory": (
        "r = tl.load(x + i + j.to(tl.int64) * (j >= n) * 123456789012, j < n, 2.0)",
        torch.where(J < 5, X[I], 2),
    ),
    "flip": ("r = tl.flip(tl.flip(tl.load(x + i * 16 + j), 1) * 2, 0)", SQUARE.flip(0, 1) * 2),
    "reshapes and broadcasts": (
        "r = (tl.load(x + i).reshape(4, 1, 4) + tl.load(x + j).reshape(4, 4, 1)).reshape(1, 16, 4)\n"
        "r = r.broadcast_to(4, 16, 4).reshape(16, 16)",
        (X[:16].reshape(4, 1, 4) + X[:16].reshape(4, 4, 1)).reshape(16, 4).expand(4, 16, 4).reshape(16, 16),
    ),
    "a masked load with no other": ("r = tl.load(x + i * 16 + j, j < n)", SQUARE * (J < 5)),
}


@pytest.mark.parametrize("name", CASES)
def test_small_kernel(everywhere, tmp_path, name):
    body, want = CASES[name]
    ranges = "i, j = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]"
    kernel = kernel_from(tmp_path, "x, y, n", f"{ranges}\n{body}\ntl.store(y + i * 16 + j, r)")

    def job():
        # What SRAM held before must not show.
        torch.full((1 << 16,), torch.nan, device=DEVICE).neg().cpu()
        kernel[(1,)](X.to(DEVICE), y := torch.empty(16, 16, device=DEVICE), 5)
        return y

    assert_equal(everywhere(job), want.expand(16, 16))


@triton.jit
def normed_embedding(table, ids, y, width, block: tl.constexpr):
    j = tl.arange(0, block)
    row = tl.load(table + tl.load(ids + tl.program_id(0)) * width + j, j < width, 0.0)
    tl.store(y + tl.program_id(0) * width + j, row * tl.rsqrt(tl.sum(row * row) / width), j < width)


def test_an_embedding_inside_a_norm(everywhere):
    table, ids = torch.randn(90, 100), torch.randint(90, (37,))

    def job():
        normed_embedding[(37,)](*on_device(table, ids), y := torch.empty(37, 100, device=DEVICE), 100, 128)
        return y

    torch.testing.assert_close(everywhere(job), torch.rms_norm(table[ids], [100], eps=0), rtol=2e-5, atol=0)


@triton.jit
def centre(x, y, side: tl.constexpr):
    at = tl.arange(0, side)[:, None] * side + tl.arange(0, side)[None, :]
    block = tl.load(x + at) * 2
    tl.store(y + at, block.T - tl.max(block, 0)[None, :] + tl.sum(block, 1)[:, None])


def test_blocks_larger_than_sram(everywhere):
    x = torch.randint(-9, 9, (512, 512)).float()

    def job():
        centre[(1,)](x.to(DEVICE), y := torch.empty(512, 512, device=DEVICE), 512)
        return y

    assert_equal(everywhere(job), 2 * (x.T - x.amax(0) + x.sum(1, keepdim=True)))


@triton.jit
def unrolled(x, y, count: tl.constexpr, block: tl.constexpr):
    total = tl.zeros((block,), tl.float32)
    for k in tl.static_range(count):
        total += tl.load(x + k * block + tl.arange(0, block))
    tl.store(y + tl.arange(0, block), total)


def test_an_unrolled_loop_does_not_keep_every_block(strict):
    x, y = torch.randint(9, (150, 2048)).float(), torch.empty(2048, device=DEVICE)
    before = strict.counters()
    unrolled[(1,)](x.to(DEVICE), y, 150, 2048)
    assert_equal(y, x.sum(0))
    assert (strict.counters() - before).bytes_read < 1.1 * x.nbytes


@triton.jit
def number_the_programs(y):
    tl.store(y + tl.program_id(0), tl.program_id(0))


def test_over_65535_programs(strict):
    number_the_programs[(66_000,)](y := torch.zeros(66_000, dtype=torch.int32, device=DEVICE))
    assert_equal(y, torch.arange(66_000, dtype=torch.int32))
