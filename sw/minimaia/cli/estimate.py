"""Estimate a language model's cycles and joules on any design, from its config.json alone."""

import argparse
import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.topology import QUAD

from ..base.columns import align
from ..base.factors import parse_weights
from ..device.config_file import resolve_config
from ..driver.energy import Events, describe_energy, in_units, joules, read_table
from ..driver.progress import busy
from .models import (
    activation_format,
    add_model_arguments,
    check_folder,
    layer_formats,
    need_torch,
    positive,
    weight_format,
)

JSON_VERSION = 1
MOST_CONTEXT = 8192
_PHASES = ("prefill", "token")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--context", type=positive, default=128, help="the prompt's tokens (default: 128)")
    parser.add_argument("--weights", metavar="FORMAT", default="mx9", help="their format (default: mx9)")
    parser.add_argument(
        "--chips", type=int, choices=range(1, QUAD + 1), default=1, help="on a quad of so many (default: 1)"
    )


def run(args: argparse.Namespace) -> bool:
    config, default, prices = resolve_config(args.config), weight_format(args.weights), read_table()
    weights, activations = {"*": default} | layer_formats(args.layer), activation_format(args.activations)
    check_folder(args.model)
    need_torch()
    with busy("estimating"):
        from ..torch.estimation import estimate
        from ..torch.loading import check_patterns, load_without_weights, longest_context

        model = load_without_weights(args.model)
        check_patterns(model, weights)
        if args.context > (most := min(MOST_CONTEXT, longest_context(model) - 1)):
            raise ShapeError(f"--context can be at most {most:,} for this model, not {args.context:,}")
        result: dict[str, Any] = {
            "version": JSON_VERSION,
            "model": args.model,
            "config": args.config,
            "estimated": True,
        }
        result |= {
            "weights": default,
            "activations": activations,
            "context": args.context,
            "chips": args.chips,
        }
        result["parameters"] = model.num_parameters()
        for phase, layers in zip(
            _PHASES, estimate(model, config, args.context, weights, activations, args.chips), strict=True
        ):
            kinds = {kind: _figures(used, prices) for kind, used in layers.items()}
            result[phase] = _figures(sum(layers.values(), Counter()), prices) | {"layers": kinds}
    print(json.dumps(result, indent=2) if args.json else _text(result, config.memory_bytes))
    return True


def _figures(used: Mapping[str, float], prices: Events) -> dict[str, Any]:
    blocks = joules({key: x for key, x in used.items() if key not in ("cycles", "macs")}, prices)
    counts = {key: round(used[key]) for key in ("cycles", "macs")}
    return counts | {"joules": sum(blocks.values()), "joules_by_block": blocks}


def _text(result: dict[str, Any], memory_bytes: int) -> str:
    def row(name: str, *phases: dict[str, Any]) -> list[str]:
        return [name, *(cell for x in phases for cell in (f"{x['cycles']:,}", in_units(x["joules"])))]

    prefill, token = (result[phase] for phase in _PHASES)
    table = [
        ["layer", "prefill cycles", "energy", "cycles a token", "energy"],
        *(row(kind, figures, token["layers"][kind]) for kind, figures in prefill["layers"].items()),
        row("total", prefill, token),
    ]
    chips = result["chips"]
    device = result["config"] if chips == 1 else f"{chips} chips of {result['config']}"
    parts = [
        f"An estimate for {result['parameters']:,} parameters in {result['weights']} on {device}, "
        f"after a prompt of {result['context']:,} tokens.",
        align(table),
        f"A token takes {describe_energy(token['joules_by_block'])}.",
    ]
    if chips > 1:
        parts[-1] += "\nEnergy is summed over the chips. That of their NICs and cables is not modelled."
    if (size := parse_weights(result["weights"]).row_bytes(result["parameters"]) // chips) > memory_bytes:
        share = f"{size >> 20:,} MiB{' a chip' * (chips > 1)}"
        parts[-1] += f"\nThe weights take about {share}, and memory.mib is only {memory_bytes >> 20:,}."
    return "\n\n".join(parts)
