"""Loads and stores: pointers, masks, descriptors, types, and accesses that leave their tensor."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import minimaia as mm
from verif.triton_backend.support import DEVICE, assert_equal, line_with, on_device

pytestmark = pytest.mark.usefixtures("strict")
TYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32]
TYPES += [torch.int64, torch.uint64, torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn]


@triton.jit
def copy_2d(x, y, rows, cols, x0, x1, y0, y1, side: tl.constexpr):
    i = tl.program_id(0) * side + tl.arange(0, side)[:, None]
    j = tl.program_id(1) * side + tl.arange(0, side)[None, :]
    inside = (i < rows) & (j < cols)
    tl.store(y + i * y0 + j * y1, tl.load(x + i * x0 + j * x1, inside), inside)


def copy(x, y, side=32):
    copy_2d[[triton.cdiv(size, side) for size in x.shape]](x, y, *x.shape, *x.stride(), *y.stride(), side)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_is_copied_exactly_and_its_neighbours_stay(dtype):
    raw = torch.randint(2 if dtype is torch.bool else 256, (2, 50, 70 * dtype.itemsize), dtype=torch.uint8)
    x, y = raw.view(dtype)
    if dtype.is_floating_point:
        x, y = torch.randn(2, 50, 70).to(dtype)
    source, target = on_device(x, y)
    copy(source[:33, 1:48].T, target[2:49, 3:36])
    y[2:49, 3:36] = x[:33, 1:48].T
    assert torch.equal(target.cpu().view(torch.uint8), y.view(torch.uint8))


@pytest.mark.parametrize("types", [(torch.float16, torch.float32), (torch.float32, torch.float16)], ids=str)
def test_a_transposing_conversion_takes_whole_words(strict, types):
    x, y = torch.randn(64, 64).to(types[0]), torch.empty(64, 64, dtype=types[1], device=DEVICE)
    before = strict.counters()
    copy(x.to(DEVICE).T, y, 64) if types[0] is torch.float16 else copy(x.to(DEVICE), y.T, 64)
    assert_equal(y, x.T.to(types[1]))
    assert (strict.counters() - before).bytes_read < 3 * 4 * 64 * 64


@triton.jit
def shuffle(x, y, sources, targets, keep, n: tl.constexpr):
    i = tl.arange(0, n)
    mask = tl.load(keep + i)
    tl.store(y + tl.load(targets + i), tl.load(x + tl.load(sources + i), mask, -1.0), mask | (i % 2 == 0))


@pytest.mark.parametrize("share", [1.0, 0.9, 0.3])
def test_any_pointers_under_any_mask(everywhere, share):
    x, keep = torch.randn(300), torch.rand(256) < share
    sources, targets = torch.where(keep, torch.randint(300, (256,)), 10**9), torch.randint(500, (256,))

    def job():
        shuffle[(1,)](
            x.to(DEVICE), y := torch.zeros(500, device=DEVICE), *on_device(sources, targets, keep), 256
        )
        return y

    with pytest.warns(UserWarning, match=f"{line_with(shuffle, 'tl.store')} moves its elements one by one"):
        got = everywhere(job, rtl=True)
    want = torch.zeros(500)
    for i in range(256):
        if keep[i] or i % 2 == 0:
            want[targets[i]] = x[sources[i]] if keep[i] else -1
    assert_equal(got, want)


@triton.jit
def lookup(table, ids, y, width, rows: tl.constexpr, cols: tl.constexpr):
    i, j = tl.arange(0, rows), tl.arange(0, cols)[None, :]
    picked = tl.load(table + tl.load(ids + i)[:, None] * width + j, j < width)
    tl.store(y + i[:, None] * width + j, picked, j < width)


def test_loaded_rows_are_one_gather(strict):
    table, ids, y = torch.randn(500, 50), torch.randint(500, (64,)), torch.empty(64, 50, device=DEVICE)
    before = strict.counters()
    lookup[(1,)](*on_device(table, ids), y, 50, 64, 64)
    assert_equal(y, table[ids])
    assert (strict.counters() - before).commands <= 4


@triton.jit
def shift_in_place(x, n, block: tl.constexpr):
    i = tl.program_id(0) * block + tl.arange(0, block)
    later, own = tl.load(x + i + 1, i + 1 < n), tl.load(x + i, i < n)
    tl.store(x + i, later, i < n)
    tl.debug_barrier()
    tl.store(x + n + i, tl.load(x + i, i < n) - own, i < n)


@pytest.mark.parametrize("block", [64, 1 << 15])
def test_loads_see_memory_as_it_was_at_their_line(everywhere, block):
    x = torch.randn(2, n := 3 * block - 5)

    def job():
        shift_in_place[(3,)](y := x.to(DEVICE), n, block)
        return y

    later = torch.cat([x[0, 1:], torch.zeros(1)])
    assert_equal(everywhere(job), torch.stack([later, later - x[0]]))


@triton.jit
def all_write(y, block: tl.constexpr):
    tl.store(y + tl.program_id(0) + tl.arange(0, block), tl.program_id(0).to(tl.float32))


def test_of_two_programs_that_write_an_element_the_later_stays(everywhere):
    def job():
        all_write[(11,)](y := torch.zeros(8202, device=DEVICE), 8192)
        return y

    assert_equal(everywhere(job), torch.arange(8202.0).clamp(max=10))


@triton.jit
def through_descriptors(source, y, rows, cols, side: tl.constexpr):
    target = tl.make_tensor_descriptor(y, [rows, cols], [cols, 1], [side, side])
    at = [tl.program_id(0) * side, tl.program_id(1) * side]
    target.store(at, source.load([at[0] - 4, at[1]]))
    target.atomic_add(at, tl.full((side, side), 1, tl.float32))


@pytest.mark.parametrize("padding", ["zero", "nan"])
def test_descriptors_pad_and_clip(padding):
    x, y = torch.randn(40, 24), torch.zeros(41, 24, device=DEVICE)
    source = TensorDescriptor.from_tensor(x.to(DEVICE), [16, 16], padding)
    through_descriptors[(3, 2)](source, y, 40, 24, 16)
    top = torch.full((4, 24), float("nan") if padding == "nan" else 0)
    assert_equal(y, torch.cat([top + 1, x[:-4] + 1, torch.zeros(1, 24)]))


@triton.jit
def through_addresses(addresses, y, n: tl.constexpr):
    x = tl.load(addresses + tl.arange(0, 2)).to(tl.pointer_type(tl.float32))[:, None] + tl.arange(0, n)
    tl.store(y + tl.arange(0, n), tl.sum(tl.load(x), 0))


def test_addresses_in_a_tensor_are_pointers():
    (a, b), y = on_device(torch.randn(16), torch.randn(20)), torch.empty(16, device=DEVICE)
    through_addresses[(1,)](torch.tensor([a.data_ptr(), b[4:].data_ptr()], device=DEVICE), y, 16)
    assert_equal(y, a.cpu() + b.cpu()[4:])
    with pytest.raises(mm.Error, match="no tensor has the address 0x40"):
        through_addresses[(1,)](torch.tensor([64, 64], device=DEVICE), y, 16)


@triton.jit
def unmasked(x, y, counts, shift, reads_back: tl.constexpr):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    tl.store(counts + tl.program_id(0), 1)
    tl.store(y + i, 1.0)
    if reads_back and tl.load(y + tl.program_id(0) * 16) < tl.load(x):
        return
    tl.store(y + i, tl.load(x + shift + i))


@pytest.mark.parametrize("reads_back", [False, True])
@pytest.mark.parametrize(("shift", "element"), [(0, 60), (-2, -2)])
def test_an_access_outside_its_tensor_names_its_line_and_writes_nothing(shift, element, reads_back):
    x, y, counts = on_device(torch.zeros(100), torch.zeros(64), torch.zeros(4, dtype=torch.int32))
    with pytest.raises(mm.Error) as caught:
        unmasked[(4,)](x[10:70], y, counts, shift, reads_back)
    assert str(caught.value).startswith(f"{line_with(unmasked, 'x + shift')}, tt.load")
    assert f"element {element} of x, which spans 60" in str(caught.value)
    assert not y.cpu().any() and not counts.cpu().any()


def test_a_tensor_on_the_cpu_is_refused_by_name():
    with pytest.raises(mm.Error, match=r"copy_2d at .*: y is on cpu"):
        copy(torch.zeros(4, 4, device=DEVICE), torch.zeros(4, 4))
