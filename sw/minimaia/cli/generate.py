"""Continue a prompt with a language model, and print the cycles that a token takes."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.errors import ConfigError, ShapeError
from minimaia_hw.spec.topology import QUAD

from .. import ops
from ..base.roofline import roofline_cycles
from ..base.text_file import one_line
from ..base.view import parse_format
from ..device import Device
from ..device.config_file import resolve_config
from ..driver.counters import counted_rate
from ..driver.energy import Events, describe_energy, in_units, joules, read_table
from ..driver.progress import busy
from ..pod import Pod
from .common import add_backend_arguments, check_profile, profiled, show
from .models import (
    activation_format,
    add_model_arguments,
    check_folder,
    layer_formats,
    need_torch,
    positive,
    weight_format,
)

if TYPE_CHECKING:
    from ..torch.generation import DecodeStep

LONG_SECONDS = 10
_SMALLEST, _HOTTEST = 1e-9, 1e9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("prompt", metavar="PROMPT")
    parser.add_argument("--tokens", type=positive, default=16, help="the most to generate (default: 16)")
    parser.add_argument("--weights", metavar="FORMAT", default="mx9", help="their format (default: mx9)")
    sampling = parser.add_argument_group(
        "sampling", "With any of the first three, tokens are drawn at random."
    )
    sampling.add_argument(
        "--temperature", type=_between(0, _HOTTEST), help="divides the logits (default: 1); 0 is greedy"
    )
    sampling.add_argument("--top-k", type=positive, metavar="K", help="keep only the K likeliest")
    sampling.add_argument(
        "--top-p",
        type=_between(_SMALLEST, 1),
        metavar="P",
        help="keep the fewest whose probabilities reach P",
    )
    sampling.add_argument("--seed", type=int, default=0, help="of the random numbers (default: 0)")
    parser.add_argument("--chat", action="store_true", help="put the prompt into the model's chat template")
    parser.add_argument(
        "--prefill-on-model", action="store_true", help="read the prompt on the model, which is quicker"
    )
    parser.add_argument(
        "--chips",
        type=int,
        choices=range(1, QUAD + 1),
        default=1,
        help="run on a quad of so many (default: 1)",
    )
    add_backend_arguments(parser)


def run(args: argparse.Namespace) -> bool:
    config, default = resolve_config(args.config), weight_format(args.weights)
    chosen, activations = layer_formats(args.layer), activation_format(args.activations)
    check_profile(args)
    if args.waves and args.chips > 1:
        raise ConfigError("--waves records one chip, and so does not go with --chips")
    check_folder(args.model)
    prices = read_table()
    need_torch()
    with busy("importing PyTorch"):
        from ..torch import use
        from ..torch.generation import Decoder, Sampler
        from ..torch.loading import check_patterns, check_tokens, load, longest_context, stored_formats

    model, tokenizer = load(args.model, only_generators=True)
    weights = (
        {"*": default}
        | {key: x for key, x in stored_formats(args.model, model).items() if key not in chosen}
        | chosen
    )
    check_patterns(model, weights)
    using = partial(use, weights=weights, activations=activations, strict=True)
    prompt = unread = _tokens(tokenizer, args.prompt, args.chat)
    check_tokens(model, prompt)
    if len(prompt) + args.tokens > longest_context(model):
        raise ShapeError(
            f"{len(prompt):,} tokens of prompt and {args.tokens:,} more exceed the model's context of "
            f"{longest_context(model):,}"
        )
    ends = model.generation_config.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]
    temperature = float(bool(args.top_k or args.top_p)) if args.temperature is None else args.temperature
    sampler = Sampler(temperature * (temperature >= _SMALLEST), args.top_k, args.top_p or 1, args.seed)
    decoder, text = (
        Decoder(model, len(prompt) + args.tokens, sampler),
        _Text(tokenizer, prompt, shown=not args.json),
    )

    steps: list[DecodeStep] = []
    with _open(config, args.chips, args.backend, args.waves) as dev:
        if args.prefill_on_model:
            unread = prompt[-1:]
        if args.backend == "rtl":
            _say_how_long(dev, model.num_parameters(), default, len(unread), args.tokens, activations)
        if len(unread) < len(prompt):
            with _open(config, args.chips, "model") as quick, using(quick):
                decoder.read(prompt[:-1])
        with using(dev), profiled(dev, args.profile, as_json=args.json):
            text.write("" if args.chat else args.prompt)
            for _ in range(args.tokens):
                with text.below():
                    steps.append(decoder.step([steps[-1].token] if steps else unread))
                text.add(steps[-1].token)
                if steps[-1].token in ends:
                    break
            text.end()

    result = {"model": args.model, "config": args.config, "backend": args.backend, "weights": default}
    result |= {"activations": activations, "chips": args.chips}
    result |= {"prompt_tokens": len(prompt), "tokens": [step.token for step in steps], "text": text.generated}
    prefill, decode = (steps[:1], steps[1:]) if len(unread) > 1 else ([], steps)
    result |= _figures(prefill, decode)
    result |= {"estimated_prefill_joules": _mean_joules(prefill, prices)}
    result |= {"estimated_joules_per_token": _mean_joules(decode, prices)}
    show(args, result, _rows(result))
    return True


def _open(config: Config, chips: int, backend: str, waves: str | None = None) -> Device | Pod:
    return Pod(config, chips, backend) if chips > 1 else Device(config, backend, waves=waves)


def _between(low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= float(text) <= high:
            raise argparse.ArgumentTypeError(f"expected a number from {low:g} to {high:g}, not {text!r}")
        return float(text)

    return number


def _tokens(tokenizer: Any, prompt: str, chat: bool) -> list[int]:
    if chat:
        prompt = _in_chat_template(tokenizer, prompt)
    if not prompt.isascii() and any(0xD800 <= ord(letter) <= 0xDFFF for letter in prompt):
        raise ShapeError("the prompt is not valid UTF-8")
    if not (tokens := list(tokenizer(prompt, add_special_tokens=not chat).input_ids)):
        raise ShapeError("the prompt has no tokens")
    return tokens


def _in_chat_template(tokenizer: Any, prompt: str) -> str:
    if not tokenizer.chat_template:
        raise ShapeError("--chat needs a chat template, and this model has none")
    turn = [{"role": "user", "content": prompt}]
    try:
        return str(tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False))
    except Exception as error:  # A template is a program, and may raise anything.
        raise ShapeError(f"the model's chat template failed: {one_line(error)}") from None


def _say_how_long(
    dev: Device | Pod, parameters: int, format: str, unread: int, tokens: int, activations: str | None = None
) -> None:
    """From the roofline, and the speed at which this machine simulates a small product."""
    x, w = dev.tensor([[1] * 512] * 8, activations or "bf16"), dev.tensor([[1] * 512] * 256, format)
    before, start = dev.counters(), time.monotonic()
    ops.linear(x, w)
    used = dev.counters() - before
    seconds_a_cycle = (time.monotonic() - start) / (used.cycles or 1)
    parameters //= dev.runtime.chips
    size, rate = parse_format(format).row_bytes(parameters), counted_rate(used)
    first, later = (roofline_cycles(dev.config, rows * parameters, size, rate) for rows in (unread, 1))
    if (total := (first + (tokens - 1) * later) * seconds_a_cycle) >= LONG_SECONDS:
        print(
            f"The RTL will take roughly {_duration(total)}, and {_duration(first * seconds_a_cycle)} for the "
            "first token. --backend model is much quicker.",
            file=sys.stderr,
        )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


class _Text:
    """Prints text as its tokens come."""

    def __init__(self, tokenizer: Any, prompt: list[int], *, shown: bool) -> None:
        self._tokenizer, self._tokens, self._shown = tokenizer, list(prompt), shown
        # Decoded alone, a first token could lose its space.
        self._start = len(self._decoded())
        self.generated = ""

    def add(self, token: int) -> None:
        self._tokens.append(token)
        # A token may end in the middle of a character.
        self._extend(self._decoded()[self._start :].rstrip("\N{REPLACEMENT CHARACTER}"))

    def end(self) -> None:
        self._extend(self._decoded()[self._start :])
        self.write("\n\n")

    def write(self, text: str) -> None:
        if self._shown:
            print(text, end="", flush=True)

    @contextmanager
    def below(self) -> Iterator[None]:
        """On a terminal, keep progress bars off the line of text: save the cursor, and go down a line."""
        on_terminal = sys.stdout.isatty() and sys.stderr.isatty()
        self.write("\x1bD\x1bM\x1b7\n" * on_terminal)
        yield
        self.write("\x1b8" * on_terminal)

    def _extend(self, text: str) -> None:
        self.write(text[len(self.generated) :])
        self.generated = text

    def _decoded(self) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(self._tokens, **options))


def _figures(prefill: "Sequence[DecodeStep]", decode: "Sequence[DecodeStep]") -> dict[str, Any]:
    cycles = sum(step.used.cycles or 0 for step in decode)
    return {
        "prefill_cycles": prefill[0].used.cycles if prefill else None,
        "decode_steps": len(decode),
        "cycles_per_token": cycles / len(decode) if cycles else None,
        "bytes_per_token": sum(step.compulsory_bytes for step in decode) / len(decode) if decode else None,
        "roofline_share": sum(step.roofline_cycles for step in decode) / cycles if cycles else None,
    }


def _mean_joules(steps: "Sequence[DecodeStep]", prices: Events) -> dict[str, float] | None:
    each = [joules(step.used.activity, prices) for step in steps if step.used.activity]
    return {block: sum(x[block] for x in each) / len(each) for block in each[0]} if each else None


def _rows(result: dict[str, Any]) -> dict[str, str]:
    chips = f"{result['chips']} chips of " * (result["chips"] > 1)
    rows = {
        "device": f"{chips}{result['config']} on {result['backend']}, {result['weights']} weights",
        "tokens": f"{result['prompt_tokens']:,} of prompt, {len(result['tokens']):,} generated",
    }
    if result["activations"]:
        rows["device"] += f", {result['activations']} activations"
    cycles = "estimated cycles" if result["backend"] == "estimate" else "cycles"
    if result["prefill_cycles"]:
        rows["prefill"] = f"{result['prefill_cycles']:,} {cycles}, with the first token"
    if result["cycles_per_token"]:
        share = f"{result['roofline_share']:.1%} of the roofline"
        rows["decode"] = f"{result['cycles_per_token']:,.0f} {cycles} a token, {share}"
    elif result["backend"] == "model":
        rows["cycles"] = "not counted by the model"
    if blocks := result["estimated_prefill_joules"]:
        rows["energy"] = f"an estimated {in_units(sum(blocks.values()))} for the prefill"
    if blocks := result["estimated_joules_per_token"]:
        rows["" if "energy" in rows else "energy"] = f"an estimated {describe_energy(blocks)} a token"
    return rows
