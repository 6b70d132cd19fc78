"""The eager device."""

import copy
import io

import pytest
import torch

import minimaia as mm
from minimaia.aten.storages import value_of

pytestmark = pytest.mark.usefixtures("strict")


def both(job):
    """`job` is given a device's name. Its results there must equal those on the CPU."""
    results = []
    for device in ("minimaia", "cpu"):
        torch.manual_seed(0)
        results.append(job(device))
    for got, want in zip(*results, strict=True):
        assert got.device.type == "minimaia"
        torch.testing.assert_close(got.cpu(), want, rtol=0, atol=0, equal_nan=True)


def test_views_cost_nothing(strict):
    x = torch.randn(4, 6).to("minimaia")
    views = [x.t(), x[1:, ::2], x.view(2, 12), x[:, None].expand(4, 3, 6), x.unfold(1, 2, 2), x.diagonal()]
    assert all(view.untyped_storage() is x.untyped_storage() for view in views)
    assert strict.counters().commands == 0


def test_in_place_operators_reach_every_alias():
    def job(device):
        x = torch.randn(4, 6).to(device)
        row, column, before = x[1], x[:, 2], x + 0
        row.mul_(2)
        column += x[:, 3]
        x[2:, ::2].zero_()
        x.t()[0, 1:3] = torch.tensor([7.0, 8.0])
        x.relu_()
        torch.add(before[0], 1, out=x[3])
        x[x > 1.5] = -1
        return x, row, column, before

    both(job)


def test_a_write_may_overlap_what_it_reads():
    x = torch.arange(9000.0).view(90, 100)
    y = x.to("minimaia")
    y[1:] = y[:-1]
    y[:, :90] += y[:, :90].t()
    x[1:] = x[:-1].clone()
    x[:, :90] += x[:, :90].t().clone()
    assert torch.equal(y.cpu(), x)


def test_integers_and_booleans():
    def job(device):
        ids, x = torch.tensor([[3, 0, 2**40], [1, 1, -5]]).to(device), torch.randn(2, 3).to(device)
        keep = (ids > 0) & (x > -1)
        ids[0] += 2**33
        best = x.argmax(1)
        best[1] = 2**35
        ids[1] = x.new_full([3], 2**40 + 1, dtype=torch.int64)
        return ids.cumsum(1), keep, torch.where(keep, x, 0), x * keep, best, (x * 1e12).long(), x.bool()

    both(job)


@pytest.mark.parametrize(
    "function", [torch.Tensor.float, lambda n: n * 0.5, lambda n: n + torch.ones(()).to(n.device)]
)
def test_an_integer_beyond_32_bits_never_wraps(function, strict):
    large = torch.tensor([1, 2**32 + 5])
    with pytest.raises(mm.Error, match="beyond the device's 32 bits"):
        function(large.to("minimaia"))
    assert function(large.to("minimaia")[:1]).item() == function(large[:1]).item()
    with mm.torch.use(strict), pytest.warns(UserWarning, match="32 bits"):
        assert torch.equal(function(large.to("minimaia")).cpu(), function(large))


def test_tensors_print_copy_save_and_change_type():
    x = torch.arange(4.0).to("minimaia") * 2
    assert str(x) == "tensor([0., 2., 4., 6.], device='minimaia:0')"
    twin, file = copy.deepcopy(x), io.BytesIO()
    torch.save(x, file)
    x.view(torch.int32)[0] = 0x3F80_0000
    assert (x + 0).tolist() == [1, 2, 4, 6] and twin.tolist() == [0, 2, 4, 6]
    assert (torch.load(io.BytesIO(file.getvalue())) + 1).tolist() == [1, 3, 5, 7]
    assert x.resize_(6)[:4].tolist() == [1, 2, 4, 6]


def test_inference_mode_and_unsigned_integers():
    x, large = torch.ones(2, 4, device="minimaia"), torch.tensor([2**32 - 256], dtype=torch.uint32)
    with torch.inference_mode():
        y = torch.nn.functional.layer_norm(x, [4], x[0], x[1]) + large.to("minimaia").float()
    assert (y - 2**32).tolist() == [[-256] * 4] * 2


