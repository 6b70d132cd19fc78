"""The export's C runtime drives the RTL, under the address and undefined-behaviour sanitisers."""

import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import minimaia as mm
from minimaia.device.compiled import building, file
from minimaia.driver.convert import to_bytes
from minimaia.tools.export import c_files
from minimaia_hw.spec.config import PRESETS
from minimaia_hw.spec.formats import BF16, F32, I32
from minimaia_hw.spec.registers import PAGE_BYTES, Fault
from minimaia_sim.rtl import build
from verif.chip.test_export import run
from verif.programs import CHECKED, layer, layer_inputs, resealed, save_layer
from verif.released.test_programs import RELEASED

STRICT = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wconversion", "-Wshadow", "-Werror", "-ffreestanding"
BUS_ADDRESS = 0x8765_4000
DAMAGED = "the file is truncated, damaged, or no program"
BAD_CALL = "a bad argument, a missing input, or a call out of order"
NO_ROOM = "device memory is too small, or the file lies in it"
BUSY = "the run has not ended"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    for name, text in c_files(PRESETS["fpga"]).items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def player(sources):
    flags = "-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-I."
    run(
        sources,
        "gcc",
        *flags,
        Path(__file__).with_name("player.c"),
        "minimaia_runtime.c",
        "-ldl",
        "-o",
        "player",
    )
    return sources / "player"


@pytest.fixture
def play(player, tmp_path):
    """Runs lines on a chip that powers up with random bits, and returns the result of each."""

    def play(*lines, memory=64 << 10, slots=0, cache="whole", preset="fpga", address=BUS_ADDRESS):
        config = PRESETS[preset]
        with build.simulator(build.chip(config), waves=False, harness=build.ORDINARY) as entry:
            options = entry.path / build.LIBRARY, address, memory, slots, config.bursts_in_flight, cache
            done = subprocess.run(
                [player, *map(str, options)],
                input="\n".join(["init patient", *lines]).encode(),
                cwd=tmp_path,
                env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"},
                capture_output=True,
                check=False,
            )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode(errors="replace").split("\n")[1:-1]

    return play


class Layer:
    """The saved layer, and lines that run it on new inputs."""

    def __init__(self, folder, rng, preset="fpga"):
        self.folder, self.rng, self.dev, self.expected = folder, rng, mm.Device(preset, "model"), {}
        save_layer(self.dev, folder / "layer")
        self.data = (folder / "layer").read_bytes()

    def inputs(self, arrays=None):
        self.arrays, tag = arrays or layer_inputs(self.rng), len(list(self.folder.iterdir()))
        for name, format in (("ids", I32), ("x", BF16)):
            (self.folder / f"{name}{tag}").write_bytes(to_bytes(self.arrays[name], format))
        return [f"set ids ids{tag}", f"set x x{tag}"]

    def outputs(self):
        lines = []
        for name, tensor in layer(self.dev, self.arrays)[1].items():
            self.expected[path := f"out{len(self.expected)}"] = to_bytes(tensor.numpy(), tensor.view.format)
            lines.append(f"get {name} {path}")
        return lines

    def once(self):
        return [*self.inputs(), "run 2000", *self.outputs()]

    def is_right(self):
        return all((self.folder / name).read_bytes() == data for name, data in self.expected.items())


@pytest.fixture
def saved(tmp_path, rng):
    return Layer(tmp_path, rng)


@pytest.mark.parametrize(("slots", "address"), [(0, BUS_ADDRESS), (1, 0), (3, 2**32 - 2**20)])
def test_two_runs_give_the_model_s_bits(play, saved, slots, address):
    *results, last = play(
        "load layer 0", *saved.once(), *saved.once(), "interrupts", slots=slots, address=address
    )
    assert set(results) == {"ok"} and saved.is_right()
    # The interrupt came, and is off again.
    assert re.fullmatch(r"[1-9]\d*, 0, ok", last)


@pytest.mark.full
def test_a_cluster_runs_in_many_phases_without_its_retired_tile(play, tmp_path, rng, monkeypatch):
    monkeypatch.setattr(building, "PHASE_COMMANDS", 20)
    saved = Layer(tmp_path, rng, "cluster")
    saved.dev.runtime.retire(2, "it failed")
    save_layer(saved.dev, tmp_path / "fewer")
    lines = "load layer 0", *saved.once(), "load fewer 0", *saved.once()
    assert set(play(*lines, preset="cluster", slots=2)) == {"ok"} and saved.is_right()


