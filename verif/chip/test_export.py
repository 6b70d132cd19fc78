"""What users of the exported Verilog count on."""

import gc
import os
import re
import shutil
import subprocess
import sys
import warnings
from collections import Counter
from dataclasses import replace
from importlib.metadata import version

import pytest

from minimaia.device.config_file import resolve_config
from minimaia.tools.export.header import c_header
from minimaia.tools.export.package import opening_comment
from minimaia.tools.export.testbench import testbench as bench_and_image
from minimaia_hw.boards.board import board_verilog
from minimaia_hw.export import chip_verilog, node_verilog, to_verilog
from minimaia_hw.spec import commands, registers
from minimaia_hw.spec.commands import Dimension, Dma, Engine, Signal
from minimaia_hw.spec.config import PRESETS, Config, hardware_only
from minimaia_hw.spec.errors import ConfigError
from minimaia_hw.sram.sram import Sram
from minimaia_sim.golden import ModelBackend
from minimaia_sim.rtl.toolchain import verilator
from verif.chip import icarus
from verif.system.support import MESHES


def run(directory, *command, **environment):
    finished = subprocess.run(
        command, cwd=directory, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def export(directory, preset, hash_seed="1"):
    run(
        directory,
        sys.executable,
        "-m",
        "minimaia",
        "verilog",
        "--config",
        preset,
        "-o",
        "out",
        PYTHONHASHSEED=hash_seed,
    )
    return directory / "out"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export(tmp_path_factory.mktemp("export"), "fpga")


@pytest.fixture
def verilog(exported):
    return (exported / "minimaia.v").read_text()


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "copy")


def test_ports_point_the_way_that_axi_says_even_if_they_are_constant(verilog):
    header = verilog[verilog.index("module minimaia (") :].partition(");")[0]
    inputs = set(re.findall(r"input wire (?:\S+ )?(\w+)", header))
    assert inputs == {
        *("clk", "rst"),
        *(f"s_axil_{name}" for name in ["awaddr", "awvalid", "wdata", "wstrb", "wvalid", "bready"]),
        *(f"s_axil_{name}" for name in ["araddr", "arvalid", "rready"]),
        *(f"m_axi_{name}" for name in ["awready", "wready", "bid", "bresp", "bvalid", "arready"]),
        *(f"m_axi_{name}" for name in ["rid", "rdata", "rresp", "rlast", "rvalid"]),
    }


def test_the_verilog_opens_with_its_licence_and_version(verilog):
    assert verilog.startswith(f"// SPDX-License-Identifier: Apache-2.0\n// minimaia {version('minimaia')}.")


@pytest.mark.parametrize("config", [*PRESETS.values(), replace(PRESETS["fpga"], network_ports=2, l2_kib=64)])
def test_the_opening_comment_holds_a_configuration_file_for_the_same_hardware(tmp_path, config):
    (tmp_path / "chip.toml").write_text("\n".join(re.findall(r"^//   (.*)", opening_comment(config), re.M)))
    assert resolve_config(tmp_path / "chip.toml") == hardware_only(config)


def test_the_core_file_names_every_other_file_but_the_list(exported):
    named = re.findall(r"^ +- ([\w.]+)", (exported / "minimaia.core").read_text(), re.M)
    assert {*named, "minimaia.core", "minimaia.f"} == {path.name for path in exported.iterdir()}


def test_a_repeated_block_is_written_once(verilog):
    assert len(re.findall(r"^module minimaia_dot\w* ", verilog, re.M)) == 1


def test_every_mesh_of_a_tile_starts_with_the_same_verilog_for_its_nodes():
    one, other = (replace(MESHES["1x2"], mesh_rows=rows, mesh_cols=cols) for rows, cols in ((1, 2), (4, 3)))
    pieces = [
        *(node_verilog(other, kind) for kind in ("tile", "hub_node")),
        chip_verilog(one, with_nodes=False),
    ]
    assert chip_verilog(one) == "\n".join(pieces)
    # A module takes the name of its first instance, which need not be in a router.
    planes, ports = 3, 5
    buffers = Counter(re.findall(r"^  (\w+) u_from_\w+ ", pieces[0], re.M))
    assert list(buffers.values()) == [ports] * planes


def test_instances_of_a_repeated_block_leave_nothing_for_amaranth_to_warn_of():
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        to_verilog(Sram(PRESETS["tile"], readers=1, writers=1), "sram")
        gc.collect()
    assert [str(warning.message) for warning in caught] == []


def test_every_export_is_the_same(exported, tmp_path):
    again = export(tmp_path, "fpga", hash_seed="2")
    assert {path.name: path.read_bytes() for path in again.iterdir()} == {
        path.name: path.read_bytes() for path in exported.iterdir()
    }


