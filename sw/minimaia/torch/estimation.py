"""Estimated cycles and activity of a language model, from its sizes alone.

Of layers that are alike only one is timed, and of a very long product only the start.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import torch

from minimaia_hw.spec.config import MOST_MEMORY_MIB, Config
from minimaia_hw.spec.errors import Error, OutOfMemoryError, ShapeError
from minimaia_hw.spec.formats import BF16

from ..aten.session import Session, sessions
from ..aten.weights import Formats, Weights
from ..base.roofline import roofline_cycles
from ..device import Device
from ..driver.counters import read_counters
from ..driver.driver import Driver
from ..driver.observer import Operation
from ..graph.steps import FeedForward, Product, Step
from ..runtime import Runtime
from ..scheduler import Block
from ..scheduler.block import block_size
from ..timing.backend import EstimateBackend
from .generation import Decoder

Usage = Counter[str]
"""Of "cycles", "macs", and each event that costs energy."""

_LONG_CYCLES = 500_000
_SAMPLED_INSTRUCTIONS = 16_384


def estimate(
    model: Any, config: Config, context: int, weights: Weights, activations: Weights
) -> list[dict[str, Usage]]:
    """By kind of layer, for a prompt of `context` tokens and for the next token."""
    try:
        return _estimate(model, config, context, weights, activations)
    except Error:
        raise
    except Exception as error:  # Sizes that contradict each other show only when the model's code runs.
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise ShapeError(f"cannot run {type(model).__name__} with these sizes: {cause}") from error


def _estimate(
    model: Any, config: Config, context: int, weights: Weights, activations: Weights
) -> list[dict[str, Usage]]:
    repeats = _keep_distinct_layers(model, formats := Formats(weights))
    _check_room(model, formats)
    model.to_empty(device="cpu").tie_weights()  # Only a sparse format reads these pages.
    if formats.has_sparse:
        for parameter in model.parameters():
            parameter.detach().zero_()  # Or it would count as too dense for its format.
    config = replace(config, memory_mib=MOST_MEMORY_MIB, memory_address=0)
    with Device(config, EstimateBackend(config, arithmetic=False)) as dev:
        dev.runtime = _SamplingRuntime(dev.runtime.driver)
        sessions.append(session := _Meter(dev, weights, activations, repeats))
        try:
            decoder = Decoder(model, context + 1)
            return [session.measure(decoder, tokens) for tokens in (context, 1)]
        finally:
            sessions.remove(session)


def _check_room(model: Any, formats: Formats) -> None:
    size = sum(
        (formats.of(name.rpartition(".")[0]) or BF16).row_bytes(x.numel())
        for name, x in model.named_parameters()
    )
    if size > MOST_MEMORY_MIB << 20:
        raise OutOfMemoryError(
            f"the embedding, the head and one layer of each kind take {size >> 20:,} MiB, "
            f"and an estimate has room for {MOST_MEMORY_MIB:,}"
        )


def _keep_distinct_layers(model: Any, formats: Formats) -> dict[str, int]:
    """Returns, by the name of each layer that stays, how many it stands for."""
    text = model.config.get_text_config()
    lists = ((name, x) for name, x in model.named_modules() if isinstance(x, torch.nn.ModuleList))
    name, layers = next((x for x in lists if len(x[1]) == text.num_hidden_layers), ("", None))
    if not layers:
        return {}
    types, alike = getattr(text, "layer_types", None), defaultdict[Any, list[torch.nn.Module]](list)
    for index, layer in enumerate(layers):
        if any(
            formats.of(f"{name}.{index}.{x}") != formats.of(f"{name}.0.{x}") for x, _ in layer.named_modules()
        ):
            raise ShapeError(
                f"an estimate needs the same formats in every layer, and {name}.{index} has others"
            )
        alike[types and types[index], *(x.shape for x in layer.parameters())].append(layer)
    del layers[:]
    for index, (layer, *_) in enumerate(alike.values()):
        layers.append(layer)
        for part in layer.modules():
            if getattr(part, "layer_idx", None) is not None:
                part.layer_idx = index
    text.num_hidden_layers = len(alike)
    if types and text.layer_types != (kept := [key[0] for key in alike]):  # Some derive it from the count.
        text.layer_types = kept
    return {f"{name}.{index}": len(group) for index, group in enumerate(alike.values())}


class _SamplingRuntime(Runtime):
    """It can cut a program short. `samples` then has the totals half way, and at the cut."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self.may_cut, self.samples = False, list[Usage]()
        self.on_read = _refuse_to_read

    def usage(self) -> Usage:
        self.driver.drain()
        used = read_counters(self.driver.backend, self.config)
        return Counter({"cycles": used.cycles, "macs": used.macs, **(used.activity or {})})

    def _submit(self, operation: Operation, blocks: Iterator[Block], *others: Any) -> Iterator[None]:
        return super()._submit(operation, self._start_of(blocks) if self.may_cut else blocks, *others)

    def _start_of(self, blocks: Iterator[Block]) -> Iterator[Block]:
        half, samples = _SAMPLED_INSTRUCTIONS // 2 // block_size(self.config), []
        for _ in range(2):
            yield from islice(blocks, half - 1)
            if (block := next(blocks, None)) is None:
                return
            yield block
            samples.append(self.usage())
        self.samples = samples


