"""Separates the tensors of one call into their layouts, which a program is compiled for, and their places."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Protocol

from ..base.spaces import MemoryKind, Space
from ..base.view import View
from ..driver.memory import Storage
from ..tile import Argument

_argument = cache(Argument)
"""Equal arguments are one object, so that two calls' views compare equal."""


class Operand(Protocol):
    storage: Storage
    view: View


class Binding:
    """Tensors of one allocation share an `Argument`, which starts at the lowest byte of any of them.

    Inputs that lie apart from every output have another, which is only read.
    """

    def __init__(self, results: Any, operands: tuple[Any, ...]) -> None:
        outputs, inputs = list(tensors_in(results)), list(tensors_in(operands))
        self._outputs = outputs
        self._spaces: dict[tuple[Storage, bool], Argument] = {}
        self.addresses: dict[Space, int] = {}
        for tensor in outputs + inputs:
            if (space := self._spaces.get(key := self._key(tensor))) is None:
                space = self._spaces[key] = _argument(len(self._spaces), tensor.view.space.memory, key[1])
            low = tensor.view.span()[0]
            self.addresses[space] = min(low, self.addresses.get(space, low))
        self.storages: dict[Space, Storage] = {space: storage for (storage, _), space in self._spaces.items()}
        self.arguments = self._bound((results, *operands))
        self.written, self.read = (
            [tensor.storage for tensor in tensors if tensor.view.space.memory is MemoryKind.DEVICE]
            for tensors in (outputs, inputs)
        )
        """The allocations in device memory."""

    def _key(self, tensor: Operand) -> tuple[Storage, bool]:
        """Its allocation, and whether the call may write it."""
        spans = [x.view.span() for x in self._outputs if x.storage is tensor.storage]
        low, high = tensor.view.span() if spans else (0, 0)
        return tensor.storage, any((a < high and low < b) or (a, b) == (low, high) for a, b in spans)

    def _bound(self, item: Any) -> Any:
        if type(item) is tuple:
            return tuple([self._bound(part) for part in item])
        if hasattr(item, "storage"):
            space = self._spaces[self._key(item)]
            return item.view.at(item.view.address - self.addresses[space], space)
        return item


def tensors_in(item: Any) -> Iterator[Any]:
    if type(item) is tuple:
        for part in item:
            yield from tensors_in(part)
    elif hasattr(item, "storage"):
        yield item
