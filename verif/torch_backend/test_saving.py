"""A saved model, run on other inputs than its examples, must give the bits of the model run as usual."""

import random

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn

import minimaia as mm
from minimaia_hw.spec.config import PRESETS
from minimaia_sim.golden import ModelBackend
from verif.conftest import SEED
from verif.system.support import assert_same_bits
from verif.torch_backend.models import BERT_TINY, on_device, pretrained, small, tokens


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.program"


@pytest.fixture
def dev(request):
    config = PRESETS[getattr(request, "param", "fpga")]
    backend = ModelBackend(config, seed=int(SEED))
    backend.check_races = True
    with mm.Device(config, backend) as opened:
        yield opened


def saved(dev, path, model, examples, **options):
    with mm.torch.use(dev, **options):
        mm.torch.save_program(model, examples, path)
    return dev.load_program(path)


def assert_as_usual(dev, program, model, inputs, **options):
    found = next(iter(program(**inputs).values()))
    assert_same_bits(found, on_device(dev, "graph", model, inputs, **options)[0].numpy())


@pytest.mark.parametrize("dev", ["fpga", "cluster"], indirect=True)
def test_an_mlp_takes_the_formats_of_its_block(dev, path):
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 10))
    options = {"weights": {"*": "mx9", "2": "mx4"}, "activations": "mx6"}
    program = saved(dev, path, model, (torch.randn(32, 8).T,), **options)
    assert (program.inputs, program.outputs) == ({"input": ((8, 32), "f32")}, {"output": ((8, 10), "f32")})
    with torch.no_grad(), mm.torch.use(dev, **options):
        expected = torch.compile(model, backend="minimaia")(x := torch.randn(8, 32))
    assert_same_bits(program(input=x)["output"], expected.numpy())


@pytest.mark.parametrize(
    "architecture", ["bert", *(pytest.param(x, marks=pytest.mark.full) for x in ("resnet", "gpt2", "llama"))]
)
def test_a_model_depends_on_every_input(dev, path, architecture):
    """The examples are those that the host would simplify: equal ids, and a mask that hides nothing."""
    model, inputs = small(architecture)
    if architecture == "bert":
        inputs["token_type_ids"] = torch.randint(2, (2, 9))
    examples = {name: torch.ones_like(x) for name, x in inputs.items()}
    program = saved(dev, path, model, examples)
    for given in (inputs, examples):
        assert_as_usual(dev, program, model, given)


@pytest.mark.full
def test_bert_tiny(path):
    model, inputs = pretrained(hf.AutoModel, BERT_TINY), tokens(BERT_TINY, 32)
    with mm.Device("fpga", "model") as dev:
        program = saved(dev, path, model, inputs)
        assert set(program.inputs) == {"input_ids", "attention_mask", "token_type_ids"}
        assert_as_usual(dev, program, model, inputs)
        inputs["input_ids"] = inputs["input_ids"].flip(1)
        inputs["attention_mask"][:, 20:], inputs["token_type_ids"][:, 9:] = 0, 1
        assert_as_usual(dev, program, model, inputs)


def test_the_device_does_the_work_on_integers(dev, path):
    def work(a, b, x):
        mask, own = a.ne(1), a.clone()
        own[:, 1] = b[2]
        own += 1
        return {
            "positions": (mask.int().cumsum(1).int() * mask).long() + 1,
            "logic": ~mask | (a > b) & torch.logical_not(b) ^ (a >= 0.5),
            "arithmetic": (1 - a * 2**24 - torch.add(b, a.abs(), alpha=3)).clamp(max=2**24 + 1),
            "chosen": torch.where(mask, a, -b).masked_fill(b == 0, 7),
            "sums": torch.cat([mask.sum(1), a.sum()[None]]),
            "moved": a[:, [4, 0, 0]].flip(0).roll(1, 1).repeat(2, 1),
            "padded": nn.functional.pad(a, (2, -1, -1, 1), value=3) + torch.full_like(b, 2)[0],
            "own": own.T,
            "rows": x[torch.arange(3), a[:, 0]],
            "columns": x.index_select(1, b.abs()),
            "gathered": x.mT.gather(2, a.abs()[:2, None]),
            "first largest": a.clamp(max=1).argmax(0) + b.argmax(),
            "looked up": b[a],
            "largest": x.argmax(-1) + a,
            "scaled": x * (1.0 - mask[..., None].float()),
            "constant": torch.arange(3),
            "same": b,
        }

    def drawn():
        return torch.randint(-4, 5, (3, 5)), torch.randint(-2, 3, (5,)), torch.randn(3, 5, 4)

    program, (a, b, x) = saved(dev, path, work, drawn()), drawn()
    found = program(a=a, b=b, x=x)
    for name, expected in work(a, b, x).items():
        assert np.array_equal(found[name], expected.numpy()), name
    with pytest.raises(mm.DeviceError, match="index is out of range"):
        program(a=a + 9, b=b, x=x)