def _refuse_to_read(_: object) -> None:
    raise ShapeError(
        "this model's code reads results back from the device, "
        "so it cannot be estimated without weights. Use `minimaia generate --backend estimate`"
    )


class _Meter(Session):
    """A kind of layer lasts from its first product to the next kind's, so it includes the next norm."""

    def __init__(self, dev: Device, weights: Weights, activations: Weights, repeats: dict[str, int]) -> None:
        super().__init__(dev, weights, strict=True, activations=activations)
        assert isinstance(dev.runtime, _SamplingRuntime)
        self._runtime, self._repeats = dev.runtime, repeats
        self._usage: defaultdict[str, Usage] = defaultdict(Counter)
        self._kind, self._mark = ("", 1), self._runtime.usage()

    @property
    def names_layers(self) -> bool:
        return True

    def measure(self, decoder: Decoder, tokens: int) -> dict[str, Usage]:
        self._usage, self._kind = defaultdict(Counter), ("embedding", 1)
        ids = [number % 2 for number in range(tokens)]  # A lookup would read one repeated row only once.
        with self.deferred():
            token = decoder.next_token(ids)  # noqa: F841 It would not be computed if nobody held it.
        self._settle()
        return dict(self._usage)

    def _run(self, runtime: Runtime, step: Step, *, follows: bool) -> None:
        products = (
            [step.first, step.second] if isinstance(step, FeedForward) else [step] * isinstance(step, Product)
        )
        weighted = [x for x in products if getattr(x.inputs[1].buffer, "is_parameter", False)]
        macs = sum(x.out.size * x.inputs[0].shape[-1] for x in weighted)
        is_long = (
            roofline_cycles(runtime.config, macs, sum(x.inputs[1].size for x in weighted)) > _LONG_CYCLES
        )
        kind = self._kind_of(step.origin.name.partition(" ")[0]) if weighted else self._kind
        if is_long or kind != self._kind:
            self._settle()
        self._kind, self._runtime.may_cut, self._runtime.samples = kind, is_long, []
        super()._run(runtime, step, follows=follows)
        if self._runtime.samples:
            half, cut = self._runtime.samples
            rest = (macs - cut["macs"] + self._mark["macs"]) / (cut["macs"] - half["macs"])
            self._add({key: rest * (cut[key] - half[key]) for key in cut})

    def _kind_of(self, layer: str) -> tuple[str, int]:
        """The name of the part of a repeated layer, or else the whole name, and how often it occurs."""
        for name, count in self._repeats.items():
            if layer.startswith(f"{name}."):
                return layer.removeprefix(f"{name}.").partition(".")[0], count
        return layer, 1

    def _settle(self) -> None:
        before, self._mark = self._mark, self._runtime.usage()
        self._add({key: total - before[key] for key, total in self._mark.items()})

    def _add(self, used: dict[str, Any]) -> None:
        name, count = self._kind
        self._usage[name].update({key: count * amount for key, amount in used.items()})