@pytest.mark.full
def test_counts_wrap_within_a_run(play, tmp_path):
    with mm.Device("fpga", "model") as dev:
        y = x = dev.tensor([0, 1])
        with dev.capture() as capture:
            for _ in range(34_000):
                y = mm.ops.add(y, x)
        capture.save(tmp_path / "long", inputs={"x": x}, outputs={"y": y})
    assert sum(len(x.commands[0]) for x in file.decode((tmp_path / "long").read_bytes()).phases) > 2**16
    (tmp_path / "x").write_bytes(to_bytes(np.array([2, 3]), F32))
    assert set(play("load long 0", "set x x", "run 0", "get y y")) == {"ok"}
    assert np.fromfile(tmp_path / "y", np.float32).tolist() == [68_002, 102_003]


def test_a_released_program_runs(play, saved):
    shutil.copy(RELEASED / "layer.program", saved.folder)
    with np.load(RELEASED / "layer.npz") as arrays:
        assert set(play("load layer.program 0", *saved.inputs(dict(arrays)), "run 0", "get shares y")) == {
            "ok"
        }
        assert (saved.folder / "y").read_bytes() == arrays["shares"].tobytes()


def test_a_file_runs_in_place_in_the_least_memory(play, saved):
    least = (file.decode(saved.data).memory_bytes + PAGE_BYTES - 1) // PAGE_BYTES * PAGE_BYTES + PAGE_BYTES
    lines = "place layer 64", "place layer -64", "place layer 0", *saved.once(), *saved.once()
    first, second, *results = play(*lines, memory=least, cache="in_place")
    assert first == second == NO_ROOM and set(results) == {"ok"} and saved.is_right()
    assert play("load layer 0", memory=least - PAGE_BYTES) == [NO_ROOM]


@pytest.mark.parametrize("hook", ["clean", "invalidate", "barrier"])
def test_the_mock_cache_needs_each_hook(play, saved, hook):
    play("load layer 0", *saved.once(), cache=hook)
    assert not saved.is_right()


def test_a_fault_is_reported_and_the_next_run_is_right(play, saved):
    bad = saved.inputs(layer_inputs(saved.rng) | {"ids": np.full(8, 77)})
    results = play("load layer 0", *bad, "run 0", "get total none", *saved.once())
    gather = f"0 0 1 {Fault.BAD_INDEX.value} 77: a row index is out of range"
    assert re.fullmatch(rf"the device faulted; {gather} \(embedding at programs.py:\d+\)", results[3])
    assert results[4].startswith(BAD_CALL) and set(results[5:]) == {"ok"} and saved.is_right()


def test_a_reset_waits_for_memory_that_owes_answers(play, saved):
    inputs = saved.inputs()
    results = play("load layer 0", "silence", *inputs, "run 0", inputs[0], "answer", *saved.once())
    assert "device memory did not answer" in results[4] and results[5].startswith("the reset cannot finish")
    assert set(results[6:]) == {"ok"} and saved.is_right()


def test_a_deadlock_is_reported_and_the_next_run_is_right(play, saved):
    program = mm.Program(saved.dev)
    tile = program.tile(0)
    spare, needed = tile.semaphore(initial=1), tile.semaphore(initial=2)
    tile.sync("vector")
    tile.sync("vector", wait=[spare, (needed, 2)])
    with saved.dev.capture() as capture:
        saved.dev.run(program)
    capture.save(saved.folder / "stuck", inputs={}, outputs={})
    stuck = file.decode((saved.folder / "stuck").read_bytes())
    stuck.phases[0].semaphores[1] = 0, 1, 1
    (saved.folder / "stuck").write_bytes(b"".join(file.encode(stuck)))
    _, first, second, *results = play("load stuck 0", "run 0", "run 0", "load layer 0", *saved.once())
    assert re.fullmatch(r"no engine can proceed; 0 3 1 256 1: it waits .* \(test_runtime.py:\d+\)", first)
    assert second == first and set(results) == {"ok"} and saved.is_right()


def test_calls_out_of_order_are_refused_and_a_wait_can_be_resumed(play, saved):
    ids, x = saved.inputs()
    expected = [
        *((line, BAD_CALL) for line in ("run 0", ids)),
        ("load layer 0", "ok"),
        *((line, BAD_CALL) for line in ("wait 0", "get total none", "set x layer")),
        *(
            (line, "there is no such tensor or stop")
            for line in ("set total layer", "set id layer", "get x none")
        ),
        (ids, "ok"),
        ("run 0", BAD_CALL),
        (x, "ok"),
        *((line, BUSY) for line in ("run 2", "wait 1", "run 0", x, "get total none")),
        *((line, "ok") for line in ("wait 0", *saved.outputs())),
        ("run 0", BAD_CALL),
        *((line, "ok") for line in ("init impatient", "load layer 0", ids, x)),
        ("run 0", BUSY),
    ]
    assert (
        list(zip((line for line, _ in expected), play(*(line for line, _ in expected)), strict=True))
        == expected
    )
    assert saved.is_right()


