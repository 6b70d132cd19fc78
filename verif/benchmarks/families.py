"""Small random models of each family, in strict mode: `python -m verif.benchmarks.families [FAMILY ...]`.

It prints the table of docs/pytorch.md.
"""

import copy
import sys
from functools import partial
from itertools import product

import torch
import transformers
from torch import nn

import minimaia as mm
import minimaia.torch
from verif.docs.reference import table

BOUNDS = {"default": 0.02, "high": 0.002}
"""Of the largest result."""
SIZES = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128}


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids, use_cache=False).logits


def language_model(kind, dtype=torch.float32, **settings):
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **SIZES | settings)
    )
    return Logits(model.to(dtype)), [torch.randint(256, (1, 12))]


class Recommender(nn.Module):
    """As DLRM: bags of embeddings, and the products of every pair of them and of the dense features."""

    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(500, 32, mode=mode) for mode in ("sum", "mean", "sum"))
        self.bottom = nn.Sequential(nn.Linear(13, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU())
        self.top = nn.Sequential(nn.Linear(38, 64), nn.ReLU(), nn.Linear(64, 1), nn.Sigmoid())

    def forward(self, dense, ids, offsets):
        x = self.bottom(dense)
        features = torch.stack([x, *(bag(own, offsets) for bag, own in zip(self.bags, ids, strict=True))], 1)
        rows, cols = torch.tril_indices(4, 4, -1)
        return self.top(torch.cat([x, (features @ features.mT)[:, rows, cols]], 1))


class UNet(nn.Module):
    """It goes up once by a transposed convolution, and once by resizing."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.GroupNorm(4, b), nn.SiLU())
            for a, b in ((3, 8), (8, 16), (16, 32), (32, 16), (24, 8))
        )
        self.up, self.head = nn.ConvTranspose2d(32, 16, 2, 2), nn.Conv2d(8, 2, 1)

    def forward(self, image):
        fine = self.blocks[0](image)
        coarse = self.blocks[1](nn.functional.max_pool2d(fine, 2))
        x = self.up(self.blocks[2](nn.functional.avg_pool2d(coarse, 2)))
        x = nn.functional.interpolate(
            self.blocks[3](torch.cat([x, coarse], 1)), scale_factor=2, mode="bilinear"
        )
        return self.head(self.blocks[4](torch.cat([x, fine], 1)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(24, 48, 2, batch_first=True, bidirectional=True), nn.Linear(96, 10)

    def forward(self, x):
        return self.head(self.lstm(x)[0])


def recommender():
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), torch.randint(100, (15,)).sort().values])
    return Recommender(), [torch.randn(16, 13), torch.randint(500, (3, 100)), offsets]


FAMILIES = {
    "Mixtral": partial(language_model, "mixtral", num_local_experts=8),
    "gpt-oss": partial(
        language_model, "gpt_oss", num_local_experts=8, num_experts_per_tok=4, head_dim=16, sliding_window=8
    ),
    "DeepSeek-V3": partial(
        language_model,
        "deepseek_v3",
        **{
            "n_routed_experts": 16,
            "n_group": 4,
            "topk_group": 2,
            "num_experts_per_tok": 4,
            "moe_intermediate_size": 32,
        },
        **{"first_k_dense_replace": 1, "q_lora_rank": 32, "kv_lora_rank": 16, "num_key_value_heads": 4},
        **{"qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 16},
    ),
    "DLRM": recommender,
    "UNet": lambda: (UNet(), [torch.randn(1, 3, 16, 16)]),
    "LSTM": lambda: (Recurrent(), [torch.randn(2, 6, 24)]),
    "Llama in FP16": partial(language_model, "llama", torch.float16),
}


def run(dev, model, inputs, mode, **options):
    """The result on the CPU, and the cycles. The options are those of `use`."""
    with torch.no_grad(), minimaia.torch.use(dev, strict=True, **options):
        before = dev.counters()
        if mode == "graph":
            torch.compiler.reset()
            result = torch.compile(model, backend="minimaia")(*inputs)
        else:
            result = copy.deepcopy(model).to("minimaia")(*(x.to("minimaia") for x in inputs)).cpu()
        return result, (dev.counters() - before).cycles


def build(family):
    """The model, its inputs, and its result in FP32 on the CPU."""
    torch.manual_seed(0)
    model, inputs = FAMILIES[family]()
    with torch.no_grad():
        return model.eval(), inputs, copy.deepcopy(model).float().eval()(*inputs)


def error(got, want, precision):
    """Rounding to BF16 may send a token to another expert, so by default it is that of the median row."""
    rows = (got - want).abs().amax(-1) / want.abs().max()
    return (rows.median() if precision == "default" else rows.max()).item()


def measure(family):
    model, inputs, want = build(family)
    errors, cycles = dict.fromkeys(BOUNDS, 0), []
    for mode, precision in product(("graph", "eager"), BOUNDS):
        with mm.Device(backend="model") as dev:
            got, _ = run(dev, model, inputs, mode, precision=precision)
        errors[precision] = max(error(got, want, precision), errors[precision])
        if not errors[precision] < BOUNDS[precision]:
            raise SystemExit(f"{family} is off by {errors[precision]} in {mode} mode")
        if precision == "default":
            with mm.Device() as dev:
                same, count = run(dev, model, inputs, mode)
            if not torch.equal(got, same):
                raise SystemExit(f"{family} has other bits on the RTL in {mode} mode")
            cycles.append(f"{count:,}")
    return [family, *(f"{x:.0e}".replace("e-0", "e-") for x in errors.values()), *cycles]


if __name__ == "__main__":
    headings = ["Family", "Error", 'With `"high"`', "Cycles in graph mode", "In eager mode"]
    print(table(headings, [measure(family) for family in sys.argv[1:] or FAMILIES]))
