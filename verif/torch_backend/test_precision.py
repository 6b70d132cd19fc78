"""`use(precision="high")`, against float64 on the CPU."""

import copy

import pytest
import torch
from torch import nn

import minimaia as mm

MODES = pytest.mark.parametrize("mode", ["eager", "graph"])


class Batched(nn.Module):
    def forward(self, x):
        return (x * 3) @ x[:1].mT


class Attention(nn.Module):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, x.flip(2), x, is_causal=True)


LAYERS = {
    "feed-forward": (lambda: nn.Sequential(nn.Linear(40, 70), nn.ReLU(), nn.Linear(70, 9)), (2, 5, 40)),
    "batched": (Batched, (3, 7, 20)),
    "convolutions": (
        lambda: nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 6, 2, 2, groups=2)),
        (2, 3, 7, 6),
    ),
    "depthwise": (lambda: nn.Conv1d(4, 8, 3, groups=4), (2, 4, 9)),
    "attention": (Attention, (1, 2, 9, 16)),
}


def run(mode, model, x):
    if mode == "graph":
        return torch.compile(model, backend="minimaia")(x)
    return copy.deepcopy(model).to("minimaia")(x.to("minimaia")).cpu()


def error(result, expected):
    return ((result - expected).norm() / expected.norm()).item()


@MODES
@pytest.mark.parametrize("name", LAYERS)
def test_layers_keep_about_16_bits(dev, mode, name):
    model, x = LAYERS[name][0](), torch.randn(LAYERS[name][1])
    expected, errors = copy.deepcopy(model).double()(x.double()), {}
    for precision in ("default", "high"):
        with torch.no_grad(), mm.torch.use(dev, strict=True, precision=precision):
            errors[precision] = error(run(mode, model, x), expected)
    assert errors["high"] < 2**-15 and errors["default"] > 2**-11


@MODES
@pytest.mark.parametrize("name", ["feed-forward", "attention"])
def test_gradients_do_too(dev, mode, name):
    model, x = LAYERS[name][0](), torch.randn(LAYERS[name][1], requires_grad=True)
    (expected,) = torch.autograd.grad(copy.deepcopy(model).double()(x.double()).square().sum(), x)
    with mm.torch.use(dev, strict=True, precision="high"):
        (result,) = torch.autograd.grad(run(mode, model, x).square().sum(), x)
    assert error(result, expected) < 2**-14


@MODES
@pytest.mark.parametrize(
    ("dtype", "weights"), [(torch.float32, None), (torch.float16, None), (torch.float32, "mx6")], ids=str
)
def test_a_layer_has_the_bits_of_the_op(dev, mode, dtype, weights):
    layer, x = nn.Linear(50, 20, bias=False, dtype=dtype), torch.randn(9, 50, dtype=dtype)
    with torch.no_grad(), mm.torch.use(dev, strict=True, weights=weights, precision="high"):
        result = run(mode, layer, x)
    format = "f16" if dtype is torch.float16 else "f32"
    factors = dev.tensor(x, format), dev.tensor(layer.weight, weights or format)
    assert result.tolist() == mm.ops.linear(*factors, format=format, precision="high").numpy().tolist()


def test_quantised_filters_are_split_as_they_are_stored(dev):
    layer, x = nn.Conv2d(5, 4, 3), torch.randn(1, 5, 6, 6).bfloat16().float()
    results = []
    for precision in ("default", "high"):
        with torch.no_grad(), mm.torch.use(dev, strict=True, weights="mx4", precision=precision):
            results.append(run("eager", layer, x))
    assert error(*results) < 2**-20


def test_another_precision_is_refused(dev):
    with pytest.raises(mm.Error, match="precision must be"), mm.torch.use(dev, precision="low"):
        pass
