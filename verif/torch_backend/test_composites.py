"""Resizes, pools, convolutions, remainders and stock layers, with their gradients, in strict mode."""

import math
from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

import minimaia as mm
from minimaia.aten.schemas import mapped, tensors_in

MODES = pytest.mark.parametrize("mode", ["graph", "eager"])
PADDING = torch.tensor([[0, 0, 0, 1, 1], [0, 0, 0, 0, 1]]).bool()


def run(mode, function, *args, **kwargs):
    if mode == "graph":
        return torch.compile(function, backend="minimaia")(*args, **kwargs)
    if mode == "eager":
        function = deepcopy(function).to("minimaia") if isinstance(function, nn.Module) else function
        args, kwargs = mapped((args, kwargs), torch.Tensor, lambda x: x.to("minimaia"))
    return function(*args, **kwargs)


def agree(mode, function, *args, tolerance, **kwargs):
    """So do the gradients of the operands that require them."""

    def outcome(mode):
        results = list(tensors_in(run(mode, function, *args, **kwargs)))
        if inputs := [x for x in args if x.requires_grad]:
            pull = torch.arange(results[0].numel()).cos().bfloat16().float().view(results[0].shape)
            results += torch.autograd.grad(results[0], inputs, pull.to(results[0].device))
        return [x.detach().cpu() for x in results]

    torch.testing.assert_close(outcome(mode), outcome("cpu"), rtol=tolerance, atol=tolerance, equal_nan=True)


def data(*shape):
    """Products do not round these."""
    return torch.randn(shape).bfloat16().float().requires_grad_()


@MODES
@pytest.mark.parametrize(
    ("function", "image"),
    [
        (partial(functional.interpolate, scale_factor=1.7), (5, 6)),
        (partial(functional.interpolate, size=(3, 7, 4), mode="nearest-exact"), (4, 5, 6)),
        (partial(functional.interpolate, size=11, mode="linear", align_corners=True), (5,)),
        (partial(functional.interpolate, scale_factor=(0.6, 2.3), mode="bilinear"), (7, 4)),
        (partial(functional.interpolate, size=(9, 3), mode="bicubic"), (5, 6)),
        (partial(functional.interpolate, size=(3, 7, 1), mode="trilinear"), (4, 5, 6)),
        (partial(functional.interpolate, size=(3, 7), mode="area"), (8, 5)),
        (partial(functional.interpolate, size=(3, 7), mode="bilinear", antialias=True), (10, 5)),
        (partial(functional.interpolate, size=(3, 7), mode="bicubic", antialias=True), (10, 5)),
        (partial(functional.adaptive_avg_pool3d, output_size=(2, None, 4)), (5, 3, 6)),
        (partial(functional.adaptive_max_pool1d, output_size=3, return_indices=True), (8,)),
        (partial(functional.avg_pool2d, kernel_size=3, stride=2, padding=1, ceil_mode=True), (6, 7)),
        (
            partial(functional.avg_pool3d, kernel_size=(2, 3, 2), padding=1, count_include_pad=False),
            (4, 5, 6),
        ),
        (partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1), (6, 7)),
        (
            lambda x: functional.max_pool3d(x.round() + x - x.detach(), 2, 1, 1, 2, return_indices=True),
            (4, 5, 3),
        ),
        (lambda x: functional.max_unpool2d(*functional.max_pool2d(x, 2, return_indices=True), 2), (4, 6)),
        (partial(functional.lp_pool2d, norm_type=2, kernel_size=2), (4, 6)),
    ],
)
def test_resizes_and_pools(mode, function, image, strict):
    agree(mode, function, data(2, 3, *image), tolerance=2e-5)


@pytest.mark.parametrize("antialias", [False, True])
def test_an_axis_that_keeps_its_length_is_not_resized(antialias, strict):
    resize = partial(functional.interpolate, scale_factor=1.1, mode="bilinear", antialias=antialias)
    agree("eager", resize, torch.randn(1, 2, 4, 14), tolerance=2e-5)


