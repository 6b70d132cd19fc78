"""Reductions, scans, sorting and atomics."""

import pytest
import torch
import triton
import triton.language as tl

import minimaia as mm
from verif.triton_backend.support import DEVICE, assert_equal, kernel_from, line_with, on_device

SHAPE = 4, 8, 32
ALONG_AXES = {
    "tl.sum(x, {})": torch.sum,
    "tl.max(x, {})": torch.amax,
    "tl.argmin(x, {})": torch.argmin,
    "tl.cumsum(x, {})": torch.cumsum,
    "tl.cumsum(x, {}, reverse=True)": lambda x, axis: x.flip(axis).cumsum(axis).flip(axis),
    "tl.gather(x, tl.abs(x).to(tl.int32) % 4, {})": lambda x, axis: x.gather(axis, x.abs().long() % 4),
}


def of_block(folder, expression, x, shape):
    load = f"x = tl.load(source + tl.arange(0, {x.numel()})).reshape{tuple(x.shape)}"
    store = f"tl.store(y + tl.arange(0, {shape.numel()}), ({expression}).reshape({shape.numel()}))"
    kernel = kernel_from(folder, "source, y", f"{load}\n{store}")

    def job():
        kernel[(1,)](x.to(DEVICE), y := torch.empty(shape, dtype=x.dtype, device=DEVICE))
        return y

    return job


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
@pytest.mark.parametrize("expression", ALONG_AXES)
def test_along_every_axis(everywhere, tmp_path, expression, dtype):
    x = torch.randint(-9, 9, SHAPE).to(dtype)
    for axis in range(3):
        want = ALONG_AXES[expression](x, axis).to(dtype)
        assert_equal(everywhere(of_block(tmp_path, expression.format(axis), x, want.shape)), want)


def test_sort_and_histogram(everywhere, tmp_path):
    x = torch.randn(4, 32)
    assert_equal(everywhere(of_block(tmp_path, "tl.sort(x)", x, x.shape), rtl=True), x.sort().values)
    x = torch.randint(20, (256,), dtype=torch.int32)
    want = x.bincount()[:16].int()
    assert_equal(everywhere(of_block(tmp_path, "tl.histogram(x, 16)", x, want.shape)), want)


@triton.jit
def compose(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def pool(count, mean, other_count, other_mean):
    if count + other_count == 0:
        return count, mean
    return count + other_count, (count * mean + other_count * other_mean) / (count + other_count)


@triton.jit
def recurrence(gates, inputs, states, means, n, block: tl.constexpr):
    i = tl.arange(0, block)
    at = tl.program_id(0) * n + i
    _, h = tl.associative_scan((tl.load(gates + at, i < n), tl.load(inputs + at, i < n)), 0, compose)
    tl.store(states + at, h, i < n)
    tl.store(means + tl.program_id(0), tl.reduce(((i < n).to(tl.float32), h), 0, pool)[1])


def test_functions_of_several_operands(strict):
    gates, inputs = torch.rand(5, 45), torch.randn(5, 45)
    states, means = on_device(torch.zeros(5, 45), torch.zeros(5))
    recurrence[(5,)](*on_device(gates, inputs), states, means, 45, 128)
    for step in range(1, 45):
        inputs[:, step] += gates[:, step] * inputs[:, step - 1]
    torch.testing.assert_close(states.cpu(), inputs)
    torch.testing.assert_close(means.cpu(), inputs.mean(1))


@pytest.mark.parametrize("other", ["0.0", "3.0", "-float('inf')", "float('nan')"])
def test_padding_counts_in_a_reduction_as_the_kernel_wrote_it(everywhere, tmp_path, other):
    body = f"""j = tl.arange(0, 128)
r = tl.load(x + tl.program_id(0) * n + j, j < n - tl.program_id(0), {other})
top = tl.max(r)
results = tl.join(tl.join(top, tl.sum(r * 2)), tl.join(tl.min(r + 1), tl.sum(tl.exp2(r - top))))
tl.store(y + tl.program_id(0) * 4 + tl.arange(0, 4), results.reshape(4))"""
    kernel, x = kernel_from(tmp_path, "x, y, n", body), torch.randint(-3, 3, (6, 70)).float()
    x[5] = -torch.inf

    def job():
        kernel[(6,)](x.to(DEVICE), y := torch.empty(6, 4, device=DEVICE), 70)
        return y

    r = torch.where(torch.arange(128) < 70 - torch.arange(6)[:, None], x.repeat(1, 2)[:, :128], eval(other))
    top, low = (torch.where(r.isnan(), r[:, :1], r).aminmax(dim=1))[::-1]
    assert_equal(
        everywhere(job), torch.stack([top, low + 1, 2 * r.sum(1), (r - top[:, None]).exp2().sum(1)], 1)
    )


@triton.jit
def scatter_add(ids, values, totals, found, block: tl.constexpr):
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(found + i, tl.atomic_add(totals + tl.load(ids + i), tl.load(values + i), i % 7 != 0), i % 7 != 0)


@pytest.mark.filterwarnings("ignore:.*one by one")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32, torch.int64], ids=str)
def test_atomics_take_effect_in_program_order(everywhere, dtype):
    ids, values = torch.randint(12, (320,)), torch.randint(1, 5, (320,)).to(dtype)

    def job():
        both = torch.zeros(332, dtype=dtype).to(DEVICE)
        scatter_add[(5,)](*on_device(ids, values), both[:12], both[12:], 64)
        return both

    want = torch.zeros(332, dtype=dtype)
    for i in (i for i in range(320) if i % 7):
        want[12 + i] = want[ids[i]]
        want[ids[i]] += values[i]
    assert_equal(everywhere(job), want)


