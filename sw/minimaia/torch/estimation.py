"""Estimated cycles and activity of a language model, from its sizes alone.

Of layers that are alike only one is timed, and of a very long product only the start.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from minimaia_hw.spec.config import MOST_MEMORY_MIB, Config
from minimaia_hw.spec.errors import Error, OutOfMemoryError, ShapeError
from minimaia_hw.spec.formats import BF16

from ..aten.session import Session, sessions
from ..aten.weights import Formats, Weights
from ..base.roofline import roofline_cycles
from ..device import Device
from ..graph.steps import FeedForward, Product, Step
from ..pod import Pod
from ..runtime import Runtime
from .generation import Decoder
from .sampling import Sampling, Usage, open_sampling

_LONG_CYCLES = 500_000


def estimate(
    model: Any, config: Config, context: int, weights: Weights, activations: Weights, chips: int = 1
) -> list[dict[str, Usage]]:
    """By kind of layer, for a prompt of `context` tokens and for the next token. Several chips are a quad."""
    try:
        return _estimate(model, config, context, weights, activations, chips)
    except Error:
        raise
    except Exception as error:  # Sizes that contradict each other show only when the model's code runs.
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise ShapeError(f"cannot run {type(model).__name__} with these sizes: {cause}") from error


def _estimate(
    model: Any, config: Config, context: int, weights: Weights, activations: Weights, chips: int
) -> list[dict[str, Usage]]:
    # A pod loads a layer's weights during the layer before, so its first layer is not like the rest.
    repeats = _keep_distinct_layers(model, formats := Formats(weights), first_apart=chips > 1)
    _check_room(model, formats, chips)
    model.to_empty(device="cpu").tie_weights()  # Only a sparse format reads these pages.
    if formats.has_sparse:
        for parameter in model.parameters():
            parameter.detach().zero_()  # Or it would count as too dense for its format.
    with open_sampling(replace(config, memory_mib=MOST_MEMORY_MIB, memory_address=0), chips) as dev:
        dev.runtime.on_read = _refuse_to_read
        sessions.append(session := _Meter(dev, weights, activations, repeats))
        try:
            decoder = Decoder(model, context + 1)
            return [session.measure(decoder, tokens) for tokens in (context, 1)]
        finally:
            sessions.remove(session)


def _check_room(model: Any, formats: Formats, chips: int) -> None:
    size = sum(
        (formats.of(name.rpartition(".")[0]) or BF16).row_bytes(x.numel())
        for name, x in model.named_parameters()
    )
    if size > chips * MOST_MEMORY_MIB << 20:
        raise OutOfMemoryError(
            f"the embedding, the head and one layer of each kind take {size >> 20:,} MiB, "
            f"and an estimate has room for {chips * MOST_MEMORY_MIB:,}"
        )


def _keep_distinct_layers(model: Any, formats: Formats, *, first_apart: bool) -> dict[str, int]:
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
        shapes = (x.shape for x in layer.parameters())
        alike[types and types[index], first_apart and not index, *shapes].append(layer)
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


def _refuse_to_read(_: object) -> None:
    raise ShapeError(
        "this model's code reads results back from the device, "
        "so it cannot be estimated without weights. Use `minimaia generate --backend estimate`"
    )


class _Meter(Session):
    """A kind of layer lasts from its first product to the next kind's, so it includes the next norm."""

    def __init__(
        self, dev: Device | Pod, weights: Weights, activations: Weights, repeats: dict[str, int]
    ) -> None:
        super().__init__(dev, weights, strict=True, activations=activations)
        assert isinstance(dev.runtime, Sampling)
        self._runtime, self._repeats = dev.runtime, repeats
        self._usage: defaultdict[str, Usage] = defaultdict(Counter)
        self._kind, self._mark = ("", 1), Usage()

    @property
    def names_layers(self) -> bool:
        return True

    def measure(self, decoder: Decoder, tokens: int) -> dict[str, Usage]:
        self._usage, self._kind = defaultdict(Counter), ("embedding", 1)
        ids = [number % 2 for number in range(tokens)]  # A lookup would read one repeated row only once.
        with self.deferred():
            token = decoder.next_token(ids)  # noqa: F841 It would not be computed if nobody held it.
        self._settle()
        self._runtime.synchronize()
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
        if kind != self._kind:
            self._settle()
        self._kind = kind
        self._runtime.begin_step(may_cut=is_long)
        super()._run(runtime, step, follows=follows)
        self._add(kind, self._runtime.left_out(macs))

    def _kind_of(self, layer: str) -> tuple[str, int]:
        """The name of the part of a repeated layer, or else the whole name, and how often it occurs."""
        for name, count in self._repeats.items():
            if layer.startswith(f"{name}."):
                return layer.removeprefix(f"{name}.").partition(".")[0], count
        return layer, 1

    def _settle(self) -> None:
        self._runtime.measure(partial(self._end, self._kind))

    def _end(self, kind: tuple[str, int], totals: Usage) -> None:
        before, self._mark = self._mark, totals
        self._add(kind, {key: total - before[key] for key, total in totals.items()})

    def _add(self, kind: tuple[str, int], used: dict[str, Any]) -> None:
        name, count = kind
        if used:
            self._usage[name].update({key: count * amount for key, amount in used.items()})