@pytest.mark.parametrize("kind", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(kind, padding, strict):
    x, grid = torch.randn(2, 3, 4, 5), torch.randn(2, 3, 6, 2) * 2
    for corners in (False, True):
        options = {"mode": kind, "padding_mode": padding, "align_corners": corners}
        agree("eager", partial(functional.grid_sample, **options), x, grid, tolerance=2e-5)


@MODES
@pytest.mark.parametrize(
    ("function", "image", "filters", "options"),
    [
        (functional.conv1d, (11,), (6, 4, 3), {"stride": 3, "padding": 2}),
        (
            functional.conv2d,
            (7, 8),
            (6, 2, 3, 2),
            {"stride": (2, 1), "padding": 1, "dilation": (1, 2), "groups": 2},
        ),
        (functional.conv2d, (6, 5), (4, 1, 3, 3), {"padding": 1, "groups": 4}),
        (functional.conv2d, (6, 5), (6, 4, 1, 1), {"stride": 2}),
        (
            functional.conv3d,
            (5, 4, 6),
            (6, 4, 2, 3, 2),
            {"stride": (2, 1, 2), "padding": 1, "dilation": (2, 1, 1)},
        ),
        (functional.conv_transpose1d, (5,), (4, 6, 4), {"stride": 4, "dilation": 2, "output_padding": 3}),
        (
            functional.conv_transpose2d,
            (4, 5),
            (4, 3, 4, 3),
            {"stride": (2, 3), "padding": (1, 3), "groups": 2},
        ),
        (functional.conv_transpose3d, (2, 3, 2), (4, 6, 2, 2, 3), {"stride": (2, 1, 1)}),
    ],
)
def test_convolutions(mode, function, image, filters, options, strict):
    bias = data(function(x := data(2, 4, *image), w := data(*filters), **options).shape[1])
    agree(mode, partial(function, **options), x, w, bias, tolerance=2e-5)


def test_a_transposed_convolution_multiplies_no_zeros_between_pixels(strict):
    run(
        "eager",
        partial(functional.conv_transpose2d, stride=2),
        torch.randn(1, 16, 8, 8),
        torch.randn(16, 16, 2, 2),
    )
    assert strict.counters().macs == 16 * 16 * 8 * 8 * 2 * 2


EDGES = torch.tensor(
    [0, -0.0, 1e-45, 3e-39, 0.1, -0.3, 1, -1, 41, 4100, 1e20, -3e38, math.inf, -math.inf, math.nan]
)


@pytest.mark.parametrize(
    "function",
    [
        torch.remainder,
        torch.floor_divide,
        partial(torch.div, rounding_mode="floor"),
        partial(torch.div, rounding_mode="trunc"),
        torch.fmod,
        torch.fmax,
        torch.copysign,
    ],
)
def test_exact_functions_of_two(function, strict):
    """One at a time on the CPU, whose vectorised `fmod` gives NaN where the quotient overflows."""
    want = torch.tensor([[function(a, b) for b in EDGES] for a in EDGES])
    got = run("eager", function, EDGES[:, None], EDGES).cpu()
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "name", ["acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cosh", "hypot", "sinh"]
)
def test_inverse_and_hyperbolic_functions(name, strict):
    x = torch.cat([EDGES, torch.linspace(-1, 1, 101), torch.randn(100) * 20])
    args = (x[:, None], x) if name in ("atan2", "hypot") else (x,)
    want = getattr(torch, name)(*(x.double() for x in args)).float()
    got = run("eager", getattr(torch, name), *args).cpu()
    torch.testing.assert_close(got, want, rtol=2**-16, atol=2**-126, equal_nan=True)