def test_bad_operands_raise_as_in_pytorch():
    x = torch.ones(2, 3, device="minimaia")
    for bad, error in [
        (lambda: x @ x, RuntimeError),
        (lambda: x + torch.ones(3), RuntimeError),
        (lambda: x @ x.t().bfloat16(), RuntimeError),
        (lambda: x[0].add_(x), RuntimeError),
        (lambda: x[:1].expand(2, 3).add_(1), RuntimeError),
        (lambda: x.long().add_(0.5), RuntimeError),
        (lambda: x[torch.tensor([2])], IndexError),
        (lambda: torch.embedding(x, torch.tensor([2**32], device="minimaia")), mm.Error),
        (lambda: torch.embedding(x, torch.tensor([-1], device="minimaia")), IndexError),
        (lambda: x.to("minimaia:1"), RuntimeError),
    ]:
        with pytest.raises(error):
            bad()
    assert x.sum().item() == 6


def test_memory_is_freed_and_running_out_is_an_error():
    with mm.Device(mm.Config(memory_mib=1), "model") as small, mm.torch.use(small):
        x = torch.ones(60_000, device="minimaia")
        for _ in range(8):
            x = x + 1
        with pytest.raises(mm.OutOfMemoryError):
            x.repeat(8)
        assert x[-1].item() == 9


def test_tensors_outlive_their_device_and_follow_to_the_next():
    with mm.Device(backend="model") as first, mm.torch.use(first):
        x = torch.ones(3, device="minimaia") + 1
    assert (x * x).tolist() == [4, 4, 4]


def test_a_tensor_that_was_lost_with_its_device_keeps_no_other_from_outliving():
    with mm.Device(backend="model") as first, mm.torch.use(first):
        lost = torch.ones(3, device="minimaia") + 1
        first.close()
    with mm.Device(backend="model") as second, mm.torch.use(second):
        x = torch.ones_like(lost) + 2
    assert x.tolist() == [3, 3, 3]


def test_tensors_outlive_a_block_that_fails():
    with pytest.raises(mm.Error, match="lgamma"), mm.Device(backend="model") as dev:
        with mm.torch.use(dev, strict=True):
            x = torch.ones(3, device="minimaia") + 1
            x.lgamma()
    assert x.tolist() == [2, 2, 2]


@pytest.mark.filterwarnings("ignore:minimaia")
def test_conjugates_and_upsampling(strict):
    def job(device):
        z, image = torch.randn(3, dtype=torch.complex64).to(device), torch.randn(1, 2, 3, 3).to(device)
        written = z.clone()
        written.conj().imag.copy_(z.real)
        larger = torch.nn.functional.interpolate(image, scale_factor=2)
        return z.conj() * 2, z.conj().imag + 1, written, larger

    with mm.torch.use(strict):
        both(job)


@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.AdamW])
@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_training_steps_follow_the_cpu(mode, optimiser, strict):
    nn = torch.nn
    model = nn.Sequential(
        nn.Linear(12, 20), nn.LayerNorm(20), nn.GELU(), nn.Linear(20, 9), nn.ReLU(), nn.Linear(9, 3)
    )
    x, labels = torch.randn(16, 12), torch.randint(3, (16,))

    def train(own, device, wrap):
        def loss_of(x, labels):
            return nn.functional.cross_entropy(own(x), labels)

        stepper, loss_of, losses, gradients = (
            optimiser(own.to(device).parameters(), 0.02),
            wrap(loss_of),
            [],
            [],
        )
        for _ in range(3):
            stepper.zero_grad()
            (loss := loss_of(x.to(device), labels.to(device))).backward()
            gradients.append(torch.cat([p.grad.cpu().flatten() for p in own.parameters()]))
            stepper.step()
            losses.append(loss.item())
        return losses, gradients[0]

    expected, exact = train(copy.deepcopy(model), "cpu", lambda f: f)
    wrap = torch.compile(backend="minimaia") if mode == "graph" else lambda f: f
    losses, gradient = train(model, "cpu" if mode == "graph" else "minimaia", wrap)
    assert losses == pytest.approx(expected, rel=0.005) and losses[2] < losses[0]
    assert (gradient - exact).norm() < 0.05 * exact.norm()
    assert strict.counters().macs >= 3 * 16 * (2 * 12 * 20 + 3 * 20 * 9 + 3 * 9 * 3)