def test_each_run_starts_from_the_saved_state(dev, path):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2, 4))

        def forward(self, x, *, scale):
            x[1:] *= scale
            self.total[0] += x
            return self.total * 1, x

    x = torch.ones(4)
    program = saved(dev, path, Counting(), {"x": x, "scale": 2})
    assert x.tolist() == [1] * 4
    for _ in range(2):
        found = program(x=[1, 2, 3, 4])
        assert found["output.0"].tolist() == [[2, 5, 7, 9], [1] * 4] and found["output.1"][3] == 8


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda x, ids: x.lgamma(), "aten.lgamma needs the host.*falls back"),
        (lambda x, ids: x * (ids % 2), "aten.remainder needs the host.*depend on the inputs"),
        (lambda x, ids: x * ids[0].item(), "needs the host.*depend on the inputs"),
        (lambda x, ids: x[ids > 0], "aten.index needs the host"),
        (lambda x, ids: x.take(ids), "aten.take needs the host"),
        (lambda x, ids: nn.functional.cross_entropy(x.expand(4, 4), ids), "aten.cross_entropy_loss needs"),
        (lambda x, ids: x * ids.to(torch.uint8), "does not cast"),
        (lambda x, ids: x + 1 if ids.any() else x, "needs the host.*one graph"),
        (lambda x, ids: nn.functional.dropout(x), "random numbers"),
        (lambda x, ids: x * torch.randint(9, (4,)), "aten.randint needs the host.*random numbers"),
        (lambda x, ids: x * random.uniform(1, 2), "random module needs the host"),
    ],
)
def test_what_needs_the_host_is_refused_by_name(dev, path, work, message):
    with pytest.raises(mm.Error, match=message):
        saved(dev, path, work, (torch.ones(4), torch.arange(4)))
    assert not path.exists()


def test_inputs_and_outputs_may_be_empty(dev, path):
    program = saved(dev, path, lambda a, b: (torch.cat([a, b]), a * 2), (torch.ones(0, 2), torch.ones(1, 2)))
    found = program(a=np.ones((0, 2)), b=[[3, 4]])
    assert found["output.0"].tolist() == [[3, 4]] and found["output.1"].shape == (0, 2)


def test_a_fraction_fills_booleans_with_true(dev, path):
    program = saved(dev, path, lambda x: (x > 2).masked_fill(x == 0, 0.5), torch.arange(4))
    assert program(x=[1, 0, 3, 2])["output"].tolist() == [0, 1, 1, 0]


def test_a_scalar_that_pytorch_would_wrap_is_refused(dev, path):
    codes = torch.arange(4, dtype=torch.uint8)
    assert saved(dev, path, lambda x: x > 254, codes)(x=[255, 0, 1, 254])["output"].tolist() == [1, 0, 0, 0]
    with pytest.raises(mm.Error, match=r"a scalar may not fit torch\.uint8"):
        saved(dev, path, lambda x: x > -1, codes)


def test_results_of_one_name_are_refused(dev, path):
    with pytest.raises(mm.ShapeError, match=r"would have the name 'a\.b'"):
        saved(dev, path, lambda x: {"a.b": x + 1, "a": {"b": x + 2}}, torch.ones(4))


def test_a_result_beyond_32_bits_is_refused(dev, path):
    with pytest.raises(mm.ShapeError, match="a result of the model holds an integer beyond"):
        saved(dev, path, lambda x: (x * 2, torch.arange(3) << 40), torch.ones(4))


@pytest.mark.parametrize("examples", [(), (torch.ones(4),) * 2, {"x": torch.ones(4)}])
def test_examples_that_the_model_does_not_take_are_refused(dev, path, examples):
    with pytest.raises(mm.ShapeError, match="cannot be called with these example inputs"):
        saved(dev, path, nn.Linear(4, 4), examples)


def test_an_input_that_could_hide_data_is_refused(dev, path):
    with pytest.raises(mm.ShapeError, match="'y' must be a PyTorch tensor"):
        saved(dev, path, lambda x, y: x + torch.from_numpy(y), (torch.ones(4), np.ones(4)))


def test_a_model_on_the_eager_device_is_saved_too(dev, path):
    with mm.torch.use(dev), torch.no_grad():
        model, x = nn.Linear(4, 4).to("minimaia"), torch.randn(2, 4).to("minimaia")
        model.weight *= 2
        program = saved(dev, path, model, x * 0)
        assert_same_bits(program(input=x.cpu())["output"], model(x).cpu().numpy())