def test_c_builds_the_same_command_and_addresses_as_the_driver(folder):
    (folder / "main.c").write_text("""
        #include <stdio.h>
        #include "minimaia.h"
        #define SET(at, name, value) \\
            minimaia_set(command, at + MINIMAIA_##name##_OFFSET, MINIMAIA_##name##_WIDTH, value)
        int main(void) {
            uint8_t command[MINIMAIA_COMMAND_BYTES] = {0};
            SET(0, HEADER_OPCODE, MINIMAIA_OPCODE_DMA);
            SET(MINIMAIA_HEADER_SIGNALS_OFFSET, SIGNAL_AMOUNT, 7);
            SET(0, DMA_MEMORY_FORMAT, MINIMAIA_FORMAT_MXFP4);
            SET(0, DMA_LENGTH, 2047);
            SET(0, DMA_LENGTH, 1000);
            SET(MINIMAIA_DMA_DIMS_OFFSET + MINIMAIA_DMA_DIMS_WIDTH, DIMENSION_SRAM_STRIDE, (uint64_t)-64);
            minimaia_seal(command);
            for (int i = 0; i < MINIMAIA_COMMAND_BYTES; i++) printf("%02x", command[i]);
            printf(" %d", MINIMAIA_QUEUE_DOORBELL(0, MINIMAIA_ENGINE_VECTOR));
            printf(" %d", MINIMAIA_SEMAPHORE(0, 2 + 3));
        }""")
    for language in ("c", "c++"):
        run(folder, "g++", "-x", language, "-Wall", "-Wextra", "-Werror", "main.c", "-o", "main")
    body = Dma(memory_format=11, length=1000, dims=(Dimension(), Dimension(sram_stride=2**21 - 64)))
    assert run(folder, "./main").split() == [
        commands.encode(body, signals=(Signal(amount=7),)).hex(),
        str(registers.queue_address(0, Engine.VECTOR, registers.Queue.DOORBELL)),
        str(registers.semaphore_address(0, 5)),
    ]


def test_the_testbench_passes_in_icarus_and_can_fail(folder, monkeypatch):
    icarus.put_on_path(monkeypatch)
    run(folder, "iverilog", "-g2005", "-o", "tb", "tb_minimaia.v", "-f", "minimaia.f")
    assert run(folder, "vvp", "tb").startswith("PASS")

    (folder / "tb_minimaia.hex").rename(folder / "moved.hex")
    assert "FAIL: the memory image is missing" in run(folder, "vvp", "tb")
    with (folder / "moved.hex").open("a") as image:
        image.write("@30000 1\n")
    assert run(folder, "vvp", "tb", "+image=moved.hex").startswith("FAIL: 1 words of memory are wrong")


ACCUMULATOR_MACRO = """
module minimaia_accumulators_ram_1024x32 (
  input clock, write0_enable, read0_enable,
  input [9:0] write0_address, read0_address,
  input [31:0] write0_data,
  output reg [31:0] read0_data
);
  reg [31:0] words [0:1023];
  wire collide = write0_enable && write0_address == read0_address;
  always @(posedge clock) begin
    if (write0_enable) words[write0_address] <= write0_data ^ `DAMAGE;
    if (read0_enable) read0_data <= collide ? 32'hx : words[read0_address];
  end
endmodule
"""


@pytest.mark.parametrize(("damage", "verdict"), [(0, "PASS"), (1 << 31, "FAIL")])
def test_a_macro_takes_the_place_of_a_ram(folder, monkeypatch, damage, verdict):
    """It has no initial contents, and gives X for a word that is being written."""
    icarus.put_on_path(monkeypatch)
    (folder / "macro.v").write_text(ACCUMULATOR_MACRO)
    defines = "-DEXTERNAL_minimaia_accumulators_ram_1024x32", f"-DDAMAGE=32'd{damage}"
    run(folder, "iverilog", "-g2005", *defines, "-o", "tb", "tb_minimaia.v", "macro.v", "-f", "minimaia.f")
    assert run(folder, "vvp", "tb").startswith(verdict)


def test_synthesis_sees_no_initial_block(folder, monkeypatch):
    icarus.put_on_path(monkeypatch)
    run(folder, "iverilog", "-E", "-DSYNTHESIS", "-o", "seen.v", "minimaia.v")
    seen = (folder / "seen.v").read_text()
    assert "_rom_" in seen and not re.search(r"^\s*initial\b", seen, re.M)


def test_the_testbench_follows_the_memory_address(folder, monkeypatch):
    icarus.put_on_path(monkeypatch)
    bench, image = bench_and_image(replace(PRESETS["fpga"], memory_address=0x8000_0000))
    assert "32'h80000000" in bench
    (folder / "tb_minimaia.v").write_text(bench)
    (folder / "tb_minimaia.hex").write_text(image)
    run(folder, "iverilog", "-g2005", "-o", "tb", "tb_minimaia.v", "-f", "minimaia.f")
    assert run(folder, "vvp", "tb").startswith("PASS")


