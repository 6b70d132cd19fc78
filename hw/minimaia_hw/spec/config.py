"""The one configuration from which every size follows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral

from .commands import AnyEngine, Engine, HubEngine
from .dram import DRAMS
from .errors import ConfigError
from .network import MOST_PORTS

RUN = 16
"""Multipliers in a tensor cell, and so the products that are summed before each rounding."""
VECTOR_WIDTH = 16
"""Columns that a vector instruction covers, whatever the number of lanes."""
ACCUMULATOR_ROWS = 1024
"""FP32 accumulators under each column of the tensor unit."""
SEMAPHORES = 64
MOST_MEMORY_MIB = 4096
PAGE_BYTES = 4096
MESH_SIDE = 4
"""The most tiles in a row or a column."""
NETWORK_CHIPS = 64, 256, 1024, 2048
HUB_LANES = 2
"""Of the vector unit that adds what a chip's ports receive."""

_CHOICES: dict[str, Sequence[int]] = {
    "mesh_rows": range(1, MESH_SIDE + 1),
    "mesh_cols": range(1, MESH_SIDE + 1),
    "tensor_rows": (1, 2, 4),
    "tensor_cols": (1, 2, 4, 8, 16),
    "vector_lanes": (1, 2, 4, 8, 16),
    "sram_kib": range(32, 1025),
    "sram_banks": (1, 2, 4, 8, 16),
    "l2_kib": range(64, 2049),
    "dma_in_flight": (16, 32, 64, 128, 256, 512, 1024),
    "network_ports": range(MOST_PORTS + 1),
    "network_chips": NETWORK_CHIPS,
    "memory_bytes_per_cycle": range(1, 129),
    "memory_latency": range(1, 10_001),
    "memory_mib": range(1, MOST_MEMORY_MIB + 1),
}
_MEMORY_MODELS = ("ideal", *DRAMS)


def _describe(choices: Sequence[int | str]) -> str:
    if isinstance(choices, range):
        return f"a whole number from {choices[0]} to {choices[-1]}"
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


