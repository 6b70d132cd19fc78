"""SmolLM2-135M's decode step on one, two and four chips: `python -m verif.benchmarks.pod_decode`."""

import argparse
import json

import torch
import transformers as hf

import minimaia as mm
import minimaia.torch
from minimaia.torch.generation import Decoder
from verif.benchmarks.pytorch import CONTEXT
from verif.torch_backend import models

TARGETS = {2: 1.85, 4: 3.3}


def decode(name, backend, counts, steps, context):
    """The model reads the context. By the number of chips: the cycles of a step, and all steps' logits."""
    model, logits, results = models.pretrained(hf.AutoModelForCausalLM, name), [], {}
    *earlier, last = models.tokens(name, context + 1)["input_ids"][0].tolist()
    decoder = Decoder(model, context + steps, lambda x: logits.append(x) or x.argmax())
    with mm.Device(backend="model") as dev, minimaia.torch.use(dev, weights="mx9", strict=True):
        decoder.read(earlier)
    for chips in counts:
        device = mm.Pod("tile", chips, backend) if chips > 1 else mm.Device("tile", backend)
        with device, minimaia.torch.use(device, weights="mx9", strict=True):
            token, cycles = last, 0
            for _ in range(steps):
                token, used, *_ = decoder.step([token])
                cycles += used.cycles or 0
            results[chips] = cycles / steps, torch.stack([x.cpu() for x in logits[-steps:]])
            decoder.forget(steps)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=models.SMOLLM2)
    parser.add_argument("--backend", default="rtl", choices=("rtl", "estimate"))
    parser.add_argument("--steps", type=int, default=2)
    args = parser.parse_args()
    results = decode(args.model, args.backend, [1, *TARGETS], args.steps, CONTEXT)
    alone, expected = results[1]
    figures = {
        chips: {
            "cycles_per_token": cycles,
            "speedup": alone / cycles,
            "same_bits": torch.equal(logits.view(torch.int32), expected.view(torch.int32)),
        }
        for chips, (cycles, logits) in results.items()
    }
    print(json.dumps(figures, indent=2))
    return all(x["same_bits"] and x["speedup"] >= TARGETS.get(chips, 1) for chips, x in figures.items())


if __name__ == "__main__":
    raise SystemExit(not main())
