"""Models and inputs for the tests and the benchmarks."""

import re
from copy import deepcopy
from importlib.resources import files

import pytest
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import minimaia as mm

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILGPT2 = "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
RESNET = "timm/resnet18.a1_in1k"
DINOV2 = "facebook/dinov2-small"
T5 = "google-t5/t5-small"
WHISPER = "openai/whisper-tiny"
TEXT = " ".join((files("minimaia.cli") / "sample.txt").read_text().splitlines())


def pretrained(kind, name):
    """In FP32. It skips the test if that takes a download, and there is no network."""
    try:
        is_model = kind not in (hf.AutoTokenizer, hf.AutoFeatureExtractor)
        loaded = kind.from_pretrained(name, **({"dtype": torch.float32} if is_model else {}))
    except OSError as error:
        pytest.skip(f"{name} is not in the local cache, and cannot be downloaded: {error}")
    return loaded


def resnet18():
    """timm's weights in the ResNet of `transformers`, which has other names for them."""
    try:
        weights = load_file(hf_hub_download(RESNET, "model.safetensors"))
    except OSError as error:
        pytest.skip(f"{RESNET} is not in the local cache, and cannot be downloaded: {error}")
    for pattern, replacement in (
        (r"^(conv|bn)1", r"resnet.embedder.embedder.\1"),
        (r"^layer(\d)", lambda match: f"resnet.encoder.stages.{int(match[1]) - 1}.layers"),
        (r"(conv|bn)(\d)", lambda match: f"layer.{int(match[2]) - 1}.{match[1]}"),
        (r"downsample\.0|downsample\.1", lambda match: "shortcut." + ("conv", "bn")[int(match[0][-1])]),
        (r"\.conv\.", ".convolution."),
        (r"\.bn\.", ".normalization."),
        (r"^fc", "classifier.1"),
    ):
        weights = {re.sub(pattern, replacement, name): tensor for name, tensor in weights.items()}
    config = hf.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    model = hf.ResNetForImageClassification(config).eval()
    model.load_state_dict(weights)
    return model


def tokens(name, count):
    ids = pretrained(hf.AutoTokenizer, name)(TEXT, truncation=True, max_length=count, return_tensors="pt")
    assert ids.input_ids.shape == (1, count)
    return dict(ids)


def picture():
    """Shapes and stripes on a gradient, at about the scale of a normalised photograph."""
    y, x = torch.meshgrid(torch.linspace(-1, 1, 224), torch.linspace(-1, 1, 224), indexing="ij")
    disc, square = (x - 0.2) ** 2 + y**2 < 0.25, ((x + 0.5).abs() < 0.3) & ((y - 0.4).abs() < 0.3)
    planes = [x + 2 * disc - 0.5, y - 1.5 * square + disc * (20 * x).sin(), (9 * x * y).cos() - disc.float()]
    return {"pixel_values": torch.stack(planes)[None]}


def small(architecture):
    """A real architecture with a few random weights, and an input for it."""
    ids = {"input_ids": torch.randint(3, 96, (2, 9)), "attention_mask": torch.ones(2, 9, dtype=torch.int64)}
    ids["attention_mask"][1, 6:] = 0
    sizes = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"initializer_range": 0.1, "bos_token_id": 1, "eos_token_id": 2, "max_position_embeddings": 96}
    if architecture == "resnet":
        config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=10)
        return hf.ResNetForImageClassification(config).eval(), {"pixel_values": torch.randn(2, 3, 33, 30)}
    if architecture == "gpt2":
        return hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)).eval(), ids
    if architecture == "bert":
        return hf.BertModel(hf.BertConfig(**sizes, intermediate_size=48)).eval(), ids
    config = hf.LlamaConfig(**sizes, intermediate_size=48, num_key_value_heads=2, tie_word_embeddings=True)
    return hf.LlamaForCausalLM(config).eval(), ids


@torch.no_grad()
def on_cpu(model, inputs):
    return model(**inputs)[0]


@torch.no_grad()
def on_device(dev, mode, model, inputs, **options):
    """The model's first result in strict mode, and the counters for it."""
    before = dev.counters()
    with mm.torch.use(dev, strict=True, **options):
        if mode == "graph":
            result = torch.compile(model, backend="minimaia", fullgraph=True)(**inputs)[0]
        else:
            moved = {name: tensor.to("minimaia") for name, tensor in inputs.items()}
            result = deepcopy(model).to("minimaia")(**moved)[0].cpu()
    return result, dev.counters() - before


def lowest_cosine(result, expected, *, centred=False):
    """Over the rows."""
    rows = [x.double() - x.double().mean(-1, keepdim=True) * centred for x in (result, expected)]
    return torch.cosine_similarity(*rows, dim=-1).min().item()