@triton.jit
def under_a_lock(lock, x, totals, top, groups, releases: tl.constexpr):
    row, j = tl.program_id(0), tl.arange(0, 64)
    values = tl.load(x + row * 64 + j)
    tl.atomic_max(top, tl.max(values))
    while tl.atomic_cas(lock + row % groups, 0, 1) == 1:
        pass
    own = totals + row % groups * 64 + j
    tl.store(own, tl.load(own) + values)
    if releases:
        tl.atomic_xchg(lock + row % groups, 0)


def test_a_lock_is_taken_at_once(everywhere):
    x = torch.randn(30, 64) - 5

    def job(releases=True):
        lock, totals = torch.zeros(3, dtype=torch.int32, device=DEVICE), torch.zeros(4, 64, device=DEVICE)
        totals[3] = -9
        under_a_lock[(30,)](lock, x.to(DEVICE), totals, totals[3], 3, releases)
        return totals

    got = everywhere(job, rtl=True)
    assert_equal(got[:3], sum(x.view(10, 3, 64)))
    assert got[3, 0] == x.max()
    with pytest.raises(mm.Error, match=f"{line_with(under_a_lock, 'while')}.* waits for ever"):
        everywhere(lambda: job(releases=False))


@pytest.mark.parametrize("rows", [4, 64])
def test_a_column_that_is_read_in_two_parts(everywhere, tmp_path, rows):
    body = f"""i = tl.arange(0, {rows})[:, None]
tops = tl.max(tl.load(x + i * 16 + tl.arange(0, 16)[None, :]), 1, keep_dims=True)
squares = tops * tops
tl.store(y + i, squares, i < 1)
tl.store(y + {rows} + i, squares)"""
    kernel, x = kernel_from(tmp_path, "x, y", body), torch.randn(rows, 16)

    def job():
        kernel[(1,)](x.to(DEVICE), y := torch.zeros(2, rows, device=DEVICE))
        return y[1]

    assert_equal(everywhere(job), x.amax(1) ** 2)


def test_a_loop_that_waits_for_a_float_raises(strict, tmp_path):
    kernel = kernel_from(tmp_path, "flag", "while tl.load(flag, volatile=True) == 0:\n    pass")
    with pytest.raises(mm.Error, match="waits for ever"):
        kernel[(1,)](torch.zeros(1, device=DEVICE))
