"""Each proof fails on a design with a fault planted in it, names a claim, and leaves a trace."""

import inspect
import linecache
import re
import sys

import pytest

from minimaia_hw.hub.host_port import HostPort
from minimaia_hw.hub.memory_port import MemoryPort
from minimaia_hw.hub.soft_reset import SoftReset
from minimaia_hw.network.window import Window
from minimaia_hw.noc.flits import message_flit, request_flit
from minimaia_hw.noc.interface import NetworkInterface
from minimaia_hw.noc.mesh import HUB_TURNS, LONE_TILE_TURNS
from minimaia_hw.noc.mesh_interface import MeshInterface
from minimaia_hw.noc.router import Router
from minimaia_hw.parts.arbiter import Merge, RoundRobin
from minimaia_hw.parts.buffers import Fifo, Pending, Skid
from minimaia_hw.spec.config import PRESETS
from minimaia_hw.sync.semaphores import Semaphores
from verif.formal.blocks import verify
from verif.formal.kit.harness import Harness
from verif.formal.kit.lanes import LaneError
from verif.formal.kit.prover import ProofError, prove
from verif.formal.properties import buffers

CONFIG = PRESETS["fpga"]
FLIT = request_flit(CONFIG)

# The block, the method that is changed, how, and the claims of which one must fail.
FAULTS = {
    "skid_forgets_its_spare": (
        lambda: Skid(8),
        (Skid.elaborate, "Mux(spare_valid, spare, self.i.payload)", "self.i.payload"),
        "beat_in_order",
    ),
    "fifo_skips_rows": (
        lambda: Fifo(8, 4),
        (Fifo.elaborate, "read.addr + 1", "read.addr + 3"),
        "beat_in_order|reads_no_row_being_written",
    ),
    "pending_drops_results": (
        lambda: Pending(8, 8, 4),
        (Pending.elaborate, "fires(self.o) & notes.o.p.expects", "fires(self.o)"),
        "note_offered|result_in_order",
    ),
    "arbiter_starves": (
        lambda: RoundRobin(3),
        (RoundRobin.elaborate, "after_last.eq(behind)", "after_last.eq(behind | self.grant)"),
        r"\d_not_starved",
    ),
    "merge_mixes_packets": (
        lambda: Merge(FLIT, 2),
        (Merge.elaborate, "valid for port in self.i) & ~locked_out", "valid for port in self.i)"),
        "keeps_packets_whole",
    ),
    "semaphores_take_one_step_of_two": (
        lambda: Semaphores(2),
        (Semaphores.elaborate, "possible & holds", "holds"),
        "first_step_in_range",
    ),
    "router_repeats_a_multicast": (
        lambda: Router(FLIT, LONE_TILE_TURNS),
        (Router.elaborate, "sent.eq(sent | sending)", "sent.eq(sending)"),
        r"\w+_to_\w+_(invents_nothing|in_order)",
    ),
    "router_leaves_a_copy_all_its_targets": (
        lambda: Router(message_flit(PRESETS["cluster"]), HUB_TURNS),
        (Router.elaborate, "eq(buffer.o.p.nodes & routes[way])", "eq(buffer.o.p.nodes)"),
        r"\w+_to_\w+_in_order",
    ),
    "burst_starts_at_its_last_word": (
        lambda: MemoryPort(CONFIG),
        (MemoryPort.elaborate, "flit.word[:BURST_BITS] - earlier", "flit.word[:BURST_BITS]"),
        "aw_in_order|aw_within_4_kib",
    ),
    "port_is_idle_once_its_reads_time_out": (
        lambda: MemoryPort(CONFIG),
        (MemoryPort.elaborate, "outstanding == 0", "(outstanding == 0) | responses.i[0].p.outcome.any()"),
        "idle_only_when_owed_nothing",
    ),
    "reset_does_not_wait_for_the_bus": (
        SoftReset,
        (SoftReset.elaborate, " & self.settled", ""),
        "clears_only_when_settled",
    ),
    "write_packet_leaves_its_group": (
        lambda: NetworkInterface(CONFIG),
        (NetworkInterface._send_writes, " | request.p.word[:BURST_BITS].all()", ""),
        "write_ends_with_group",
    ),
    "buffered_packet_leaves_its_group": (
        lambda: MeshInterface(PRESETS["cluster"], 2),
        (MeshInterface._send_writes, " | request.p.word[:BURST_BITS].all()", ""),
        "write_ends_with_group",
    ),
    "host_response_does_not_wait": (
        HostPort,
        (HostPort.elaborate, "axi.bvalid & axi.bready", "axi.bvalid"),
        "b_holds",
    ),
    "window_forgets_packets_beyond_a_hole": (
        lambda: Window(2),
        (Window.elaborate, " | is_inside & bitmap.bit_select(offset[:offset_bits], 1)", ""),
        "delivers_at_most_once",
    ),
    "window_signals_across_a_hole": (
        lambda: Window(2),
        (Window.elaborate, "m.If(bitmap[0])", "m.If(bitmap.any())"),
        "signals_after_all_before|signals_once_and_as_asked",
    ),
}
QUICK = ("skid_forgets_its_spare", "arbiter_starves")


