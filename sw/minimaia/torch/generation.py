"""Decoding of a causal language model of `transformers`, with its cache in device memory."""

import inspect
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from minimaia_hw.spec.errors import ShapeError

from ..aten.session import current
from ..aten.storages import DEVICE
from ..base.roofline import roofline_cycles
from ..driver.counters import Counters, counted_rate


class DecodeStep(NamedTuple):
    """One pass through the model."""

    token: int
    used: Counters
    compulsory_bytes: int
    """Each weight and the cache once, as they are stored. A lookup's few rows count for nothing."""
    roofline_cycles: float


class Sampler:
    """Chooses a token as `transformers` does: by the temperature, then `top_k`, then `top_p`."""

    def __init__(self, temperature: float, top_k: int | None, top_p: float, seed: int) -> None:
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._random = random.Random(seed)

    def __call__(self, logits: torch.Tensor) -> torch.Tensor:
        """All on the device, but for one random number."""
        if not self._temperature:
            return logits.argmax()
        tokens = None
        if self._top_k or self._top_p < 1:
            logits, tokens = logits.topk(min(self._top_k or len(logits), len(logits)))
        weights = ((logits - logits.max()) / self._temperature).softmax(0)
        sums = weights.cumsum(0)
        total = sums[-1]
        if self._top_p < 1:
            # A token stays unless those before it reach top_p by themselves.
            weights = torch.where(sums - weights < self._top_p, weights, 0)
            total = weights.sum()
        is_past = torch.where(sums > total * self._random.random(), 2.0, 1.0)
        place = torch.where(weights > 0, is_past, 0).argmax()
        return place if tokens is None else tokens[place]


class _Layer(DynamicLayer):  # type: ignore[misc]
    """Grows in place. It is in BF16, to which attention would round it anyway."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity
        self._space: list[torch.Tensor] = []

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        start = self.get_seq_length()
        end = start + keys.shape[2]
        self._space = self._space or [
            x.new_empty((*x.shape[:2], self._capacity, x.shape[3]), dtype=torch.bfloat16)
            for x in (keys, values)
        ]
        for space, new in zip(self._space, (keys, values), strict=True):
            space[:, :, start:end] = new
        self.keys, self.values = (space[:, :, :end] for space in self._space)
        self.is_initialized = True
        # Fusion lets attention read the cache itself.
        return self.keys.to(keys.dtype), self.values.to(values.dtype)


class Decoder:
    """It runs on the device of the `use` block around each call. The cache follows it to another."""

    def __init__(
        self, model: Any, capacity: int, choose: Callable[[torch.Tensor], torch.Tensor] = torch.argmax
    ) -> None:
        takes = inspect.signature(model.forward).parameters
        # Such a model would ignore the cache, and see each token without those before it.
        if "cache" not in takes and "past_key_values" not in takes:
            raise ShapeError(f"{type(model).__name__} takes no cache, and generating needs one")
        self._model, self._choose = model.to(DEVICE), choose
        self._cache: Any = DynamicCache(config=model.config)
        self._cache.layers = [
            _Layer(capacity) if type(layer) is DynamicLayer else layer for layer in self._cache.layers
        ]
        self._options = {"cache" if "cache" in takes else "past_key_values": self._cache, "use_cache": True}
        if "logits_to_keep" in takes:
            self._options["logits_to_keep"] = 1

    def read(self, tokens: Sequence[int]) -> None:
        """Only add them to the cache."""
        with current().deferred():
            self._logits(tokens)

    def forget(self, count: int) -> None:
        """Take the last tokens out of the cache."""
        self._cache.crop(-count)

    def step(self, tokens: Sequence[int]) -> DecodeStep:
        """Add them to the cache, and choose the next. The whole pass is fused, as a graph would be."""
        session = current()
        before = session.device.counters()
        with session.counting_parameters() as parameters, session.deferred():
            token = self.next_token(tokens)
        used = session.device.counters() - before

        cached = [getattr(layer, name, None) for layer in self._cache.layers for name in ("keys", "values")]
        size = parameters.streamed + sum(tensor.nbytes for tensor in cached if tensor is not None)
        fewest = roofline_cycles(session.device.config, used.macs, size, counted_rate(used))
        fewest /= session.device.runtime.chips
        return DecodeStep(int(token), used, size, fewest)

    def next_token(self, tokens: Sequence[int]) -> torch.Tensor:
        """As `step`, but the choice stays on the device."""
        return self._choose(self._logits(tokens))

    def _logits(self, tokens: Sequence[int]) -> torch.Tensor:
        with torch.no_grad():
            return self._model(torch.tensor([tokens], device=DEVICE), **self._options).logits[0, -1]