BUS_FAULTS = {
    "m_axi_araddr = 32'h80000000": "the read burst at 80000000",
    "m_axi_arsize = 0": "the read burst",
    "m_axi_awburst = 0": "the write burst",
    "m_axi_awlen = 8": "wlast does not agree",
}


@pytest.mark.full
def test_the_testbench_fails_on_bursts_that_its_memory_would_forgive(folder, monkeypatch):
    icarus.put_on_path(monkeypatch)
    forces = "".join(
        f'initial if ($test$plusargs("fault{n}")) force tb_minimaia.chip.{fault};\n'
        for n, fault in enumerate(BUS_FAULTS)
    )
    (folder / "faults.v").write_text(f"module faults;\n{forces}endmodule\n")
    run(folder, "iverilog", "-o", "tb", "tb_minimaia.v", "faults.v", "-f", "minimaia.f")
    for n, complaint in enumerate(BUS_FAULTS.values()):
        assert run(folder, "vvp", "tb", f"+fault{n}").startswith(f"FAIL: {complaint}")


@pytest.mark.parametrize("mesh", [1, 2, 4])
@pytest.mark.parametrize(("cols", "ports"), [(1, 0), (8, 0), (8, 4)])
def test_what_the_testbench_replays_gives_its_image_on_any_configuration(mesh, cols, ports):
    """The image holds each ring once, so none may wrap. A large mesh has rings of only 4 commands."""
    config = Config(mesh_rows=mesh, mesh_cols=mesh, tensor_cols=cols, network_ports=ports)
    bench, image = bench_and_image(config)
    size = int(re.search(r"WORDS = (\d+)", bench)[1])
    memory = bytearray(2 * size)
    for row, word in re.findall(r"@(\w+) (\w+)", image):
        start = int(row, 16) * config.word_bytes
        memory[start : start + config.word_bytes] = bytes.fromhex(word)[::-1]
    model = ModelBackend(config)
    model.write_memory(0, bytes(memory[:size]))
    for address, value in re.findall(r"write\(17'h(\w+), 32'h(\w+)\)", bench):
        model.write_register(int(address, 16), int(value, 16))
    model.wait(20_000)
    assert model.read_register(registers.Hub.STATUS.offset) == registers.Status.IDLE
    assert model.read_memory(0, size) == memory[size:] != memory[:size]


@pytest.mark.full
@pytest.mark.parametrize("preset", PRESETS)
def test_the_waivers_suffice_and_the_testbench_passes_in_verilator(tmp_path, preset):
    folder, environment = export(tmp_path, preset), verilator().environment
    run(folder, "verilator", "--lint-only", "-Wall", "minimaia.vlt", "-f", "minimaia.f", **environment)
    run(folder, "verilator", "--binary", "-j", "2", "tb_minimaia.v", "-f", "minimaia.f", **environment)
    assert run(folder, "obj_dir/Vtb_minimaia").startswith("PASS")


@pytest.mark.full
def test_the_board_holds_the_exported_chip_byte_for_byte_after_its_comment(verilog):
    assert opening_comment(PRESETS["fpga"]) + board_verilog(PRESETS["fpga"])["minimaia.v"] == verilog


@pytest.mark.full
def test_a_chip_with_ports_passes_lint_and_its_testbench(tmp_path, monkeypatch):
    (tmp_path / "chip.toml").write_text('base = "fpga"\nsram.ecc = true\nl2.kib = 64\nnetwork.ports = 2\n')
    folder, environment = export(tmp_path, "chip.toml"), verilator().environment
    lint = "verilator", "--lint-only", "-Wall", "minimaia.vlt", "-f", "minimaia.f"
    run(folder, *lint, **environment)
    icarus.put_on_path(monkeypatch)
    run(folder, "iverilog", "-g2005", "-o", "tb", "tb_minimaia.v", "-f", "minimaia.f")
    assert run(folder, "vvp", "tb").startswith("PASS")


def test_c_finds_the_nic_s_page_after_the_hub_s(tmp_path):
    config = Config(mesh_cols=3, network_ports=2)
    key = registers.network_address(config, registers.Network.KEY)
    (tmp_path / "main.cpp").write_text(f"""{c_header(config)}
        static_assert(MINIMAIA_NETWORK_KEY == {key} && MINIMAIA_HUB_ENGINE_NETWORK == 2);
        static_assert(MINIMAIA_PACKET_NUMBER_OFFSET == 32);""")
    run(tmp_path, "g++", "-fsyntax-only", "-Werror", "main.cpp")


def test_the_board_refuses_ports():
    with pytest.raises(ConfigError, match="the board has no Ethernet"):
        board_verilog(replace(PRESETS["fpga"], network_ports=1))