@pytest.fixture
def plant(monkeypatch):
    """Replace text in one method, until the test ends."""

    def replace(method, old, new):
        module, (owner, name) = sys.modules[method.__module__], method.__qualname__.split(".")
        source = inspect.getsource(method)
        assert source.count(old) == 1, f"{method.__qualname__} no longer holds {old!r} once"
        scope = dict(vars(module))
        text = f"class {owner}:\n{source.replace(old, new)}"
        # Signals are named from their source, which must so seem to lie in the package.
        file = f"{module.__file__} {hash(text)}"
        monkeypatch.setitem(linecache.cache, file, (len(text), None, text.splitlines(keepends=True), file))
        exec(compile(text, file, "exec"), scope)
        monkeypatch.setattr(getattr(module, owner), name, getattr(scope[owner], name))

    return replace


@pytest.mark.parametrize(
    "fault", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.full) for name in FAULTS]
)
def test_a_fault_breaks_a_claim(plant, fault):
    block, change, claims = FAULTS[fault]
    plant(*change)
    with pytest.raises(ProofError, match="broken in a run from reset") as failure:
        verify(f"broken/{fault}", {"block": block()})
    assert any(re.fullmatch(f"claim_({claims})", name) for name in failure.value.properties), failure.value
    assert "$enddefinitions" in failure.value.trace.read_text()


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("spare.eq(self.i.payload)", "spare.eq(self.i.payload), spare[200:].eq(0)", "bit 200 of the payload"),
        (
            "spare.eq(self.i.payload)",
            "spare.eq(self.i.payload), spare[7:8].eq(self.i.p[8:9])",
            "bit 7 of the",
        ),
        ("eq(~spare_valid)", "eq(~spare_valid | self.i.payload[200:].any())", "the control logic differs"),
    ],
    ids=["drops_high_bits", "crosses_bits", "looks_at_high_bits"],
)
def test_a_fault_that_the_narrow_twin_lacks_is_found(plant, request, old, new, complaint):
    plant(Skid.elaborate, old, new)
    with pytest.raises(LaneError, match=complaint):
        verify(f"broken/{request.node.callspec.id}", {"block": Skid(256)})


@pytest.mark.full
def test_a_fifo_that_never_fills_is_found_without_its_cover(plant):
    plant(Fifo.elaborate, "~level[-1]", "level < depth - 1")
    h = Harness(Fifo(1, 4))
    buffers.fifo(h)
    h.properties = [each for each in h.properties if each.label != "claim_takes_depth_and_one"]
    with pytest.raises(ProofError, match="from reset: claim_fills_a_beat_a_cycle"):
        prove({"broken/never_full": h})


@pytest.mark.full
def test_an_assumption_that_empties_a_claim_is_found():
    h = Harness(Skid(1))
    buffers.skid(h)
    h.assume("never_stalled", h.block.o.ready)
    with pytest.raises(ProofError, match="not reached") as failure:
        prove({"broken/vacuous": h})
    assert failure.value.properties == ["cover_beat_holds", "cover_full"]


@pytest.mark.full
def test_a_true_claim_without_its_lemmas_is_not_called_proved():
    h = Harness(Skid(1))
    buffers.skid(h)
    h.properties = [each for each in h.properties if not each.label.startswith("lemma")]
    with pytest.raises(ProofError, match="not inductive: claim_") as failure:
        prove({"broken/no_lemmas": h})
    assert "$enddefinitions" in failure.value.trace.read_text()