def test_other_hardware_and_other_versions_are_refused(play, saved):
    for preset in ("tile", "cluster"):
        with mm.Device(preset, "model") as dev:
            save_layer(dev, saved.folder / preset)
    (saved.folder / "newer").write_bytes(resealed(saved.data[:8] + struct.pack("<I", 2) + saved.data[12:]))
    assert play("load tile 0", "load cluster 0", "load newer 0", "run 0") == [
        *["the program was compiled for other hardware"] * 2,
        "the file is of an unknown version",
        BAD_CALL,
    ]


def test_damage_is_refused(play, saved, rng):
    good, places = saved.data, [*range(200), *rng.integers(len(saved.data), size=200)]
    flipped = [good[:at] + bytes([good[at] ^ 1 << rng.integers(8)]) + good[at + 1 :] for at in places]
    files = [good[:-1] + bytes([good[-1] ^ 1]), *flipped, *(good[:at] for at in places)]
    for number, data in enumerate(files):
        (saved.folder / str(number)).write_bytes(data)
    trusted, *results = play("load 0 1", *(f"load {number} 0" for number in range(len(files))))
    assert trusted == "ok" and set(results) == {DAMAGED, "the file is of an unknown version"}


def test_no_file_takes_the_runtime_out_of_bounds(play, saved, rng):
    """Each number of the header and tables in turn gets awkward values, under a right checksum."""
    header = file.read_header(saved.data, len(saved.data))
    numbers = np.frombuffer(saved.data, "<u4", header["commands"] // 4).tolist()
    starts = [header[name] // 4 + field for name in ("phases", "semaphores") for field in range(3)]
    changes = [
        (4 * at, value)
        for at, old in enumerate(numbers)
        if 4 * at >= CHECKED and (old or at in starts) and 4 * at < header["semaphores"] + 12
        for value in (2**32 - 1, 2**31, 2**16, 0, old + 1, header["memory_bytes"] - 4)
    ]
    # Of the commands, two bits change, so that the parity holds.
    for at in rng.choice(range(header["commands"], header["strings"], 4), 60):
        changes.append((at, struct.unpack_from("<I", saved.data, at)[0] ^ 3 << int(rng.integers(31))))
    lines = []
    for number, (at, value) in enumerate(changes):
        data = bytearray(saved.data)
        struct.pack_into("<I", data, at, value % 2**32)
        (saved.folder / str(number)).write_bytes(resealed(data))
        lines += [f"load {number} 0", "exercise"]
    memory = -(-header["memory_bytes"] // PAGE_BYTES) * PAGE_BYTES + PAGE_BYTES
    results = play(*lines, "load layer 0", *saved.once(), memory=memory)
    assert {DAMAGED, NO_ROOM, "ok"} <= set(results[: len(lines) : 2]) and saved.is_right()


@pytest.mark.parametrize("level", ["-O0", "-Os", "-O3"])
@pytest.mark.parametrize("compiler", ["gcc", "riscv64-unknown-elf-gcc"])
def test_it_compiles_strictly_and_links_with_no_library(sources, compiler, level):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    target = (
        ["-fno-stack-protector"] if compiler == "gcc" else ["-march=rv32im", "-mabi=ilp32", "-Wcast-align"]
    )
    linking = "-nostdlib", "-static", "-Wl,--entry=model_run", "-o", "firmware"
    run(sources, compiler, *STRICT, *target, level, *linking, "minimaia_runtime.c", "minimaia_example.c")


def test_the_header_converts_bf16_as_the_driver_does(sources, rng):
    bits = rng.integers(2**32, size=3000, dtype=np.uint32)
    bits[:1000] = bits[:1000] & 0xFFFF_0000 | 0x8000
    bits[-6:] = 0x7F80_0001, 0xFFFF_FFFF, 0x7F7F_FFFF, 0xFF80_0000, 0x8000_0000, 0x007F_FFFF
    (sources / "bf16.c").write_text(f"""
        #include <stdio.h>
        #include "minimaia_runtime.h"
        int main(void) {{
            static const uint32_t bits[] = {{{", ".join(map(hex, bits))}}};
            for (int i = 0; i < {len(bits)}; i++) {{
                union {{ uint32_t bits; float value; }} x = {{bits[i]}};
                x.value = minimaia_from_bf16(minimaia_to_bf16(x.value));
                printf("%u ", x.bits);
            }}
        }}""")
    run(sources, "g++", "-x", "c++", "-Wall", "-Werror", "bf16.c", "-o", "bf16")
    expected = np.frombuffer(to_bytes(bits.view(np.float32), BF16), np.uint16).astype(np.uint32) << 16
    assert list(map(int, run(sources, "./bf16").split())) == expected.tolist()
