"""Experts, sorting, scatters, bags of embeddings and sampling, in strict mode."""

import pytest
import torch
from torch import nn

import minimaia as mm
from minimaia.torch.generation import Sampler
from verif.benchmarks import families, sparse_work
from verif.torch_backend.models import small

MODES = pytest.mark.parametrize("mode", ["graph", "eager"])


def both(function, *operands):
    """Its results on the device and on the CPU, each followed by the operands' gradients."""
    results = []
    for device in ("minimaia", "cpu"):
        own = [x.detach().to(device).requires_grad_(x.requires_grad) for x in operands]
        y = function(*own)
        if y.requires_grad:
            y.backward(torch.arange(y.numel()).remainder(5).view(y.shape).to(y))
        results.append([y.detach().cpu(), *(x.grad.cpu() for x in own if x.requires_grad)])
    return results


def whole_numbers(*shape):
    """Their sums and products are exact in any order."""
    return torch.randint(-8, 9, shape).float().requires_grad_()


@MODES
@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_family_agrees_with_the_cpu(family, mode, dev):
    model, inputs, want = families.build(family)
    got, _ = families.run(dev, model, inputs, mode, precision="high")
    assert families.error(got, want, "high") < families.BOUNDS["high"]


@pytest.mark.parametrize(
    "family",
    [name if name == "DLRM" else pytest.param(name, marks=pytest.mark.full) for name in families.FAMILIES],
)
def test_a_family_has_the_same_bits_on_the_rtl(family):
    assert families.measure(family)[0] == family


@pytest.mark.parametrize("mode", ["graph", pytest.param("eager", marks=pytest.mark.full)])
@pytest.mark.parametrize("job", sparse_work.JOBS)
def test_a_job_meets_its_target(job, mode):
    figure = sparse_work.JOBS[job](mode)
    assert figure.cycles <= figure.most_cycles


@pytest.mark.parametrize("ends", [[5, 5, 19, 24], [0, 0, 0, 24], [1, 2, 3, 24]], ids=str)
@pytest.mark.parametrize(("a", "b"), [((24, 32), (4, 32, 16)), ((4, 8, 32), (32, 24)), ((8, 24), (24, 16))])
def test_grouped_products_and_their_gradients(a, b, ends, strict):
    offsets = torch.tensor(ends, dtype=torch.int32)
    got, want = both(torch._grouped_mm, whole_numbers(*a), whole_numbers(*b), offsets)
    torch.testing.assert_close(got, want, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("ends", "message"),
    [([6, 4], r"groups that end at \[6, 4\]"), ([[4, 8]], "a vector of"), ([4.0, 8.0], "of integers")],
    ids=["falling", "matrix", "floats"],
)
def test_bad_groups_are_refused(ends, message, strict):
    operands = torch.ones(8, 16), torch.ones(2, 16, 8), torch.tensor(ends)
    with pytest.raises(RuntimeError, match=message):
        torch._grouped_mm(*(x.to("minimaia") for x in operands))


def test_experts_picked_by_index_say_that_they_keep_their_format(dev):
    stack, chosen = nn.Parameter(torch.ones(4, 8, 32).to("minimaia")), torch.tensor([2, 0]).to("minimaia")
    with mm.torch.use(dev, weights="mx9"), pytest.warns(UserWarning, match="float32, not mx9"):
        stack[chosen]


@pytest.mark.parametrize("width", [1, 37, 700])
@pytest.mark.parametrize("pooling", ["sum", "mean", "max"])
def test_ragged_bags_and_their_gradients(pooling, width, strict):
    sizes = torch.tensor([3, 0, 65, 64, 1, 200, 0, 7, 129, 0])
    ids, offsets = torch.randint(50, (sizes.sum(),)), sizes.cumsum(0) - sizes

    def function(table, ids, offsets):
        return nn.functional.embedding_bag(ids, table, offsets, mode=pooling, padding_idx=4)

    torch.testing.assert_close(*both(function, whole_numbers(50, width), ids, offsets))


