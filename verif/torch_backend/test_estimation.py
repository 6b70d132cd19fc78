"""`minimaia estimate`, which has only a model's configuration, against runs with weights."""

import json

import pytest
import torch
import transformers as hf

import minimaia as mm
from minimaia.cli import main
from minimaia.torch import sampling
from minimaia.torch.generation import Decoder

SIZES = {"vocab_size": 500, "hidden_size": 96, "intermediate_size": 200, "num_hidden_layers": 3}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
CONFIGS = {
    "llama": hf.LlamaConfig(**SIZES, **HEADS),
    "gpt2": hf.GPT2Config(vocab_size=500, n_embd=96, n_layer=3, n_head=4),
    "alternating": hf.Gemma2Config(**SIZES, **HEADS, head_dim=24, sliding_window=8),
    "mamba": hf.MambaConfig(**SIZES),
}


def estimated(config, folder, capsys, *options):
    config.save_pretrained(folder)
    assert main(["estimate", str(folder / "config.json"), "--context", "20", "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(("name", "chips"), [*((name, 1) for name in CONFIGS), ("llama", 4), ("gpt2", 2)])
def test_it_is_near_a_run_of_every_layer_with_weights(name, chips, tmp_path, capsys):
    result = estimated(CONFIGS[name], tmp_path, capsys, "--chips", str(chips))
    assert (result["version"], result["chips"]) == (1, chips)
    dev = mm.Pod("tile", chips, "estimate") if chips > 1 else mm.Device("tile", "estimate")
    model = hf.AutoModelForCausalLM.from_config(CONFIGS[name]).eval().requires_grad_(False)
    with dev, mm.torch.use(dev, weights="mx9"), torch.no_grad():
        decoder = Decoder(model, 21)
        steps = [decoder.step(tokens).used for tokens in ([1] * 20, [1])]
    for phase, used in zip((result["prefill"], result["token"]), steps, strict=True):
        assert phase["macs"] == used.macs
        assert phase["cycles"] == pytest.approx(used.cycles, rel=0.1)
        assert phase["joules"] == pytest.approx(sum(used.energy().values()), rel=0.1)
        assert sum(x["cycles"] for x in phase["layers"].values()) == pytest.approx(phase["cycles"], abs=4)
        assert {"embedding", "mixer" if name == "mamba" else "mlp", "lm_head"} <= phase["layers"].keys()


@pytest.mark.parametrize("device", [["--config", "fpga"], ["--chips", "2"]], ids=["one chip", "two"])
def test_the_start_of_a_long_product_stands_for_it(device, tmp_path, capsys, monkeypatch):
    config = hf.LlamaConfig(**SIZES | {"vocab_size": 200_000, "num_hidden_layers": 1}, **HEADS)
    whole = estimated(config, tmp_path, capsys, *device)["token"]["layers"]["lm_head"]
    monkeypatch.setattr(sampling, "_SAMPLED_INSTRUCTIONS", 2048)
    part = estimated(config, tmp_path, capsys, *device)["token"]["layers"]["lm_head"]
    assert part["cycles"] != whole["cycles"] == pytest.approx(part["cycles"], rel=0.02)
    assert part["macs"] == whole["macs"] == 200_000 * 96
    assert part["joules"] == pytest.approx(whole["joules"], rel=0.05)


def test_the_text_for_several_chips_says_what_its_energy_leaves_out(tmp_path, capsys):
    CONFIGS["llama"].save_pretrained(tmp_path)
    assert main(["estimate", str(tmp_path), "--context", "1", "--chips", "3"]) == 0
    text = capsys.readouterr().out
    assert "on 3 chips of tile" in text
    assert "NICs and cables is not modelled" in text


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        (hf.BertConfig(architectures=["BertModel"]), [], "not a causal language model"),
        (hf.MixtralConfig(**SIZES, **HEADS), [], "reads results back"),
        (hf.MixtralConfig(**SIZES, **HEADS), ["--chips", "2"], "reads results back"),
        (CONFIGS["gpt2"], ["--context", "1024"], "at most 1,023"),
        (CONFIGS["llama"], ["--layer", "model.layers.1=bf16"], "same formats in every layer"),
    ],
    ids=["encoder", "experts", "experts on a pod", "context", "one layer"],
)
def test_refusals(config, options, cause, tmp_path, capsys):
    config.save_pretrained(tmp_path)
    assert main(["estimate", str(tmp_path), *options]) == 2
    assert cause in capsys.readouterr().err


def written(**changes):
    return json.dumps({"model_type": "llama", **SIZES, **HEADS, **changes})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("{\n1}", "line 2"),
        ("[1]", 'no "model_type"'),
        (written(num_hidden_layers=1001), "num_hidden_layers can be at most 1,000"),
        (written(vocab_size=10**12), "has room for 4,096"),
        (written(num_key_value_heads=3), "cannot run LlamaForCausalLM with these sizes"),
    ],
    ids=["missing", "not JSON", "a list", "layers", "too large", "heads"],
)
def test_a_bad_file_is_explained(text, cause, tmp_path, capsys):
    if text:
        (tmp_path / "config.json").write_text(text)
    assert main(["estimate", str(tmp_path / "config.json"), "--context", "4"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_may_have_a_byte_order_mark(encoding, tmp_path):
    (tmp_path / "config.json").write_text(written(), encoding)
    assert main(["estimate", str(tmp_path), "--context", "1"]) == 0


def test_weights_in_a_sparse_format_count_as_pruned(tmp_path, capsys):
    dense, sparse = (
        estimated(CONFIGS["llama"], tmp_path, capsys, "--weights", format)["token"]["layers"]
        for format in ("bf16", "bf16+8:16")
    )
    for kind in ("self_attn", "mlp", "lm_head"):
        assert sparse[kind]["joules_by_block"]["memory"] < 0.85 * dense[kind]["joules_by_block"]["memory"]