@dataclass(frozen=True, kw_only=True)
class Config:
    """The sizes of a device. The defaults are the `tile` preset.

    Each field is a section and a key of the configuration file: `tensor_rows` is `rows` in `[tensor]`.
    """

    mesh_rows: int = 1
    mesh_cols: int = 1
    tensor_rows: int = 2
    tensor_cols: int = 8
    tensor_narrow: bool = False
    """Cells that multiply narrow formats at twice and four times the rate."""
    vector_lanes: int = 8
    sram_kib: int = 256
    sram_banks: int = 8
    sram_ecc: bool = True
    """ECC on SRAM, L2 and accumulators, and parity on the other memories and on buffers."""
    l2_kib: int = 1024
    """A device of one tile and no ports has no L2, whatever this says."""
    dma_in_flight: int = 64
    """Words that each node's `dma_in` may have asked for and not yet used."""
    network_ports: int = 0
    """For Ethernet. With none, there is no NIC."""
    network_chips: int = 64
    """The most chips in a pod. The NIC keeps a route and a window for each."""
    memory_bytes_per_cycle: int = 16
    memory_latency: int = 40
    memory_mib: int = 1024
    memory_model: str = "ideal"
    """Or a key of `dram.DRAMS`."""
    memory_address: int = 0
    """Where device memory starts on the bus. All other addresses count from there."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral) or value not in choices:
                raise ConfigError(f"{name.replace('_', '.', 1)} must be {_describe(choices)}, not {value!r}")
            object.__setattr__(self, name, int(value))  # A numpy integer would overflow in the sizes below.
        for name in ("tensor_narrow", "sram_ecc"):
            if not isinstance(value := getattr(self, name), bool):
                raise ConfigError(f"{name.replace('_', '.', 1)} must be true or false, not {value!r}")
        if not isinstance(self.memory_model, str) or self.memory_model not in _MEMORY_MODELS:
            raise ConfigError(f"memory.model must be {_describe(_MEMORY_MODELS)}, not {self.memory_model!r}")
        self._check_address()

    def _check_address(self) -> None:
        address, end = self.memory_address, MOST_MEMORY_MIB << 20
        whole = isinstance(address, Integral) and not isinstance(address, bool)
        if not whole or not 0 <= int(address) < end or int(address) % PAGE_BYTES:
            shown = hex(address) if whole else repr(address)
            raise ConfigError(f"memory.address must be a multiple of 4 KiB below 4 GiB, not {shown}")
        object.__setattr__(self, "memory_address", int(address))
        if self.memory_bytes > (room := end - self.memory_address):
            raise ConfigError(
                f"device memory must end within 4 GiB: memory.address {address:#x} leaves {room >> 20} MiB, "
                f"and memory.mib is {self.memory_mib}"
            )

    @property
    def tiles(self) -> int:
        return self.mesh_rows * self.mesh_cols

    @property
    def is_cluster(self) -> bool:
        return self.tiles > 1

    @property
    def has_mesh(self) -> bool:
        """Whether the hub is a node with L2, which a lone tile needs only for its ports."""
        return self.is_cluster or self.network_ports > 0

    @property
    def nodes(self) -> int:
        """Those with SRAM, semaphores and queues: the tiles, and in a mesh then the hub."""
        return self.tiles + self.has_mesh

    @property
    def named_nodes(self) -> int:
        """How many nodes a command may name: a lone tile cannot send to itself."""
        return self.nodes * self.has_mesh

    def engines(self, node: int) -> tuple[AnyEngine, ...]:
        if node < self.tiles:
            return tuple(Engine)
        networked = (HubEngine.NETWORK, Engine.VECTOR) if self.network_ports else ()
        return Engine.DMA_IN, Engine.DMA_OUT, *networked

    @property
    def queues(self) -> list[tuple[int, AnyEngine]]:
        """The node and engine of each. Its place in the list is 4 * node + engine."""
        return [(node, engine) for node in range(self.nodes) for engine in self.engines(node)]

    @property
    def macs_per_cycle(self) -> int:
        """The peak of the whole device in BF16. `rates.rate` gives the multiple for other formats."""
        return self.tiles * self.tensor_rows * self.tensor_cols * RUN

    @property
    def operand_ports(self) -> int:
        """The tensor unit's on SRAM. One would hold up narrow formats, and a larger array's small blocks."""
        return 2 if self.tensor_narrow or self.tensor_rows * self.tensor_cols >= 16 else 1

    @property
    def sram_bytes(self) -> int:
        """The SRAM of one tile."""
        return self.sram_kib * 1024

    @property
    def l2_bytes(self) -> int:
        return self.l2_kib * 1024 * self.has_mesh

    def node_bytes(self, node: int) -> int:
        return self.sram_bytes if node < self.tiles else self.l2_bytes

    def lanes(self, node: int) -> int:
        """Of a node's vector unit."""
        return self.vector_lanes if node < self.tiles else min(HUB_LANES, self.vector_lanes)

    def node_name(self, node: int) -> str:
        return f"tile {node}" if node < self.tiles else "hub"

    @property
    def memory_bytes(self) -> int:
        return self.memory_mib << 20

    @property
    def bursts_in_flight(self) -> int:
        """Of each direction, at the memory port. Even bursts of two words can use all of `dma_in_flight`."""
        return self.dma_in_flight // 2

    @property
    def word_bytes(self) -> int:
        """The width of an SRAM word, a NoC link and the memory port: enough to feed both units."""
        return min(64, max(8, 4 * self.vector_lanes, 2 * self.tensor_rows * self.tensor_cols))


def canonical(config: Config) -> Config:
    """`config` with the sizes of the blocks that it lacks at their defaults: equal results are one device."""
    return replace(
        config,
        l2_kib=config.l2_kib if config.has_mesh else Config.l2_kib,
        network_chips=config.network_chips if config.network_ports else Config.network_chips,
    )


def hardware_only(config: Config) -> Config:
    """`canonical`, with the run-time settings at their defaults too: equal results share one build."""
    settings = {field.name: field.default for field in fields(Config) if field.name.startswith("memory_")}
    return replace(canonical(config), **settings)  # type: ignore[arg-type]


PRESETS = {
    "tile": Config(),
    "cluster": Config(mesh_rows=2, mesh_cols=2, memory_bytes_per_cycle=32),
    "fpga": Config(
        tensor_rows=1,
        tensor_cols=4,
        vector_lanes=2,
        sram_kib=64,
        sram_banks=2,
        sram_ecc=False,
        memory_bytes_per_cycle=8,
    ),
    "mx": Config(tensor_narrow=True),
}