@pytest.mark.parametrize("count", [0, 90])
def test_the_gradient_of_a_bags_factors(count, strict):
    def function(table, factors, ids, offsets):
        return nn.functional.embedding_bag(
            ids, table, offsets, mode="sum", per_sample_weights=factors, padding_idx=4
        )

    bags = torch.randint(9, (count,)), torch.tensor([0, 0, count // 9, count])
    torch.testing.assert_close(*both(function, whole_numbers(9, 37), whole_numbers(count), *bags))


def test_an_unknown_reduction_is_refused(strict):
    x, index = torch.ones(2).to("minimaia"), torch.tensor([0, 0]).to("minimaia")
    with pytest.raises(RuntimeError, match="not 'max'"):
        x.scatter_reduce(0, index, x, "max")


def test_a_bag_of_more_parts_than_a_bag_holds(strict):
    got, want = both(
        lambda x, i: x.new_ones(2, 3).index_add(0, i, x), whole_numbers(5000, 3), torch.arange(5000) // 4990
    )
    torch.testing.assert_close(got, want, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("ids", "offsets", "error"), [([0, 5], [0], IndexError), ([0, 1], [0, 3], RuntimeError)], ids=str
)
def test_bad_bags_are_refused(ids, offsets, error, strict):
    with pytest.raises(error, match=r"outside a table|offsets"):
        nn.EmbeddingBag(5, 4).to("minimaia")(*(torch.tensor(x).to("minimaia") for x in (ids, offsets)))


@pytest.mark.parametrize("descending", [False, True])
def test_a_sort_is_stable_and_takes_nan_as_largest(descending, strict):
    x = whole_numbers(3, 41, 2).detach()
    x[0, ::5], x[1, 3], x[1, 9] = torch.nan, torch.inf, -torch.inf
    got, want = (own.sort(dim=1, descending=descending, stable=True) for own in (x.to("minimaia"), x))
    torch.testing.assert_close([own.cpu() for own in got], list(want), rtol=0, atol=0, equal_nan=True)


def test_multinomial_draws_as_the_cpu_does(strict):
    weights = torch.rand(20, 30) * (torch.rand(20, 30) < 0.7)
    got, want = both(lambda x: x.multinomial(3, generator=torch.Generator().manual_seed(5)), weights)
    assert torch.equal(*got, *want)
    drawn = torch.tensor([0, 1, 0, 3.0]).to("minimaia").multinomial(2000, replacement=True).cpu()
    assert set(drawn.tolist()) == {1, 3} and 1400 < (drawn == 3).sum() < 1600
    with pytest.raises(RuntimeError, match="element < 0"):
        (-weights).to("minimaia").multinomial(1)


def test_multinomial_never_draws_a_column_with_no_weight(strict, monkeypatch):
    """Even when its random number has rounded to zero."""
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda x, generator: x.copy_(torch.tensor([1, 0, 2])))
    assert torch.tensor([0, 0, 1.0]).half().to("minimaia").multinomial(1).item() == 2


@pytest.mark.parametrize(
    "options",
    [{"top_k": 5}, {"top_k": 0, "top_p": 0.7, "temperature": 0.8}, {"num_beams": 2, "top_k": 9}],
    ids=str,
)
def test_transformers_samples_as_on_the_cpu(options, dev):
    model, inputs = small("llama")
    options = {"max_new_tokens": 3, "do_sample": True, "pad_token_id": 0, **options}
    with mm.torch.use(dev, strict=True, precision="high"):
        results = []
        for device in ("cpu", "minimaia"):
            torch.manual_seed(1)
            results.append(model.to(device).generate(inputs["input_ids"][:1].to(device), **options).tolist())
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ((1, None, 1), [1, 4, 0, 2, 3]),
        ((0.5, None, 1), [1, 16, 0, 4, 9]),
        ((1, 2, 1), [0, 4, 0, 0, 3]),
        ((1, None, 0.75), [0, 4, 0, 2, 3]),
        ((1, 3, 0.75), [0, 4, 0, 0, 3]),
        ((1, 99, 1e-9), [0, 1, 0, 0, 0]),
        ((0, 3, 1), [0, 1, 0, 0, 0]),
    ],
    ids=str,
)
def test_the_sampler_draws_by_the_weights(options, weights):
    sampler, logits = Sampler(*options, seed=0), torch.tensor([1, 4, 0, 2, 3.0]).log()
    shares = torch.stack([sampler(logits) for _ in range(3000)]).bincount(minlength=5) / 3000
    want = torch.tensor(weights) / sum(weights)
    assert torch.equal(shares == 0, want == 0) and (shares - want).abs().max() < 0.03
