"""The kernels of the package liger-kernel, unedited, against PyTorch on the CPU."""

import subprocess
import sys

import pytest
import torch

from verif.triton_backend.support import DEVICE

liger = pytest.importorskip("liger_kernel.transformers.functional")
functional = torch.nn.functional
pytestmark = [
    pytest.mark.usefixtures("strict"),
    pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str),
]


def check(theirs, plain, dtype, *operands):
    """The results and the gradients of `theirs` on the device are near those of `plain` in FP32."""
    operands, outcomes = [x.to(dtype) for x in operands], []
    for function, where, own in ((theirs, DEVICE, dtype), (plain, "cpu", torch.float32)):
        leaves = [x.to(where, own, copy=True).requires_grad_() for x in operands]
        results = function(*(x.clone() for x in leaves))
        results = results if isinstance(results, tuple) else (results,)
        seeded = torch.Generator().manual_seed(0)
        gradients = [torch.randn(x.shape, generator=seeded).to(dtype).to(where, x.dtype) for x in results]
        kept = [x.detach().cpu().float() for x in results]
        torch.autograd.backward(results, gradients)
        outcomes.append(kept + [x.grad.cpu().float() for x in leaves])
    for got, want in zip(*outcomes, strict=True):
        bound = want.abs().max().item() * 2.0 ** (-15 if dtype is torch.float32 else -6)
        torch.testing.assert_close(got, want, rtol=0, atol=bound)


@pytest.mark.parametrize("shape", [(3, 7, 100), (5, 1500)])
def test_norms(dtype, shape):
    x, (weight, bias), size = torch.randn(shape), torch.randn(2, shape[-1]), shape[-1:]
    check(
        lambda x, w: liger.liger_rms_norm(x, w, 1e-6),
        lambda x, w: torch.rms_norm(x, size, w, 1e-6),
        dtype,
        x,
        weight,
    )
    check(
        lambda *x: liger.liger_layer_norm(*x, 1e-5),
        lambda x, *rest: torch.layer_norm(x, size, *rest),
        dtype,
        x,
        weight,
        bias,
    )


def test_rope(dtype):
    angles = (torch.rand(1, 9, 12) * 6).repeat(1, 1, 2)
    cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)

    def plain(*heads):
        return tuple(x * cos + torch.cat([-x[..., 12:], x[..., :12]], -1) * sin for x in heads)

    q, k = torch.randn(2, 6, 9, 24), torch.randn(2, 3, 9, 24)
    check(lambda q, k: liger.liger_rope(q, k, cos.to(DEVICE), sin.to(DEVICE)), plain, dtype, q, k)


def test_swiglu(dtype):
    check(liger.liger_swiglu, lambda a, b: functional.silu(a) * b, dtype, *torch.randn(2, 13, 300))


@pytest.mark.parametrize(
    ("classes", "options"), [(500, {}), (40_000, {"label_smoothing": 0.1, "reduction": "sum"})]
)
def test_cross_entropy(dtype, classes, options):
    labels = torch.randint(classes, (6,))
    labels[2] = -100
    check(
        lambda x: liger.liger_cross_entropy(x, labels.to(DEVICE), **options),
        lambda x: functional.cross_entropy(x, labels, **options),
        dtype,
        torch.randn(6, classes) * 2,
    )


LLAMA = """
import sys, torch, minimaia as mm, minimaia.triton
from liger_kernel.transformers import apply_liger_kernel_to_llama
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=200, hidden_size=64, intermediate_size=96, num_hidden_layers=2, num_attention_heads=4,
    num_key_value_heads=2,
)
plain, ids = LlamaForCausalLM(config), torch.randint(200, (2, 9))
(want := plain(ids, labels=ids).loss).backward()
apply_liger_kernel_to_llama()
patched = LlamaForCausalLM(config)
patched.load_state_dict(plain.state_dict())
patched.to("minimaia", eval(sys.argv[1])).model.embed_tokens.requires_grad_(False)
with mm.Device(backend="model") as dev, mm.torch.use(dev, strict=True), mm.torch.report() as report:
    (got := patched(ids.to("minimaia"), labels=ids.to("minimaia")).loss).backward()
assert abs(got.item() - want.item()) < 0.03
for ours, theirs in list(zip(patched.parameters(), plain.parameters()))[1:]:
    assert (ours.grad.cpu() - theirs.grad).abs().max() < 0.05 * theirs.grad.abs().max()
print(report)
"""


def test_a_patched_llama_runs_in_strict_mode(dtype):
    """In a process of its own, since the patch changes transformers for good."""
    finished = subprocess.run([sys.executable, "-c", LLAMA, str(dtype)], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    for kernel in ("rms_norm_backward", "rope", "swiglu_backward", "cross_entropy"):
        assert kernel in finished.stdout