def test_dropout_keeps_what_its_gradient_keeps():
    x = torch.ones(2000, device="minimaia", requires_grad=True)
    y = torch.nn.functional.dropout(x, 0.75)
    y.sum().backward()
    assert set(y.tolist()) == {0, 4} and 400 < (y > 0).sum().item() < 600
    assert torch.equal(x.grad.cpu(), y.detach().cpu())
    assert 400 < torch.empty(2000, device="minimaia").bernoulli_(0.25).sum().item() < 600


@pytest.mark.parametrize("compare", [torch.eq, torch.lt, torch.ge])
def test_a_comparison_with_bf16_rounds_the_other_operand_as_on_the_cpu(compare):
    x = torch.tensor([0.1, -0.1, 256, 260, torch.inf]).bfloat16()
    scalars = map(torch.tensor, [0.1, -0.1, 257.0, 259.0, 3.4e38, torch.nan])
    for other in (*scalars, torch.tensor([0, 0, 257, 259, 1]), torch.full((5,), 0.1)):
        for a, b in ((x, other), (other, x), (x[0], other)):
            assert torch.equal(compare(a.to("minimaia"), b.to("minimaia")).cpu(), compare(a, b)), (a, b)


@pytest.mark.parametrize("compare", [torch.eq, torch.lt])
def test_a_comparison_with_float16_rounds_the_other_operand_too(compare):
    x = torch.tensor([0.1, -0.1, 2048, 2052, 65504, torch.inf, 0, 2**-23]).half()
    numbers = [0.1, -0.1, 2049.0, 2051.0, 65519.0, 65520.0, 3e38, 2**-25, 1.5 * 2**-24, torch.nan, -torch.inf]
    for other in (*map(torch.tensor, numbers), torch.tensor([0, 0, 2049, 2051, 65519, 65520, 0, 0])):
        for a, b in ((x, other), (other, x)):
            assert torch.equal(compare(a.to("minimaia"), b.to("minimaia")).cpu(), compare(a, b)), (a, b)
    assert torch.equal(compare(x.to("minimaia"), 2051).cpu(), compare(x, 2051))


def test_flip_keeps_the_strides():
    x = torch.randn(2, 3, 4).permute(2, 0, 1)
    result, expected = x.to("minimaia").flip(0, -1), x.flip(0, -1)
    assert result.stride() == expected.stride() and torch.equal(result.cpu(), expected)


@torch.no_grad()
def test_a_table_changed_on_the_device_still_takes_its_format():
    table = torch.nn.Embedding(4, 8)
    expected = (table.weight * 3).bfloat16().float()
    with mm.torch.use(weights="bf16", strict=True):
        table.to("minimaia").weight.mul_(3)
        assert torch.equal(table(torch.arange(4, device="minimaia")).cpu(), expected)


def test_writing_part_of_a_lost_tensor_does_not_revive_the_rest(strict):
    row, backend = torch.ones(8).to("minimaia"), strict.runtime.driver.backend
    cache = row.expand(4, 8) * 2
    backend.inject_bus_fault(value_of(cache).buffer.device.view.address, 128, "slverr")
    with pytest.raises(mm.DeviceError, match="faulted"):
        cache.cpu()
    backend.clear_bus_faults()
    strict.reset()
    with pytest.raises(mm.DeviceError, match="never computed"):
        cache[0] = row
        cache.cpu()
    assert cache.fill_(3).cpu().tolist() == [[3] * 8] * 4
