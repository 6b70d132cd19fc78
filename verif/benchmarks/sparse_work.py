"""Experts, routing and bags of embeddings on the RTL of `tile`: `python -m verif.benchmarks.sparse_work`.

It prints the table of docs/pytorch.md.
"""

import sys
from functools import partial
from typing import NamedTuple

import torch
import transformers

import minimaia as mm
from verif.benchmarks.families import run
from verif.docs.reference import table

BANDWIDTH = mm.Config().memory_bytes_per_cycle


class Figure(NamedTuple):
    cycles: int
    least_bytes: float
    most_cycles: float

    @property
    def share(self):
        return self.least_bytes / BANDWIDTH / self.cycles


class Top(torch.nn.Module):
    def forward(self, x):
        return x.topk(2).values


def cycles_of(model, inputs, mode, **options):
    with mm.Device() as dev:
        got, cycles = run(dev, model, inputs, mode, **options)
    with torch.no_grad():
        want = model(*inputs)
    assert (got - want).abs().max() <= 0.05 * want.abs().max()
    return cycles


def experts(mode, width=512, hidden=1024, count=8, chosen=2):
    config = transformers.MixtralConfig(
        hidden_size=width,
        intermediate_size=hidden,
        num_local_experts=count,
        num_experts_per_tok=chosen,
        num_hidden_layers=1,
        vocab_size=8,
    )
    layer = transformers.MixtralModel(config).layers[0].mlp.eval()
    used = (3 * chosen * hidden + count) * width * 9 / 8
    return Figure(
        cycles_of(layer, [torch.randn(1, 1, width)], mode, weights="mx9"), used, used / BANDWIDTH / 0.85
    )


def routing(mode):
    return Figure(cycles_of(Top(), [torch.randn(256, 8)], mode), 256 * (8 + 2) * 4, 10_000)


def bags(mode, count, least, most, pooling):
    sizes, layer = torch.randint(least, most + 1, (count,)), torch.nn.EmbeddingBag(10_000, 64, mode=pooling)
    inputs = [torch.randint(10_000, (sizes.sum(),)), sizes.cumsum(0) - sizes]
    moved = (len(inputs[0]) + count) * 64 * 2
    return Figure(cycles_of(layer.bfloat16(), inputs, mode), moved, moved / BANDWIDTH / 0.6)


JOBS = {
    "One token through a Mixtral layer's experts": experts,
    "Top 2 of 8, for 256 rows": routing,
    "Sums of 128 bags of 20 rows": partial(bags, count=128, least=20, most=20, pooling="sum"),
    "Means of 100 bags of 0 to 100 rows": partial(bags, count=100, least=0, most=100, pooling="mean"),
}


def main():
    rows, missed = [], False
    for name, job in JOBS.items():
        torch.manual_seed(0)
        figure = job("graph")
        rows.append([name, f"{figure.cycles:,}", f"{figure.most_cycles:,.0f}", f"{figure.share:.1%}"])
        missed |= figure.cycles > figure.most_cycles
    print(table(["Job", "Cycles", "Target", "Of memory's bandwidth"], rows))
    return missed


if __name__ == "__main__":
    sys.exit(main())
