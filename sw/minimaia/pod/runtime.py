"""Runs each kernel on all the chips of a pod, and gathers the results that they computed in shares."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

from minimaia_hw.spec.errors import ConfigError

from ..base.cutting import ceil_div, cuts
from ..base.spaces import Space
from ..base.view import View, subscript
from ..driver.memory import Storage
from ..runtime import Runtime, Tensor, empty, synchronize, viewed
from ..tile import TileProgram
from . import sharding
from .storage import PodStorage, Scattered, storage_of
from .transfers.gathers import gather
from .transfers.network import Network

_SHARD_ROWS = 32, 16, 8
"""A chip's rows of weights are a multiple of the first of these that gives all chips the same, or nearly."""
_BLOCKS_A_TURN = 4


class PodRuntime(Runtime):
    """Its `driver` is the first chip's."""

    def __init__(self, network: Network) -> None:
        self.network, self.members = network, [hub.runtime for hub in network.hubs]
        super().__init__(self.members[0].driver)
        self.chips, self.peers = len(self.members), self.members
        self.scattered: WeakKeyDictionary[PodStorage, Scattered] = WeakKeyDictionary()
        """They are gathered when a chip needs more than its own share, or when the user gets one."""

    def allocate(self, size: int) -> Storage:
        return PodStorage([chip.allocate(size) for chip in self.members], size)

    def allocate_rows(self, view: View) -> Storage:
        if not view.size or (len(view.shape) < 2 and view.format.has_blocks):
            return self.allocate(view.nbytes)
        while len(view.shape) > 2 and view.shape[0] == 1:  # A batch of one matrix is cut as that matrix.
            view = view.pick((0,))
        count = view.shape[0]
        multiple = next((x for x in _SHARD_ROWS if -count % (x * self.chips) <= count // _SHARD_ROWS[0]), 1)
        rows = cuts(range(count), self.chips, multiple)
        parts = [chip.allocate(len(x) * view.strides[0]) for chip, x in zip(self.members, rows, strict=True)]
        return PodStorage(parts, view.nbytes, view, rows)

    def allocate_in_l2(self, size: int) -> Storage | None:
        parts = [part for chip in self.members if (part := chip.allocate_in_l2(size))]
        return PodStorage(parts, size) if len(parts) == self.chips else None

    def upload(self, storage: Storage, data: bytes) -> None:
        assert isinstance(storage, PodStorage)
        for chip, part, own in zip(self.members, storage.parts, storage.bounds, strict=True):
            chip.upload(part, data[own.start : own.stop])

    def download(self, storage: Storage, view: View) -> bytes:
        assert isinstance(storage, PodStorage)
        self.gather()
        self.synchronize()
        storage.check()
        low, high = (end - storage.address for end in view.span())
        parts = []
        for chip, shift, own in zip(self.members, storage.shifts, storage.bounds, strict=True):
            if low < (stop := min(high, own.stop)):
                parts.append(chip.driver.backend.read_memory(storage.address + shift + low, stop - low))
                low = stop
        return b"".join(parts)

    def synchronize(self) -> None:
        synchronize(self.members)

    def keep(self, storage: Storage) -> None:
        assert isinstance(storage, PodStorage)
        if storage in self.scattered:
            self.gather()
        for chip, part in zip(self.members, storage.parts, strict=True):
            chip.keep(part)

    def start(
        self, name: str, kernel: Callable[..., TileProgram], results: Any, *operands: Any, **options: Any
    ) -> Iterator[None]:
        self.driver.check()
        self.whole(results)  # It may be one of several parts of an allocation.
        rule = sharding.RULES.get(kernel)
        if not (rule and rule(self, name, results, *operands, **options)):
            self.run_on(name, kernel, dict(enumerate(self.on_each_chip(results, *operands))), **options)
        return iter(())

    def run_on(
        self,
        name: str,
        kernel: Callable[..., TileProgram],
        calls: Mapping[int, Sequence[Any]],
        **options: Any,
    ) -> None:
        """`calls` has some chips' own arguments. They take turns, lest the host wait for one alone."""
        programs = [self.members[chip].start(name, kernel, *own, **options) for chip, own in calls.items()]
        while programs := [x for x in programs if len(list(islice(x, _BLOCKS_A_TURN))) == _BLOCKS_A_TURN]:
            pass

    def run_program(
        self,
        name: str,
        source: str,
        program: TileProgram | None,
        tensors: Mapping[Space, Storage],
        written: Set[Space],
        key: Hashable,
    ) -> None:
        raise ConfigError("a Triton kernel runs on one chip: use(pod.chips[0]), and not the whole pod")

    def on_each_chip(self, results: Any, *operands: Any) -> Sequence[tuple[Any, ...]]:
        whole = self.whole((results, *operands))
        return [self.local(chip, whole) for chip in range(self.chips)]

    def whole(self, item: Any) -> Any:
        """A tensor or a tuple of arguments, once every chip has all of each tensor."""
        if type(item) is tuple:
            return tuple([self.whole(part) for part in item])
        if not isinstance(item, Tensor):
            return item
        if (storage := storage_of(item)) in self.scattered:
            self.gather()
        return item if storage.layout is None else self._joined(item, storage.layout)

    def local(self, chip: int, item: Any) -> Any:
        """A tensor or a tuple of arguments, as one chip holds it."""
        if type(item) is tuple:
            return tuple([self.local(chip, part) for part in item])
        if not isinstance(item, Tensor):
            return item
        storage = storage_of(item)
        return Tensor(self.members[chip], storage.parts[chip], storage.on(chip, item.view))

    def gather(self) -> None:
        """All the scattered results at once, so that their transfers overlap."""
        scattered = [x for x in self.scattered.items() if not any(part.lost for part in x[0].parts)]
        if scattered:
            self._gather([(storage, storage, x.pieces) for storage, x in scattered])
        self.scattered.clear()

    def _joined(self, tensor: Tensor, layout: View) -> Tensor:
        """For a tensor of which each chip has some rows, a view of a copy of those that it spans."""
        storage, pitch = storage_of(tensor), layout.strides[0]
        low, high = (end - storage.address for end in tensor.view.span())
        rows = range(low // pitch, ceil_div(high, pitch)) if low < high else range(0)
        copy = empty(self, (len(rows), *layout.shape[1:]), layout.format)
        target = PodStorage(storage_of(copy).parts, storage.size, layout, [rows] * self.chips)
        shards = {
            chip: subscript(layout, slice(max(own.start, rows.start), min(own.stop, rows.stop)))
            for chip, own in enumerate(storage.rows)
        }
        self._gather([(storage, target, [shards])])
        offset = tensor.view.address - storage.address - rows.start * pitch
        return viewed(copy, tensor.view.at(copy.storage.address + offset))

    def _gather(self, gathers: list[tuple[PodStorage, PodStorage, list[dict[int, View]]]]) -> None:
        """Pieces of the first storage go to the same place in the second."""
        uses = {
            chip: ([source.parts[chip] for source, *_ in gathers], [x.parts[chip] for _, x, _ in gathers])
            for chip in range(self.chips)
        }
        rounds = (
            gather(
                self.network,
                {chip: (source.on(chip, view), view) for chip, view in views.items()},
                [shift + target.address - source.address for shift in target.shifts],
            )
            for source, target, pieces in gathers
            for views in pieces
        )
        with self.network.transfer("gather", uses):
            for _, written in uses.values():
                for part in written:
                    part.defined = False
            self.network.run(chain.from_iterable(rounds))
