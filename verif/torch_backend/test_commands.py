"""`minimaia generate` and `minimaia quantize`, on small models in folders."""

import json
import subprocess
import sys

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import minimaia as mm
from minimaia.cli import generate, main
from minimaia.torch.generation import Decoder
from minimaia.torch.loading import load, stored_formats
from verif.benchmarks.families import FAMILIES
from verif.torch_backend.models import TEXT, small
from verif.torch_backend.test_narrow import pruned

PROMPT = "The ferry leaves"


def store_experts_in_mxfp4(folder):
    """Random bits, as gpt-oss lays them out: [experts, out, in / 32, 16 bytes] and a scale for each block."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if tensors[name].dim() == 3]:
        experts, depth, width = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = torch.randint(256, (experts, width, depth // 32, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(117, 123, (experts, width, depth // 32), dtype=torch.uint8)
        # These blocks have no large element, and so a new conversion would choose other scales.
        tensors[f"{name}_blocks"][:, ::2] &= 0x9B
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"quantization_config": {"quant_method": "mxfp4"}})
    )


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root, words = tmp_path_factory.mktemp("models"), Tokenizer(models.BPE())
    words.pre_tokenizer, words.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    words.train_from_iterator(
        [TEXT], trainers.BpeTrainer(vocab_size=96, special_tokens=["<p>", "<s>", "</s>"])
    )
    template = "{% for turn in messages %}<s>{{ turn.content }}</s>{% endfor %}"
    for architecture in ("llama", "gpt2", "bert", "resnet"):
        torch.manual_seed(0)
        small(architecture)[0].save_pretrained(root / architecture)
        options = {"chat_template": template} if architecture == "llama" else {}
        hf.PreTrainedTokenizerFast(tokenizer_object=words, **options).save_pretrained(root / architecture)
    for family in ("Mixtral", "gpt-oss"):
        torch.manual_seed(0)
        FAMILIES[family]()[0].model.save_pretrained(root / family)
        hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(root / family)
    store_experts_in_mxfp4(root / "gpt-oss")
    uncached = hf.OpenAIGPTConfig(vocab_size=96, n_embd=16, n_layer=1, n_head=2, n_positions=32)
    hf.OpenAIGPTLMHeadModel(uncached).save_pretrained(root / "uncached")
    hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(root / "uncached")
    small("bert")[0].save_pretrained(root / "wordless")
    small("gpt2")[0].save_pretrained(root / "mismatched")
    words.add_tokens(["<new>"])
    hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(root / "mismatched")
    (root / "new.txt").write_text("<new>")
    return root


@pytest.fixture
def command(folders, capsys, monkeypatch):
    monkeypatch.chdir(folders)

    def run(*words):
        capsys.readouterr()
        assert main(words) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in words else out

    return run


@pytest.mark.parametrize("name", ["llama", "gpt2", "Mixtral"])
def test_generate_continues_as_transformers_does(name, command):
    tokenizer, model = hf.AutoTokenizer.from_pretrained(name), hf.AutoModelForCausalLM.from_pretrained(name)
    prompt = torch.tensor([tokenizer(PROMPT).input_ids])
    expected = model.generate(prompt, max_new_tokens=5, do_sample=False)[0]
    out = command("generate", name, PROMPT, "--tokens", "5", "--weights", "BF16", "--backend", "model")
    assert out.startswith(tokenizer.decode(expected, skip_special_tokens=True) + "\n\n")


def test_generate_samples_by_its_seed(command):
    def tokens(*options):
        return command(
            "generate", "llama", PROMPT, "--tokens", "4", "--backend", "model", "--json", *options
        )["tokens"]

    options = "--temperature", "5", "--top-k", "40", "--top-p", "0.9"
    assert tokens(*options, "--seed", "1") == tokens(*options, "--seed", "1") != tokens(*options)
    assert tokens("--top-k", "1") == tokens("--temperature", "0", "--top-p", "0.5") == tokens()


@pytest.mark.parametrize(
    "option", ["--temperature=-1", "--temperature=nan", "--top-k=0", "--top-p=0", "--top-p=90"]
)
def test_generate_refuses_bad_sampling(option, capsys):
    with pytest.raises(SystemExit):
        main(["generate", "llama", "a", option])
    assert f"argument {option.split('=')[0]}" in capsys.readouterr().err


def test_an_mxfp4_checkpoint_keeps_its_values_and_its_size(command, dev):
    model, _ = load("gpt-oss")
    assert stored_formats("gpt-oss", model) == {f"model.layers.{n}.mlp.experts": "mxfp4" for n in (0, 1)}
    name = "model.layers.1.mlp.experts.down_proj"
    blocks, scales = (
        load_file("gpt-oss/model.safetensors")[f"{name}_{x}"].long() for x in ("blocks", "scales")
    )
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    elements = torch.cat([sizes, -sizes])[torch.stack([blocks % 16, blocks // 16], -1).flatten(-2)]
    values = (elements * 2.0 ** (scales[..., None] - 127)).flatten(-2)
    assert torch.equal(model.get_parameter(name).mT, values)
    assert (dev.tensor(values.numpy(), "mxfp4").numpy() == values.numpy()).all()

    options = "generate", "gpt-oss", PROMPT, "--tokens", "3", "--backend", "model", "--json"
    own, wide = command(*options), command(*options, "--layer", "*.experts=bf16")
    assert own["tokens"] == wide["tokens"]
    # Four of the eight experts, in two layers.
    assert wide["bytes_per_token"] - own["bytes_per_token"] == 2 * 4 * 3 * 64 * 96 * (2 - 17 / 32)


def test_generate_on_the_rtl(command):
    options = "generate", "llama", PROMPT, "--chat", "--tokens", "3", "--json"
    quick, whole, carried = (
        command(*options, *more) for more in (["--backend", "model"], [], ["--prefill-on-model"])
    )
    assert quick["tokens"] == whole["tokens"] == carried["tokens"] and quick["cycles_per_token"] is None
    joules = carried["estimated_joules_per_token"]
    assert joules["memory"] > 27.8e-12 * carried["bytes_per_token"] > joules["tensor"] > 0
    assert (whole["decode_steps"], carried["decode_steps"], carried["prefill_cycles"]) == (2, 3, None)
    # Tied weights at 9 bits, five norms, and keys and values of two layers.
    weights = (96 * 32 + 2 * (2 * 32 * 32 + 2 * 16 * 32 + 3 * 48 * 32)) * 9 / 8 + 5 * 32 * 4
    assert carried["bytes_per_token"] == weights + 4 * 16 * 2 * (carried["prompt_tokens"] + 1)
    assert carried["roofline_share"] == pytest.approx(
        carried["bytes_per_token"] / 16 / carried["cycles_per_token"]
    )


def test_a_steps_roofline_takes_the_peak_of_its_formats():
    fewest = {}
    for activations in ("bf16", "mx9", "mx6"):
        with (
            mm.Device(mm.Config(tensor_narrow=True, memory_bytes_per_cycle=128), "model") as dev,
            mm.torch.use(dev, weights="mx6", activations=activations),
        ):
            fewest[activations] = Decoder(small("llama")[0], 16).step([1] * 16).roofline_cycles
    # Attention stays in BF16, so the gains are a little short of 2 and 4.
    assert 4 * fewest["mx6"] > fewest["bf16"] > 1.5 * fewest["mx9"] > 2 * fewest["mx6"]


def test_generate_says_how_long_the_rtl_will_take(capsys):
    with mm.Device() as dev:
        generate._say_how_long(dev, 1000, "mx9", 1, 1)
        assert capsys.readouterr().err == ""
        generate._say_how_long(dev, 10**12, "mx9", 8, 4)
    assert "The RTL will take roughly" in capsys.readouterr().err


def test_quantize_a_language_model(command):
    result = command(
        "quantize", "llama", "--formats", "bf16, mx4", "--layer", "*.mlp=mx9", "--tokens", "20", "--json"
    )
    wide, narrow = result["formats"]["bf16"], result["formats"]["mx4"]
    assert result["fp32_bytes"] == 4 * small("llama")[0].num_parameters() and result["tokens"] == 20
    assert narrow["bytes"] == (96 * 32 + 2 * 3 * 32 * 32) / 2 + 2 * 3 * 48 * 32 * 9 / 8 + 5 * 32 * 4
    assert narrow["bytes_saved"] == result["fp32_bytes"] - narrow["bytes"]
    assert 0 < 20 * wide["kl"] < narrow["kl"] and wide["top1"] > narrow["top1"]
    kept, cast = "model.layers.1.mlp.up_proj", "model.layers.1.self_attn.q_proj"
    assert wide["layers"][kept] == narrow["layers"][kept] and 38 < wide["layers"][kept]["snr_db"] < 50
    assert wide["layers"][cast]["snr_db"] > 48 and 10 < narrow["layers"][cast]["snr_db"] < 20


def test_the_commands_take_activations(command):
    def figures(*options):
        return command("quantize", "llama", "--formats", "mx9", "--tokens", "20", "--json", *options)

    wide, narrow = (own["formats"]["mx9"] for own in (figures(), figures("--activations", "MX4")))
    assert narrow["kl"] > 20 * wide["kl"] and narrow["bytes"] == wide["bytes"]
    assert 10 < narrow["layers"]["model.layers.1.mlp.up_proj"]["snr_db"] < 20

    words = "generate", "llama", PROMPT, "--backend", "model", "--json", "--activations"
    wide, narrow = (command(*words, name) for name in ("bf16", "mx4"))
    assert narrow["activations"] == "mx4" and narrow["tokens"] != wide["tokens"]


def test_the_commands_take_sparse_weights(command, tmp_path):
    pruned(hf.AutoModelForCausalLM.from_pretrained("llama"), 2).save_pretrained(tmp_path)
    hf.AutoTokenizer.from_pretrained("llama").save_pretrained(tmp_path)
    words = "generate", str(tmp_path), PROMPT, "--tokens", "3", "--backend", "model", "--json", "--weights"
    dense, sparse = (command(*words, name) for name in ("bf16", "bf16+8:16"))
    assert sparse["tokens"] == dense["tokens"] and sparse["bytes_per_token"] < 0.7 * dense["bytes_per_token"]


def test_quantize_an_encoder_on_a_text_of_ones_own(command, tmp_path):
    (tmp_path / "text").write_text("The tide rises.\r\n\r\nBees find their way.\r\n", "utf-8-sig")
    lines = command("quantize", "bert", "--formats", "mx9,mx4", "--text", str(tmp_path / "text")).splitlines()
    assert any(line.startswith("encoder.layer.1.output.dense") for line in lines)
    wide, narrow = (float(line.split()[-1]) for line in lines if line.startswith(("mx9", "mx4")))
    assert 0.9 < narrow < 0.999 < wide


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["generate", "./absent", "a"], "cannot load ./absent"),
        (["generate", "bert", "a"], "BertModel, not a causal language model"),
        (["generate", "uncached", "a"], "takes no cache"),
        (["generate", "mismatched", "<new>"], "the model has only 96"),
        (["quantize", "mismatched", "--text", "new.txt"], "the model has only 96"),
        (["quantize", "wordless"], "it has no tokenizer"),
        (["generate", "llama", ""], "no tokens"),
        (["generate", "llama", "a\udcff"], "not valid UTF-8"),
        (["generate", "llama", "a", "--tokens", "96"], "context of 96"),
        (["generate", "gpt2", "a", "--chat"], "chat template"),
        (["generate", "llama", "a", "--weights", "mx8"], "unknown format"),
        (["generate", "llama", "a", "--layer", "head=bf16"], "no layer with weights matches 'head'"),
        (["quantize", "llama", "--layer", "bf16"], "PATTERN=FORMAT"),
        (["quantize", "llama", "--formats", "i32"], "not i32"),
        (["quantize", "llama", "--activations", "mx8"], "unknown format"),
        (["generate", "llama", "a", "--activations", "mx9+8:16"], "activations take one of"),
        (["quantize", "llama", "--text", "absent"], "cannot read absent"),
        (["quantize", "llama", "--text", "llama/model.safetensors"], "is not text"),
        (["quantize", "resnet"], "not text"),
    ],
)
def test_bad_input_is_named(words, message, command, capsys):
    assert main([*words, "--backend", "model"]) == 2
    assert message in capsys.readouterr().err


def test_the_core_runs_without_pytorch():
    script = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
from minimaia.cli import main
assert main(["generate", "any", "text"]) == main(["quantize", "any"]) == 1
import minimaia.torch
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    *commands, last = (
        line for line in finished.stderr.splitlines() if line.startswith(("minimaia", "Module"))
    )
    assert len(commands) == 2, finished.stderr
    assert all(line.endswith("pip install 'minimaia[torch]'") for line in [*commands, last])


def test_generate_profiles_every_chip(command, tmp_path):
    options = "--tokens", "2", "--chips", "2", "--backend", "estimate", "--profile", str(tmp_path / "p")
    assert "\nchip 1 to chip 0 " in command("generate", "llama", PROMPT, *options)
    about = json.loads((tmp_path / "p" / "trace.json").read_text())["otherData"]
    assert {engine["chip"] for engine in about["engines"] if engine["busy"]} == {0, 1}
