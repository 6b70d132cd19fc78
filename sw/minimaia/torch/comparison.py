"""How far a model on the device is from itself in FP32 on the CPU: end to end, and layer by layer."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..aten.layers import inside
from ..aten.session import current
from ..aten.storages import DEVICE
from .loading import has_matrix

SAMPLED_TOKENS = 16
"""A layer's SNR is measured on so many of its inputs, evenly spaced."""


class _Sample(NamedTuple):
    layer: torch.nn.Module
    given: torch.Tensor
    expected: torch.Tensor


class Comparison:
    """It runs the model in FP32 on each sequence of tokens, and then moves it to the device."""

    def __init__(self, model: Any, sequences: Sequence[Sequence[int]]) -> None:
        self._model, self._sequences = model, sequences
        self.generates: bool = model.can_generate()
        self._calls: dict[str, list[tuple[torch.Tensor, torch.Tensor]]] = {}
        self._used: dict[int, int] = {}
        hooks = [self._watch(name, layer) for name, layer in model.named_modules()]
        try:
            self._expected = self._results("cpu")
        finally:
            for hook in hooks:
                hook.remove()
        self._samples = {name: self._sample(name) for name in self._calls}
        self._calls.clear()
        self.fp32_bytes = sum(self._used.values())
        model.to(DEVICE)

    def end_to_end(self) -> dict[str, float]:
        """`bytes` is what the parameters take in device memory."""
        with current().counting_parameters() as parameters:
            results, expected = self._results(DEVICE).double(), self._expected.double()
        figures: dict[str, float] = {"bytes": parameters.stored}
        if not self.generates:
            return figures | {"cosine": torch.cosine_similarity(results, expected, -1).min().item()}
        return figures | agreement(results, expected)

    def by_layer(self) -> dict[str, dict[str, float]]:
        """Each layer alone, on the inputs that it had in FP32: so no layer is blamed for those before it."""
        figures = {}
        for name, (layer, given, expected) in self._samples.items():
            with torch.no_grad(), inside(name), current().counting_parameters() as parameters:
                noise = (layer(given.to(DEVICE)).cpu().double() - expected).square().sum().item()
            signal = expected.double().square().sum().item()
            snr = 10 * math.log10(signal / noise) if signal and 0 < noise < math.inf else math.inf
            figures[name] = {
                "snr_db": snr if math.isfinite(noise) else math.nan,
                "bytes": parameters.stored,
                "fp32_bytes": sum(parameter.nbytes for parameter in layer.parameters()),
            }
        return figures

    def _results(self, device: str) -> torch.Tensor:
        """The logits of each token, or the mean of each sequence's last hidden states."""
        results = []
        for tokens in self._sequences:
            with torch.no_grad(), current().deferred():
                result = self._model(torch.tensor([tokens], device=device))[0][0]
            results.append(result.cpu() if self.generates else result.cpu().mean(0, keepdim=True))
        return torch.cat(results)

    def _watch(self, name: str, layer: torch.nn.Module) -> Any:
        def record(_: torch.nn.Module, args: Any, result: Any) -> None:
            self._used |= {id(parameter): parameter.nbytes for parameter in layer.parameters(recurse=False)}
            by_token = len(args) == 1 and all(isinstance(x, torch.Tensor) for x in (*args, result))
            if has_matrix(layer) and by_token and args[0].shape[: result.dim() - 1] == result.shape[:-1]:
                rows = args[0].reshape(-1, *args[0].shape[result.dim() - 1 :]), result.flatten(0, -2)
                self._calls.setdefault(name, []).append((_spaced(rows[0]), _spaced(rows[1])))

        return layer.register_forward_hook(record)

    def _sample(self, name: str) -> _Sample:
        given, expected = (_spaced(torch.cat(rows)) for rows in zip(*self._calls[name], strict=True))
        return _Sample(self._model.get_submodule(name), given, expected)


def agreement(logits: torch.Tensor, expected: torch.Tensor) -> dict[str, float]:
    """The mean over tokens of KL(expected || logits), in nats, and the share with the same best token."""
    ours, theirs = logits.double().log_softmax(-1), expected.double().log_softmax(-1)
    return {
        "kl": (theirs.exp() * (theirs - ours)).sum(-1).mean().item(),
        "top1": (ours.argmax(-1) == theirs.argmax(-1)).double().mean().item(),
    }


def _spaced(rows: torch.Tensor) -> torch.Tensor:
    return rows[torch.linspace(0, len(rows) - 1, min(len(rows), SAMPLED_TOKENS)).long()]
