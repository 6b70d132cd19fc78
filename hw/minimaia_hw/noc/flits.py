"""What travels on the NoC. Requests, responses and semaphore messages have separate links and buffers."""

from enum import IntEnum

from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..parts.ports import OWNER_BITS
from ..spec.commands import MEMORY_ADDRESS_BITS, Engine
from ..spec.config import MESH_SIDE, SEMAPHORES, Config
from ..spec.registers import COUNT_BITS
from .mesh import Direction, Mesh

BURST_BITS = 3
"""A burst stays within an aligned group of 8 words, and so within a 4 KiB page."""


class Client(IntEnum):
    """Who in a tile asked. The codes below these are the queues' command fetches, by engine."""

    DMA_READ = len(Engine)
    DMA_WRITE = len(Engine) + 1


class Outcome(IntEnum):
    OK = 0
    ERROR = 1
    TIMEOUT = 2


def mesh_of(config: Config) -> Mesh:
    return Mesh(config.mesh_rows, config.mesh_cols, lone=not config.has_mesh)


def _room(config: Config) -> Mesh:
    """The mesh that flits have room for: in a cluster the largest, so that one design of tile serves all."""
    return Mesh(MESH_SIDE, MESH_SIDE) if config.is_cluster else mesh_of(config)


def target_bits(config: Config) -> int:
    """The width of the set of nodes that a command names. A lone tile cannot send to itself."""
    return (_room(config).hub + 1) * config.has_mesh


def _ends(config: Config) -> int:
    """How many places a flit can come from or go to, device memory included."""
    return _room(config).nodes


def place_layout(config: Config) -> data.StructLayout:
    """What a node is told of its mesh: its own number, and as sets the tiles, the hub and the routes."""
    named, routes = target_bits(config), data.ArrayLayout(_ends(config), len(Direction))
    return data.StructLayout({"node": range(named), "tiles": named, "hub": named, "routes": routes})


def place_of(config: Config, node: int) -> data.Const:
    mesh = mesh_of(config)
    routes = [mesh.routes(node).get(way, 0) for way in Direction]
    hub = 1 << mesh.hub
    return place_layout(config).const({"node": node, "tiles": hub - 1, "hub": hub, "routes": routes})


def sender(config: Config) -> data.StructLayout:
    """What a response repeats from its request. `end` marks the last write of a command."""
    return data.StructLayout({"node": range(_ends(config)), "client": 3, "owner": OWNER_BITS, "end": 1})


def request_flit(config: Config) -> data.StructLayout:
    """A read of `more` + 1 words, or one word of a write. A write burst is a packet of consecutive words."""
    return data.StructLayout(
        {
            "data": 8 * config.word_bytes,
            "strobe": config.word_bytes,
            "word": MEMORY_ADDRESS_BITS - exact_log2(config.word_bytes),
            "more": BURST_BITS,
            "write": 1,
            "sender": sender(config),
            "nodes": _ends(config),
            "tail": 1,
        }
    )


def response_flit(config: Config) -> data.StructLayout:
    """A word read, or word that a command's writes have landed. After a failure, `data` is the address."""
    return data.StructLayout(
        {
            "data": 8 * config.word_bytes,
            "outcome": 2,
            "sender": sender(config),
            "nodes": _ends(config),
            "tail": 1,
        }
    )


def message_flit(config: Config) -> data.StructLayout:
    """A signal from a queue of `node`, or the `reply` from `node` that it has landed or was `refused`."""
    return data.StructLayout(
        {
            "semaphore": range(SEMAPHORES),
            "amount": COUNT_BITS,
            "wrap": 1,
            "reply": 1,
            "refused": 1,
            "engine": range(len(Engine)),
            "node": range(target_bits(config)),
            "nodes": target_bits(config),
            "tail": 1,
        }
    )


class Planes(wiring.Signature):
    """All that goes one way between two routers of a mesh."""

    def __init__(self, config: Config) -> None:
        flits = {"requests": request_flit, "responses": response_flit, "messages": message_flit}
        super().__init__({plane: Out(stream.Signature(flit(config))) for plane, flit in flits.items()})


class Link(wiring.Signature):
    """A link, as the side that makes requests sees it."""

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "requests": Out(stream.Signature(request_flit(config))),
                "responses": In(stream.Signature(response_flit(config))),
            }
        )
