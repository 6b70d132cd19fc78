"""Unedited Hugging Face models, in strict mode."""

import runpy
from pathlib import Path

import pytest
import torch
import transformers as hf

import minimaia as mm
from verif.torch_backend.models import BERT_TINY, lowest_cosine, on_cpu, on_device, pretrained, small, tokens


@pytest.mark.parametrize("mode", ["graph", "eager"])
def test_bert_tiny_on_the_rtl(mode, dev):
    model, inputs = pretrained(hf.AutoModel, BERT_TINY), tokens(BERT_TINY, 32)
    with mm.Device() as rtl:
        result, used = on_device(rtl, mode, model, inputs)
    assert lowest_cosine(result, on_cpu(model, inputs)) >= 0.9999
    assert torch.equal(result, on_device(dev, mode, model, inputs)[0])
    assert used.macs >= 32 * 2 * 12 * 128 * 128 and used.cycles > used.macs / 256


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "llama", "resnet"])
def test_fusion_saves_traffic_and_changes_no_bit(architecture, dev):
    model, inputs = small(architecture)
    (fused, few), (unfused, many) = (on_device(dev, mode, model, inputs) for mode in ("graph", "eager"))
    assert lowest_cosine(fused, on_cpu(model, inputs), centred=True) > 0.999
    assert torch.equal(fused, unfused)
    assert few.macs == many.macs and few.bytes_written < 0.8 * many.bytes_written


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "resnet"])
def test_bfloat16_models_with_mx_weights(architecture, dev):
    model, inputs = small(architecture)
    expected, narrow = on_cpu(model, inputs), model.bfloat16()
    inputs = {name: x.bfloat16() if x.is_floating_point() else x for name, x in inputs.items()}
    result, _ = on_device(dev, "eager", narrow, inputs, weights="mx9")
    assert result.dtype is torch.bfloat16 and lowest_cosine(result, expected, centred=True) > 0.99


@pytest.mark.parametrize(
    ("architecture", "mode"), [("gpt2", "eager"), ("llama", "graph"), ("resnet", "graph")]
)
def test_float16_models(architecture, mode, dev):
    model, inputs = small(architecture)
    expected, narrow = on_cpu(model, inputs), model.half()
    inputs = {name: x.half() if x.is_floating_point() else x for name, x in inputs.items()}
    result, _ = on_device(dev, mode, narrow, inputs)
    assert result.dtype is torch.float16 and lowest_cosine(result, expected, centred=True) > 0.999


@pytest.mark.parametrize("options", [{}, {"cache_implementation": "static"}, {"num_beams": 2}], ids=str)
def test_generate_of_transformers(options, dev, recwarn):
    model, inputs = small("llama")
    options |= {"max_new_tokens": 4, "do_sample": False, "pad_token_id": 0}
    expected = model.generate(inputs["input_ids"][:1], **options)
    with mm.torch.use(dev, strict=True):
        result = model.to("minimaia").generate(inputs["input_ids"][:1].to("minimaia"), **options)
    assert result.device.type == "minimaia" and result.tolist() == expected.tolist()
    assert model.lm_head.weight is model.model.embed_tokens.weight


def test_the_example(capsys):
    pretrained(hf.AutoModel, BERT_TINY)
    runpy.run_path(str(Path(__file__).parents[2] / "sw" / "examples" / "pytorch_model.py"))
    assert "encoder.layer.1.output.dense" in capsys.readouterr().out
