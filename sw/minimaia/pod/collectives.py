"""Copies and collectives on tensors of a pod's chips. They join and cut along axis 0."""

from collections.abc import Callable, Iterator, Sequence
from math import prod

from minimaia_hw.spec.errors import ShapeError

from ..base.calls import Call
from ..base.cutting import cuts
from ..base.reshaping import reshaped
from ..base.view import View
from ..driver.memory import Storage
from ..kernels.operands import streamed
from ..ops.checks import is_whole
from ..runtime import Tensor, copied, empty
from .transfers import sums
from .transfers.copies import Move, move
from .transfers.gathers import gather
from .transfers.network import Network, Round


def copy(network: Network, tensor: Tensor, to: int) -> Tensor:
    sender, hubs = _chip_of(network, "copy", tensor), network.hubs
    if isinstance(to, bool) or not is_whole(to) or not 0 <= to < len(hubs):
        raise ShapeError(f"there is no chip {to!r}: the pod has {len(hubs)}, numbered from 0")
    result = empty(hubs[to].runtime, tensor.shape, tensor.view.format)
    rounds = move(network, [[Move(sender, tensor.view, int(to), result.view)]])
    return _run(network, "copy", [tensor], [result], rounds)[0]


def broadcast(network: Network, tensor: Tensor) -> list[Tensor]:
    sender = _chip_of(network, "broadcast", tensor)
    results = [empty(hub.runtime, tensor.shape, tensor.view.format) for hub in network.hubs]
    rounds = gather(
        network, {sender: (tensor.view, results[0].view.at(0))}, [x.view.address for x in results]
    )
    return _run(network, "broadcast", [tensor], results, rounds)


def all_gather(network: Network, tensors: Sequence[Tensor]) -> list[Tensor]:
    _check(network, "all_gather", tensors, same_rows=False)
    first, total = tensors[0], sum(x.shape[0] for x in tensors)
    results = [empty(hub.runtime, (total, *first.shape[1:]), first.view.format) for hub in network.hubs]
    start, copies = 0, {}
    for chip, x in enumerate(tensors):
        target = _rows("all_gather", results[0], range(start, start := start + x.shape[0]))
        copies[chip] = x.view, target.at(target.address - results[0].view.address)
    return _run(
        network, "all_gather", tensors, results, gather(network, copies, [x.view.address for x in results])
    )


def all_to_all(network: Network, tensors: Sequence[Tensor]) -> list[Tensor]:
    _check(network, "all_to_all", tensors)
    chips, (count, *rest) = len(tensors), tensors[0].shape
    parts = cuts(range(count), chips)
    results = [
        empty(x.runtime, (chips * len(own), *rest), x.view.format)
        for x, own in zip(tensors, parts, strict=True)
    ]

    def one(sender: int, receiver: int) -> Move:
        own = parts[receiver]
        target = _rows("all_to_all", results[receiver], range(sender * len(own), (sender + 1) * len(own)))
        return Move(sender, _rows("all_to_all", tensors[sender], own), receiver, target)

    groups = [[one(chip, (chip + shift) % chips) for chip in range(chips)] for shift in range(1, chips + 1)]
    return _run(network, "all_to_all", tensors, results, move(network, groups))


def all_reduce(network: Network, tensors: Sequence[Tensor]) -> list[Tensor]:
    _check(network, "all_reduce", tensors, needs_axis=False)
    return _sum(network, "all_reduce", tensors, [tensors[0].shape] * len(tensors), sums.all_reduce)


def reduce_scatter(network: Network, tensors: Sequence[Tensor]) -> list[Tensor]:
    _check(network, "reduce_scatter", tensors)
    count, *rest = tensors[0].shape
    shapes = [(len(own), *rest) for own in cuts(range(count), len(tensors))]
    return _sum(network, "reduce_scatter", tensors, shapes, sums.reduce_scatter)


def _sum(
    network: Network,
    name: str,
    tensors: Sequence[Tensor],
    shapes: Sequence[tuple[int, ...]],
    rounds: Callable[[Network, Sequence[View], Sequence[View]], Iterator[Round]],
) -> list[Tensor]:
    format = streamed(tensors[0].view.format)
    terms = [
        x if x.view.format is format and _is_contiguous(x.view) else copied(name, x, format) for x in tensors
    ]
    results = [empty(x.runtime, shape, format) for x, shape in zip(tensors, shapes, strict=True)]
    inputs, outputs = (
        [View.dense(x.view.address, (prod(x.shape),), format) for x in xs] for xs in (terms, results)
    )
    return _run(network, name, terms, results, rounds(network, inputs, outputs))


def _run(
    network: Network, name: str, inputs: Sequence[Tensor], results: list[Tensor], rounds: Iterator[Round]
) -> list[Tensor]:
    chips = {hub.runtime: hub.chip for hub in network.hubs}
    uses: dict[int, tuple[list[Storage], list[Storage]]] = {
        chips[x.runtime]: ([x.storage], []) for x in inputs
    }
    for x in results:
        uses.setdefault(chips[x.runtime], ([], []))[1].append(x.storage)
    with Call().active(), network.transfer(name, uses):
        network.run(rounds)
    for x in results:
        x.runtime.keep(x.storage)
    return results


def _is_contiguous(view: View) -> bool:
    flat = reshaped(view, (view.size,))
    return flat is not None and flat.has_dense_rows


def _rows(name: str, x: Tensor, rows: range) -> View:
    try:
        return x[rows.start : rows.stop].view
    except ShapeError:
        raise ShapeError(f"{name} would cut a block of {x.format}, as those run along axis 0 here") from None


def _chip_of(network: Network, name: str, tensor: object) -> int:
    if not isinstance(tensor, Tensor):
        raise ShapeError(f"{name} takes tensors, not {type(tensor).__name__}: use pod.chips[n].tensor()")
    for hub in network.hubs:
        if hub.runtime is tensor.runtime:
            return hub.chip
    raise ShapeError(f"{name} takes tensors of single chips of this pod, as pod.chips[n].tensor() makes")


def _check(
    network: Network, name: str, tensors: Sequence[Tensor], *, same_rows: bool = True, needs_axis: bool = True
) -> None:
    hubs = network.hubs
    if not isinstance(tensors, Sequence) or len(tensors) != len(hubs):
        given = f"{len(tensors)}" if isinstance(tensors, Sequence) else type(tensors).__name__
        raise ShapeError(f"{name} takes a list of {len(hubs)} tensors, one of each chip, not {given}")
    for hub, x in zip(hubs, tensors, strict=True):
        if getattr(x, "runtime", None) is not hub.runtime:
            raise ShapeError(
                f"tensor {hub.chip} of {name} is on chip {_chip_of(network, name, x)}, not on chip {hub.chip}"
            )
        first = tensors[0]
        if needs_axis and not x.shape:
            raise ShapeError(f"{name} needs tensors with an axis 0, and chip {hub.chip}'s has no axis")
        if (x.format, x.shape[not same_rows :]) != (first.format, first.shape[not same_rows :]):
            raise ShapeError(
                f"the tensors of {name} differ: chip 0 has {first.format} of shape {first.shape}, "
                f"and chip {hub.chip} {x.format} of shape {x.shape}"
            )
