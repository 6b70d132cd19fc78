"""Small networks train with AdamW and gradient clipping, in strict mode."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional

import minimaia as mm

MODES = pytest.mark.parametrize("mode", ["eager", "graph"])


class Gpt(nn.Module):
    def __init__(self, words=24, width=16, length=8):
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, 0, "gelu", batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, words, bias=False)
        self.head.weight = self.words.weight
        nn.init.normal_(self.words.weight, std=0.3)
        self.register_buffer("future", torch.ones(length, length).triu(1).bool())

    def forward(self, ids):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1], device=ids.device))
        return self.head(self.blocks(x, self.future, is_causal=True)).flatten(0, 1)


def gpt():
    """It learns to count in threes."""
    text = (torch.randint(24, (20, 4, 1)) + 3 * torch.arange(9)) % 24
    return Gpt(), [(ids[:, :-1], ids[:, 1:].flatten()) for ids in text]


def cnn():
    """It learns which of four patterns lies under the noise."""
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, stride=2, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(32, 4)),
    )
    patterns = torch.randn(4, 3, 10, 10)
    return model, [
        (patterns[labels] + torch.randn(8, 3, 10, 10), labels) for labels in torch.randint(4, (20, 8))
    ]


def train(mode, model, batches):
    """The losses, and then the state and the last gradients."""
    device = "minimaia" if mode == "eager" else "cpu"
    model = deepcopy(model).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.1)

    def loss_of(x, labels):
        return functional.cross_entropy(model(x), labels)

    def update():
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimiser.step()

    if mode == "graph":
        loss_of, update = (torch.compile(function, backend="minimaia") for function in (loss_of, update))
    losses = []
    for x, labels in batches:
        optimiser.zero_grad()
        (loss := loss_of(x.to(device), labels.to(device))).backward()
        update()
        losses.append(loss.item())
    tensors = [*model.state_dict().values(), *(x.grad for x in model.parameters())]
    return losses, [x.cpu() for x in tensors]


@pytest.mark.parametrize(("mode", "task"), [("eager", gpt), ("graph", cnn)])
def test_a_step_lowers_the_loss_as_on_the_cpu(mode, task, strict):
    model, batches = task()
    got, want = (train(how, model, batches[:1] * 2)[0] for how in (mode, "cpu"))
    assert got[0] - got[1] == pytest.approx(want[0] - want[1], rel=0.05)


@pytest.mark.full
@MODES
@pytest.mark.parametrize("task", [gpt, cnn])
def test_twenty_losses_follow_the_cpu(mode, task):
    model, batches = task()
    with mm.Device(backend="model") as dev, mm.torch.use(dev, strict=True):
        got, want = (train(how, model, batches)[0] for how in (mode, "cpu"))
    assert got == pytest.approx(want, rel=0.02)
    assert sum(got[-5:]) < 0.95 * sum(got[:5])


def test_an_error_under_no_grad_in_a_graph_leaves_autograd_on(strict):
    def function(x):
        with torch.no_grad():
            return x.erfinv()

    with pytest.raises(mm.Error, match="erfinv"):
        torch.compile(function, backend="minimaia")(torch.zeros(2))
    assert torch.is_grad_enabled()


@pytest.mark.full
@MODES
@pytest.mark.parametrize("task", [gpt, cnn])
def test_a_step_has_the_same_bits_on_the_rtl(mode, task, dev):
    (model, batches), outcomes = task(), []
    with mm.Device() as rtl:
        for device in (dev, rtl):
            with mm.torch.use(device, strict=True):
                outcomes.append(train(mode, model, batches[:1]))
        assert rtl.counters().macs > 0
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)
