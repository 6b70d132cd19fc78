"""The pod, as users hold it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from minimaia_hw.spec.backend import PodBackend
from minimaia_hw.spec.config import NETWORK_CHIPS, Config
from minimaia_hw.spec.errors import ConfigError, ShapeError
from minimaia_hw.spec.topology import QUAD, SWITCH, Impairments, Topology, make_topology
from minimaia_sim.golden import ModelPod

from ..base.view import parse_sparse
from ..device import Device, checkpoint
from ..device.config_file import resolve_config
from ..device.profiler import Cabling, Profile, profiling
from ..device.tensors import TensorMaker
from ..driver.convert import real_array
from ..driver.host import Host
from ..driver.network import Nics
from ..ops.checks import parse_axis
from ..runtime import Tensor, by_rows, empty
from ..timing.pod import EstimatePod
from . import collectives
from .counters import PodCounters, read_pod_counters
from .runtime import PodRuntime
from .transfers.network import Network

DEFAULT_PORTS = 4


class Pod(TensorMaker):
    """Chips of one configuration, joined by Ethernet. Use it from one thread at a time.

    `topology` is "quad" or "switched", with a number of `chips`, or "torus" or "boardfly", with a `shape`.
    `backend` is "rtl", "model" or "estimate". Each link loses, damages, doubles and reorders those shares of
    its frames, as drawn from `seed`. `pcap` names a capture of the RTL's frames to write.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | Config = "tile",
        chips: int | None = None,
        backend: str | PodBackend = "rtl",
        *,
        topology: str = "quad",
        shape: Sequence[int] | None = None,
        loss: float = 0.0,
        damage: float = 0.0,
        duplication: float = 0.0,
        reordering: float = 0.0,
        seed: int = 0,
        pcap: str | os.PathLike[str] | None = None,
    ) -> None:
        cabling = make_topology(topology, QUAD if chips is None and topology == "quad" else chips, shape)
        self.config = with_ports(resolve_config(config), cabling)
        impairments = Impairments(loss, damage, duplication, reordering, seed)
        self.backend = open_pod(backend, self.config, cabling, impairments, pcap)
        try:
            self.chips = [Device(self.config, chip) for chip in self.backend.chips]
            """An `mm.Device` for each."""
            runtimes = [chip.runtime for chip in self.chips]
            for number, runtime in enumerate(runtimes):
                runtime.peers, runtime.library.shelf = runtimes, runtimes[0].library.shelf
                runtime.driver.names.chip = f"chip {number} "
            self._network = Network(runtimes, cabling)
            drivers, rings = [x.driver for x in runtimes], [hub.ring.storage for hub in self._network.hubs]
            windows = [range(ring.address, ring.address + ring.size) for ring in rings]
            self._nics = Nics(drivers, cabling, windows, keeps_keys=pcap is not None)
            Host(drivers, self._nics.start)
            self._nics.start()
            self.runtime = PodRuntime(self._network)
        except BaseException:
            self.backend.close()
            raise

    @property
    def diameter(self) -> int:
        """The links of the longest route."""
        return self._network.topology.diameter

    @property
    def keys(self) -> Mapping[int, bytes]:
        """With a capture, each SPI's 36 bytes of key and salt. Without one, no key is kept."""
        return dict(self._nics.keys)

    def tensor(
        self, data: ArrayLike, format: str = "f32", sparsity: str | None = None, *, shard: int | None = None
    ) -> Tensor:
        """As a device's, on every chip. With `shard=0`, each chip holds only some of its rows."""
        if shard is None:
            return super().tensor(data, format, sparsity)
        array, stored = real_array(data), parse_sparse(format, sparsity)
        axis = parse_axis("shard", shard, array.shape)
        if stored.has_blocks and axis == array.ndim - 1:
            raise ShapeError(f"{stored.name} blocks run along the last axis, so it cannot be sharded")
        tensor = by_rows(self.runtime, np.moveaxis(array, axis, 0).shape, stored)
        self.runtime.upload_array(tensor.storage, lambda: np.moveaxis(array, axis, 0), stored)
        return tensor.permute([*range(1, axis + 1), 0, *range(axis + 1, array.ndim)])

    def mx_tensor(
        self, elements: ArrayLike, scales: ArrayLike, format: str, *, shard: int | None = None
    ) -> Tensor:
        """As a device's. With `shard=0`, each chip holds only some of its rows."""
        return self._mx_tensor(elements, scales, format, _allocator(shard))

    def load(self, path: str | os.PathLike[str], *, shard: int | None = None) -> dict[str, Tensor]:
        """As a device's. With `shard=0`, each chip holds only some rows of each tensor of several axes."""
        return checkpoint.load(self.runtime, path, _allocator(shard))

    def copy(self, tensor: Tensor, to: int) -> Tensor:
        """A chip's tensor, on another chip."""
        return collectives.copy(self._network, tensor, to)

    def broadcast(self, tensor: Tensor) -> list[Tensor]:
        """A chip's tensor, on every chip."""
        return collectives.broadcast(self._network, tensor)

    def all_gather(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """On every chip, the chips' tensors joined along axis 0, in which they may differ."""
        return collectives.all_gather(self._network, tensors)

    def all_reduce(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """On every chip, the sum of the chips' tensors."""
        return collectives.all_reduce(self._network, tensors)

    def reduce_scatter(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The sum of the chips' tensors, cut along axis 0 as `numpy.array_split` would: part i on chip i."""
        return collectives.reduce_scatter(self._network, tensors)

    def all_to_all(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """On chip i, part i of every chip's tensor, joined. They are cut as for `reduce_scatter`."""
        return collectives.all_to_all(self._network, tensors)

    def fail_link(self, a: int | str, b: int | str) -> None:
        """Cut the cable between two chips, or a chip and "switch", and load routes that avoid it."""
        self.runtime.driver.check()
        one, other = (SWITCH if end == "switch" else end for end in (a, b))
        left = self._network.topology.without(one, other)  # type: ignore[arg-type]
        self.backend.cut(int(one), int(other))
        self._network.topology = left
        self._nics.route(left)

    def counters(self) -> PodCounters:
        """Wait for queued work, and read all the chips' counters."""
        self.runtime.synchronize()
        return read_pod_counters(self.backend, self.config)

    def profile(self) -> AbstractContextManager[Profile]:
        """As a device's, of all the chips and their links, in the pod's cycles."""
        return profiling(self.runtime, Cabling(self.backend, self._network.topology))

    def reset(self) -> None:
        """Recover from an error, as a device does, with a new key. Failed links stay cut."""
        self.chips[0].reset()

    def close(self) -> None:
        """Release the chips. Work that nobody waited for is dropped."""
        for chip in self.chips:
            chip.close()
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _allocator(shard: int | None) -> checkpoint.Allocate:
    if shard not in (None, 0):
        raise ShapeError(f"stored bytes can be sharded only by rows: shard must be 0 or None, not {shard!r}")
    return lambda runtime, shape, format: (by_rows if shard == 0 and shape[1:] else empty)(
        runtime, shape, format
    )


def with_ports(config: Config, topology: Topology) -> Config:
    """`config`, with the ports and the tables that the topology needs unless it has its own."""
    ports = config.network_ports or max(DEFAULT_PORTS, topology.ports)
    if ports < topology.ports:
        raise ConfigError(
            f"this {topology.name} needs {topology.ports} ports a chip, and network.ports is {ports}"
        )
    chips = min(size for size in NETWORK_CHIPS if size >= max(topology.chips, config.network_chips))
    return replace(config, network_ports=ports, network_chips=chips)


def open_pod(
    backend: str | PodBackend,
    config: Config,
    topology: Topology,
    impairments: Impairments,
    pcap: str | os.PathLike[str] | None,
) -> PodBackend:
    if not isinstance(backend, str) and hasattr(backend, "chips"):
        return backend
    if backend not in ("rtl", "model", "estimate"):
        raise ConfigError(f"a pod's backend must be 'rtl', 'model' or 'estimate', not {backend!r}")
    if backend == "rtl":
        from minimaia_sim.pod import RtlPod

        return RtlPod(config, topology, impairments, None if pcap is None else Path(pcap))
    if pcap is not None:
        raise ConfigError("only the 'rtl' backend has frames to capture")
    return (ModelPod if backend == "model" else EstimatePod)(config, topology, impairments)