def test_the_tangent_near_its_poles_and_zeros(strict):
    x = (torch.arange(-60, 61) * (math.pi / 2))[:, None] + torch.tensor([0, 1e-4, -0.01, 0.7, -0.78])
    torch.testing.assert_close(
        run("eager", torch.tan, x).cpu(), x.double().tan().float(), rtol=2**-16, atol=0
    )


@MODES
def test_fake_quantisation(mode, strict):
    x, scales, zeros = data(3, 40), torch.tensor([0.1, 0.03, 0.25]), torch.tensor([0, 3, -2]).int()
    agree(mode, lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 1, -8, 7), x, tolerance=0)
    for function in (
        lambda x, scales, zeros: torch.fake_quantize_per_tensor_affine(x, scales[1], zeros[1], -8, 7),
        lambda x, scales, zeros: torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -8, 7),
    ):
        agree(mode, function, x, scales, zeros, tolerance=0)


@MODES
@pytest.mark.parametrize(
    ("options", "masks"),
    [
        ({}, {}),
        ({"activation": "gelu"}, {"src_key_padding_mask": PADDING}),
        ({"norm_first": True}, {"mask": torch.ones(5, 5).triu(1).bool(), "src_key_padding_mask": PADDING}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*nested")
@torch.no_grad()
def test_transformer_encoder(mode, options, masks, strict):
    model = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **options), 2
    ).eval()
    x = torch.randn(2, 5, 16)
    got, want = run(mode, model, x, **masks).cpu(), model(x, **masks)
    # Compiled, PyTorch makes no nested tensor, and so does not clear the padding.
    rows = ~PADDING if mode == "graph" else ...
    torch.testing.assert_close(got[rows], want[rows], rtol=0, atol=0.03)


@MODES
@pytest.mark.parametrize(
    "options", [{}, {"need_weights": False}, {"key_padding_mask": PADDING, "average_attn_weights": False}]
)
@torch.no_grad()
def test_multihead_attention(mode, options, strict):
    class SelfAttention(nn.MultiheadAttention):
        def forward(self, x, **options):
            return super().forward(x, x, x, **options)

    agree(
        mode, SelfAttention(16, 2, batch_first=True).eval(), torch.randn(2, 5, 16), tolerance=0.02, **options
    )


@MODES
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        partial(nn.LSTM, num_layers=2, batch_first=True, bidirectional=True),
        partial(nn.LSTM, bias=False),
        nn.GRU,
    ],
)
def test_recurrent_layers(mode, training, layer, strict):
    with torch.set_grad_enabled(training):
        agree(mode, layer(6, 5), torch.randn(2, 3, 6, requires_grad=training), tolerance=0.02)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_16_bit_result_is_rounded_once(dtype, strict):
    x, resize = (
        torch.randn(1, 2, 5, 6).to(dtype),
        partial(functional.interpolate, size=(7, 9), mode="bicubic"),
    )
    assert torch.equal(run("eager", resize, x).cpu(), run("eager", resize, x.float()).cpu().to(dtype))


def test_16_bit_remainders_and_quotients_round_as_on_the_cpu(strict):
    def function(a, b):
        return a % 0.3, a.fmod(0.3), a // 0.3, a.div(b, rounding_mode="trunc")

    agree("eager", function, torch.randn(200).bfloat16() * 9, torch.randn(200).bfloat16(), tolerance=0)


def test_the_rtl_gives_the_same_bits(dev):
    def function(x, w):
        x = functional.interpolate(functional.conv_transpose2d(x, w, stride=2), size=(5, 9), mode="bilinear")
        return functional.adaptive_max_pool2d(x, 3).atan() % 0.3

    operands, results = (torch.randn(1, 3, 4, 4), torch.randn(3, 2, 3, 3)), []
    with mm.Device() as rtl:
        for device, mode in ((dev, "eager"), (rtl, "graph")):
            with mm.torch.use(device, strict=True):
                results.append(run(mode, function, *operands).cpu())
    assert torch.equal(*results)
