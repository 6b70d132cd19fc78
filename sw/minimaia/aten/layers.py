"""The name of the layer whose code is running, as `named_modules` of the outermost model gives it."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from weakref import WeakKeyDictionary

import torch

_CALL = torch.nn.Module._call_impl.__code__
_names: WeakKeyDictionary[torch.nn.Module, dict[int, str]] = WeakKeyDictionary()
_named: list[str] = []


def current_layer() -> str:
    """Hooks would be simpler than reading the stack, but `torch.compile` would trace them."""
    if _named:
        return _named[-1]
    modules = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code is _CALL:
            modules.append(frame.f_locals["self"])
        frame = frame.f_back
    if not modules:
        return ""
    root = modules[-1]
    if id(modules[0]) not in _names.get(root, ()):
        _names[root] = {id(module): name for name, module in root.named_modules()}
    name = next(_names[root][id(module)] for module in modules if id(module) in _names[root])
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


@contextmanager
def inside(layer: str) -> Iterator[None]:
    _named.append(layer)
    try:
        yield
    finally:
        _named.pop()


def layer_of(node: torch.fx.Node) -> str:
    """Within the module that the graph was traced from."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not stack:
        return ""
    path = re.sub(r"^[LG]\['args'\]\[0\]|^[LG]\['\w+'\]", "", next(reversed(stack.values()))[0])
    return ".".join(part for part in re.findall(r"[^.\[\]']+", path) if part not in ("_modules", "_orig_mod"))
