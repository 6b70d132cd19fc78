"""The errors that a device with ECC has found."""

from dataclasses import dataclass

from minimaia_hw.spec.backend import Backend
from minimaia_hw.spec.bitfields import unpack
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.registers import SITES, Hub, Place, Register, Site, Tile, tile_address


@dataclass(frozen=True)
class ErrorPlace:
    site: str
    """Such as "sram", "accumulators" or "noc"."""
    address: int | None
    """`None` for buffers, which have no addresses."""

    def __str__(self) -> str:
        name, unit = SITES[Site.SRAM if self.site == "l2" else Site[self.site.upper()]]
        where = f" ({unit} {self.address:{'#x' if unit == 'address' else 'd'}})" if unit else ""
        return ("L2" if self.site == "l2" else name) + where


@dataclass(frozen=True)
class NodeHealth:
    name: str
    corrected: int
    uncorrectable: int
    last_corrected: ErrorPlace | None
    last_uncorrectable: ErrorPlace | None

    def __str__(self) -> str:
        kinds = (
            (self.corrected, "corrected", self.last_corrected),
            (self.uncorrectable, "uncorrectable", self.last_uncorrectable),
        )
        found = [f"{count:,} {kind}, the last in {place}" for count, kind, place in kinds if count]
        return f"{self.name}: {'; '.join(found) or 'no errors'}"


@dataclass(frozen=True)
class Health:
    """Errors since the device was opened. `reset()` does not clear them."""

    nodes: tuple[NodeHealth, ...]
    """The tiles, and in a cluster then the hub."""
    recomputed_blocks: int
    """Blocks of `linear(verify=True)` that failed their check."""

    @property
    def corrected(self) -> int:
        return sum(node.corrected for node in self.nodes)

    @property
    def uncorrectable(self) -> int:
        return sum(node.uncorrectable for node in self.nodes)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.nodes), f"recomputed blocks: {self.recomputed_blocks:,}"])


def read_node(backend: Backend, config: Config, node: int) -> NodeHealth:
    def read(register: Register) -> int:
        return backend.read_register(tile_address(node, register))

    def place(register: Register) -> ErrorPlace | None:
        found = unpack(Place, read(register))
        if found.site not in SITES:
            return None
        site = Site(found.site)
        name = "l2" if site is Site.SRAM and node == config.tiles else site.name.lower()
        return ErrorPlace(name, found.address if SITES[site][1] else None)

    counts = read(Tile.CORRECTED), read(Tile.UNCORRECTABLE)
    return NodeHealth(
        config.node_name(node), *counts, place(Tile.LAST_CORRECTED), place(Tile.LAST_UNCORRECTABLE)
    )


def failures(backend: Backend, config: Config) -> list[str]:
    """A line for each node in service that an uncorrectable error has stopped."""
    if not config.sram_ecc:
        return []
    fenced = backend.read_register(Hub.FENCED.offset)
    failed = [
        read_node(backend, config, node)
        for node in range(config.nodes)
        if not fenced >> node & 1 and backend.read_register(tile_address(node, Tile.FAILED))
    ]
    return [
        f"{node.name}: an uncorrectable error in {node.last_uncorrectable or 'its logic'}" for node in failed
    ]
