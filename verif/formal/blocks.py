"""Which properties belong to which block, and how each is proved."""

from amaranth.lib import data

from minimaia_hw.hub.host_port import HostPort
from minimaia_hw.hub.memory_port import MemoryPort
from minimaia_hw.hub.soft_reset import SoftReset
from minimaia_hw.network.window import Window
from minimaia_hw.noc.interface import NetworkInterface
from minimaia_hw.noc.mesh_interface import MeshInterface
from minimaia_hw.noc.router import Router
from minimaia_hw.parts.arbiter import Merge, RoundRobin
from minimaia_hw.parts.buffers import Fifo, Pending, Skid
from minimaia_hw.sync.semaphores import Semaphores
from verif.formal.kit.harness import Harness
from verif.formal.kit.lanes import check_lanes
from verif.formal.kit.prover import prove
from verif.formal.properties import arbiters, buffers, bus, requests, router, semaphores, window

PROPERTIES = {
    Semaphores: semaphores.semaphores,
    Pending: buffers.pending,
    Router: router.router,
    MemoryPort: bus.memory_port,
    MeshInterface: requests.mesh_interface,
    Fifo: buffers.fifo,
    Skid: buffers.skid,
    Merge: arbiters.merge,
    RoundRobin: arbiters.round_robin,
    NetworkInterface: requests.network_interface,
    HostPort: bus.host_port,
    SoftReset: bus.soft_reset,
}
SCALED_DOWN = {Window: window.window}
"""Blocks whose RAMs are too large for the solver, and which are proved with fewer rows."""


def verify(group, blocks):
    """Prove the properties of a dict of named blocks. The files go to `build/formal/<group>/`."""
    pairs, subjects = {}, {}
    for name, block in blocks.items():
        if twin := _narrow_twin(block):
            twin_name, narrow = twin
            pairs[f"{group}/{name}"] = block, narrow
            subjects[f"narrow_{twin_name}"] = narrow  # Blocks that differ only in width share one proof.
        else:
            subjects[name] = block
    if pairs:
        check_lanes(pairs)
    harnesses = {f"{group}/{name}": Harness(block) for name, block in subjects.items()}
    for harness in harnesses.values():
        (PROPERTIES | SCALED_DOWN)[type(harness.block)](harness)
    prove(harnesses)


def _narrow_twin(block):
    """For a block that only moves its payload: the same with one such bit, and a name for that."""
    match block:
        case Skid():
            return "skid", Skid(1)
        case Fifo():
            return f"fifo_{1 << block._address_bits}_deep", Fifo(1, 1 << block._address_bits)
        case Pending():
            return f"pending_{block._depth}_deep", Pending(1, 1, block._depth)
        case Merge():
            return f"merge_of_{len(block.i)}", Merge(data.StructLayout({"cargo": 1, "tail": 1}), len(block.i))
        case Router():
            turns, targets = block._turns, len(block.i[0].p.nodes)
            flit = data.StructLayout({"cargo": 1, "nodes": targets, "tail": 1})
            return f"router_of_{len(turns)}_to_{targets}", Router(flit, turns)
    return None
