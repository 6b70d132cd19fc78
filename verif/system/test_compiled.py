"""Captured work, saved and run again on other inputs, must give the bits of the same work run directly."""

import struct
import zlib

import numpy as np
import pytest

import minimaia as mm
from minimaia.cli import main
from minimaia.device.compiled import building, file
from minimaia_hw.spec.config import PRESETS
from verif.programs import CHECKED, layer, layer_inputs, resealed, save_layer
from verif.system.support import assert_same_bits


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        assert_same_bits(found[name], expected[name])


def directly(dev, arrays):
    return {name: tensor.numpy() for name, tensor in layer(dev, arrays)[1].items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "layer.program"


@pytest.fixture
def fpga(device):
    return device("fpga")


@pytest.mark.parametrize(("config", "backend"), [("fpga", "model"), ("cluster", "model"), ("fpga", "rtl")])
def test_a_program_runs_on_other_inputs_beside_other_tensors(device, config, backend, path, rng):
    save_layer(device(config), path)
    dev = device(config, backend)
    before = dev.tensor(np.arange(1000))
    first, second = dev.load_program(path), dev.load_program(path)
    after = dev.tensor(np.arange(1000))
    for program in (first, second, first):
        arrays = layer_inputs(rng)
        doubled = mm.ops.add(before, after)
        assert_same(program(**arrays), directly(device(config), arrays))
        assert_same_bits(mm.ops.add(doubled, after).numpy(), 3 * np.arange(1000, dtype=np.float32))


@pytest.mark.parametrize("config", ["fpga", "cluster"])
def test_phases_may_end_anywhere(device, config, path, rng, monkeypatch):
    monkeypatch.setattr(building, "PHASE_COMMANDS", 1)
    dev, arrays = device(config), layer_inputs(rng)
    save_layer(dev, path)
    assert len(file.decode(path.read_bytes()).phases) > 5
    assert_same(dev.load_program(path)(**arrays), directly(dev, arrays))


@pytest.mark.parametrize("config", ["fpga", "cluster"])
def test_memory_that_is_used_again_keeps_its_order(device, config, path, rng):
    """Constants come and go at one address, and the temporaries share a few places. No access may race."""
    dev, addends = device(config), rng.normal(size=(20, 40, 64))

    def chain(x):
        for addend in addends:
            x = mm.ops.add(x, dev.tensor(addend))
        return x

    x = dev.empty((40, 64))
    with dev.capture() as capture:
        y = chain(x)
    capture.save(path, inputs={"x": x}, outputs={"y": y})
    saved, data = file.decode(path.read_bytes()), rng.normal(size=(40, 64))
    assert len(saved.phases) == 1 and saved.memory_bytes <= 22 * x.nbytes + 4096
    assert_same_bits(dev.load_program(path)(x=data)["y"], chain(dev.tensor(data)).numpy())


@pytest.mark.full
def test_a_program_outlasts_16_bit_counts(path):
    with mm.Device("fpga", "model") as dev:
        y = x = dev.tensor([0, 1])
        one = dev.tensor([1, 1])
        with dev.capture() as capture:
            for _ in range(34_000):
                y = mm.ops.add(y, one)
        capture.save(path, inputs={"x": x}, outputs={"y": y})
        assert dev.load_program(path)(x=[5, 7])["y"].tolist() == [34_005, 34_007]


@pytest.mark.parametrize("format", ["f32", "f16", "mx6", "mxfp4", "bf16+8:16"])
def test_inputs_are_views_in_any_format(fpga, format, path, rng):
    whole, new = rng.normal(size=(2, 6, 128)) * (np.arange(128) % 2)
    x = fpga.tensor(whole, format)
    with fpga.capture() as capture:
        y = mm.ops.add(x, x)
    capture.save(path, inputs={"a": x[::-2, 32:96], "b": x[0]}, outputs={"y": y.permute(1, 0)[::-1]})
    whole[::-2, 32:96], whole[0] = new[:3, :64], new[5]
    x = fpga.tensor(whole, format)
    found = fpga.load_program(path)(a=new[:3, :64], b=new[5])
    assert_same_bits(found["y"], mm.ops.add(x, x).numpy().T[::-1])


def test_a_program_keeps_off_retired_tiles(path, rng):
    arrays = layer_inputs(rng)
    with mm.Device("cluster", "model") as dev:
        save_layer(dev, whole := path.with_name("whole"))
        loaded = dev.load_program(whole)
        dev.runtime.retire(2, "it failed")
        for refused in (lambda: loaded(**arrays), lambda: dev.load_program(whole)):
            with pytest.raises(mm.ShapeError, match="needs tile 2, which is retired"):
                refused()
        save_layer(dev, path)
        assert not any(x for phase in file.decode(path.read_bytes()).phases for x in phase.commands[8:12])
        assert_same(dev.load_program(path)(**arrays), directly(dev, arrays))


def test_the_same_work_gives_the_same_file(fpga, path):
    save_layer(fpga, path)
    with mm.Device("fpga", "model") as dev:
        held = dev.tensor(np.ones(333))
        save_layer(dev, other := path.with_name("other"))
    assert held.shape and other.read_bytes() == path.read_bytes()


def test_a_fault_names_its_op_and_the_program_runs_again(fpga, path, rng):
    save_layer(fpga, path)
    program, arrays = fpga.load_program(path), layer_inputs(rng)
    with pytest.raises(mm.DeviceError, match=r"embedding at programs.py.*\(index 50\)"):
        program(**arrays | {"ids": [50] * 8})
    fpga.reset()
    assert_same(program(**arrays), directly(fpga, arrays))


@pytest.mark.parametrize(
    ("work", "name"),
    [
        (lambda dev, x, path: mm.ops.add(x, x).numpy(), "reading a tensor back"),
        (lambda dev, x, path: dev.save(path, {"x": x}), "reading a tensor back"),
        (lambda dev, x, path: mm.ops.linear(x, x, verify=True), "verify=True"),
        (lambda dev, x, path: dev.reset(), "a reset"),
        (lambda dev, x, path: dev.load_program(path), "a loaded program"),
        (lambda dev, x, path: dev.capture().__enter__(), "already"),
    ],
)
def test_work_that_needs_the_host_is_refused(fpga, path, work, name):
    save_layer(fpga, path)
    x = fpga.tensor(np.eye(4))
    with pytest.raises(mm.Error, match=name), fpga.capture() as capture:
        work(fpga, x, path)
    with pytest.raises(mm.Error, match="ended in an error"):
        capture.save(path, inputs={}, outputs={})
    assert mm.ops.add(x, x).numpy()[0, 0] == 2


def test_a_send_is_refused():
    with mm.Pod("fpga", chips=2, backend="model") as pod:
        x = pod.chips[0].tensor(np.ones(4))
        with pytest.raises(mm.Error, match="sends to other chips"), pod.chips[0].capture():
            pod.copy(x, to=1)


def test_bad_names_and_tensors_are_refused(fpga, path):
    x, unused = fpga.tensor(np.eye(4)), fpga.tensor([1])
    with fpga.capture() as capture:
        y = mm.ops.add(x, x)
    for inputs, message in [
        ({"y": y}, "computed by the block"),
        ({"u": unused}, "does not use"),
        ({"a": x, "b": x[1]}, "share memory"),
        ({"a=": x}, "name"),
        ({"a": np.eye(4)}, "tensor of this device"),
        ({"a": x[(None,) * 7]}, "9 axes"),
        ([x], "dict"),
    ]:
        with pytest.raises(mm.ShapeError, match=message):
            capture.save(path, inputs=inputs, outputs={"y": y})
    assert not list(path.parent.iterdir())
    capture.save(path, inputs={"self": x}, outputs={"y": y})
    program = fpga.load_program(path)
    assert program.inputs == {"self": ((4, 4), "f32")}
    assert program(self=np.ones((4, 4)))["y"].sum() == 32
    for arrays, message in [
        ({}, "needs the input"),
        ({"self": 1, "z": 1}, "no input 'z'"),
        ({"self": 1}, "shape"),
    ]:
        with pytest.raises(mm.ShapeError, match=message):
            program(**arrays)


def test_damage_is_refused_before_anything_runs(fpga, path, rng):
    save_layer(fpga, path)
    good, before = path.read_bytes(), fpga.counters()
    places = [*range(200), *rng.integers(len(good), size=200)]
    flipped = [good[:at] + bytes([good[at] ^ 1 << rng.integers(8)]) + good[at + 1 :] for at in places]
    for damaged in (*flipped, *(good[:at] for at in places), good + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises(mm.FileError, match=r"layer\.program: it is (damaged|truncated|of version|not a)"):
            fpga.load_program(path)
    path.write_bytes(resealed(good[:8] + struct.pack("<I", 2) + good[12:]))
    with pytest.raises(mm.FileError, match="version 2, and this release reads version 1"):
        fpga.load_program(path)
    assert fpga.counters().commands == before.commands


def test_a_file_with_a_right_checksum_stays_in_its_own_memory(path, rng):
    """Two bits change, so that a command keeps its parity."""
    with mm.Device(mm.Config(**vars(PRESETS["fpga"]) | {"memory_mib": 1}), "model") as dev:
        save_layer(dev, path)
        good, arrays, memory = path.read_bytes(), layer_inputs(rng), dev.runtime.driver.memory
        end, outcomes = file.read_header(good, len(good))["sources"], set()
        for at in rng.integers(CHECKED, end, size=300):
            damaged = bytearray(good)
            damaged[at] ^= sum(1 << int(bit) for bit in rng.choice(8, 2, replace=False))
            path.write_bytes(resealed(damaged))
            try:
                program = dev.load_program(path)
                start = program._storage.address + program._storage.size
                rest = zlib.crc32(dev.runtime.driver.backend.read_memory(start, memory.size - start))
                program(**arrays)
                assert rest == zlib.crc32(dev.runtime.driver.backend.read_memory(start, memory.size - start))
            except mm.Error as error:
                outcomes.add(type(error))
                dev.reset()
            program = None
        assert {mm.FileError, mm.DeviceError} <= outcomes


def test_other_hardware_is_refused(fpga, model, path):
    save_layer(fpga, path)
    with pytest.raises(mm.ConfigError, match=r"other hardware: .*sram\.kib is 64, not 256.*preset 'fpga'"):
        model.load_program(path)


def test_the_command_line_runs_a_program(fpga, path, rng, capsys):
    save_layer(fpga, path)
    arrays, given, out = layer_inputs(rng), path.with_name("in.npz"), path.with_name("out.npz")
    np.savez(given, **arrays)
    command = ["run", str(path), *(f"{name}={given}:{name}" for name in arrays), "-o", str(out)]
    for wrong, message in [
        ([*command, "--config", "tile"], "other hardware"),
        (command[:2] + command[3:], "needs"),
    ]:
        assert main(wrong) == 2 and message in capsys.readouterr().err and not out.exists()
    assert main([*command[:3], "--backend", "estimate", *command[3:]]) == 0
    with np.load(out) as found:
        assert_same(dict(found), directly(fpga, arrays))
