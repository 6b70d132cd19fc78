"""Unedited models on a pod give the bits of one chip."""

from functools import partial

import pytest
import torch
import transformers as hf

import minimaia as mm
from minimaia.torch.generation import Decoder
from minimaia_sim.golden import ModelPod
from verif.conftest import SEED
from verif.torch_backend import models
from verif.torch_backend.test_cluster import Block


@pytest.fixture(autouse=True)
def _shuffled(monkeypatch):
    monkeypatch.setattr("minimaia.pod.pod.ModelPod", partial(ModelPod, seed=int(SEED)))


def llama(**sizes):
    small = {"hidden_size": 96, "intermediate_size": 200, "num_attention_heads": 6, "num_key_value_heads": 3}
    config = hf.LlamaConfig(**small | {"num_hidden_layers": 2, "vocab_size": 301} | sizes)
    return hf.LlamaForCausalLM(config).eval()


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=64, n_head=4, n_layer=2, vocab_size=301)).eval()


def generate(device, model, prompt=70, **options):
    """The logits of a prompt and of two more tokens, and what the last one took."""
    logits = []
    with device, mm.torch.use(device, strict=True, **options):
        decoder = Decoder(model, prompt + 2, lambda x: logits.append(x) or x.argmax())
        step = decoder.step(list(range(prompt)))
        for _ in range(2):
            step = decoder.step([step.token])
        return torch.stack([x.cpu() for x in logits]), step.used


@pytest.mark.parametrize("mode", ["graph", "eager"])
@pytest.mark.parametrize("architecture", ["bert", "resnet"])
def test_a_model_gives_one_chip_s_bits(dev, mode, architecture):
    model, inputs = models.small(architecture)
    with mm.Pod("tile", 3, "model") as pod:
        result, _ = models.on_device(pod, mode, model, inputs)
    assert torch.equal(result, models.on_device(dev, mode, model, inputs)[0])


@pytest.mark.parametrize(
    ("make", "chips", "options"),
    [
        (llama, 4, {"weights": "mx9"}),
        (llama, 3, {"weights": "mxfp4", "activations": "mxfp8_e4m3"}),
        (gpt2, 2, {}),
    ],
)
def test_a_language_model_generates_one_chip_s_logits(make, chips, options):
    model = make()
    expected, alone = generate(mm.Device(backend="model"), model, **options)
    logits, used = generate(mm.Pod("tile", chips, "model"), model, **options)
    assert torch.equal(logits, expected)
    assert used.frames
    assert used.macs < 1.5 * alone.macs


def test_a_model_that_exceeds_one_chip_s_memory_runs_on_four():
    model, config = llama(vocab_size=9000, num_hidden_layers=1), mm.Config(memory_mib=2)
    with pytest.raises(mm.OutOfMemoryError):
        generate(mm.Device(config, "model"), model, 4)
    expected, _ = generate(mm.Device(backend="model"), model, 4)
    assert torch.equal(generate(mm.Pod(config, 4, "model"), model, 4)[0], expected)


def test_a_model_trains_on_a_pod(dev):
    def trained(device):
        torch.manual_seed(0)
        model, x = Block(32, 2).to("minimaia"), torch.randn(2, 9, 32).to("minimaia")
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        with mm.torch.use(device, strict=True):
            for _ in range(2):
                model(x).square().mean().backward()
                optimiser.step()
            return model.qkv.weight.detach().cpu()

    with mm.Pod("tile", 2, "model") as pod:
        assert torch.equal(trained(pod), trained(dev))


def test_four_rtl_chips_generate_one_chip_s_logits_through_lost_frames():
    model = llama(num_hidden_layers=1)
    expected, _ = generate(mm.Device(backend="model"), model, 3, weights="mx9")
    logits, used = generate(mm.Pod("tile", 4, loss=0.1, seed=int(SEED)), model, 3, weights="mx9")
    assert torch.equal(logits, expected)
    assert used.resent


def test_the_report_shares_a_pod_s_cycles_among_the_operators():
    model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.Softmax(-1), torch.nn.Linear(512, 32))
    with mm.Pod("tile", 2, "estimate") as pod, mm.torch.use(pod, strict=True), torch.no_grad():
        model, x = model.to("minimaia"), torch.ones(8, 64).to("minimaia")
        before = pod.counters()
        with mm.torch.report() as report:
            model(x).cpu()
        used = pod.counters() - before
    cycles = [row.cycles for row in report.rows if row.where == "device"]
    assert sum(cycles) == used.cycles, report
    assert sum(own > 0.1 * used.cycles for own in cycles) >= 2, report
