"""A bad line gives a retry or a clear error, and never a wrong result."""

import os
import signal
import sys
from contextlib import closing
from dataclasses import replace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import minimaia as mm
from minimaia.driver import link
from minimaia.driver.frames import Unframer, frame
from minimaia.driver.serial_backend import SerialBackend
from minimaia_hw.boards import protocol
from minimaia_hw.spec.config import PRESETS
from minimaia_hw.spec.registers import semaphore_address
from verif.board.cable import Cable, Damage, Late, nothing

CHANGES = {
    "flipped": lambda byte: [byte ^ 1 << byte % 8],
    "lost": lambda byte: [],
    "made a flag": lambda byte: [protocol.FLAG],
    "made an escape": lambda byte: [protocol.ESCAPE],
    "doubled": lambda byte: [byte, byte],
}


@pytest.fixture
def hasty(monkeypatch):
    """Early retries are harmless, and save time."""
    monkeypatch.setattr(link, "SHORTEST_WAIT", 0.005)
    monkeypatch.setattr(link, "LONGEST_WAIT", 0.03)


@given(st.lists(st.binary(min_size=1) | st.just(b"}^~}]}")), st.binary(), st.integers(1, 20))
def test_frames_survive_noise_before_them_and_any_cutting(bodies, noise, step):
    stream, unframer = noise + b"".join(map(frame, bodies)), Unframer()
    assert [
        body for at in range(0, len(stream), step) for body in unframer.feed(stream[at:][:step])
    ] == bodies


@pytest.mark.parametrize("change", ["flipped", "lost"])
@pytest.mark.parametrize("direction", ["outward", "inward"])
def test_damage_to_any_byte_of_a_frame_costs_a_retry(cable, hasty, rng, direction, change):
    outward = direction == "outward"
    with closing(SerialBackend(cable.port)) as backend:
        for place in range(21 if outward else 15):
            data, damage = rng.bytes(4), Damage({place}, CHANGES[change])
            setattr(cable, direction, damage if outward else bytes)
            backend.write_memory(8, data)
            setattr(cable, direction, damage)
            assert backend.read_memory(8, 4) == data
            assert damage.hits == 1
        # Not for the opening flag, since the last frame's closing one can stand in for it.
        assert backend.link.retries >= place


@pytest.mark.parametrize("change", CHANGES)
def test_a_product_is_right_on_a_line_that_is_bad_both_ways(cable, hasty, rng, change):
    a, b = rng.integers(-8, 8, (2, 8, 8))
    cable.outward = Damage(set(rng.choice(1200, 10, replace=False).tolist()), CHANGES[change])
    cable.inward = Damage(set(rng.choice(600, 10, replace=False).tolist()), CHANGES[change])
    with mm.Device("fpga", "serial", port=cable.port) as dev:
        assert_array_equal(mm.ops.matmul(dev.tensor(a, "bf16"), dev.tensor(b, "bf16")).numpy(), a @ b)
        assert dev.counters().macs == 8**3
        assert dev.runtime.driver.backend.link.retries > 0
    assert (cable.outward.hits, cable.inward.hits) == (10, 10)


@pytest.mark.parametrize("direction", ["outward", "inward"])
def test_a_dead_line_is_an_error_and_work_goes_on_once_it_is_back(cable, direction):
    with mm.Device("fpga", "serial", port=cable.port) as dev:
        y = mm.ops.relu(dev.tensor([-1, 2]))
        setattr(cable, direction, nothing)
        with (
            mock.patch.object(link, "GIVE_UP_SECONDS", 0.1),
            pytest.raises(mm.DeviceError, match="has stopped answering"),
        ):
            y.numpy()
        setattr(cable, direction, bytes)
        assert_array_equal(y.numpy(), [0, 2])


def test_ctrl_c_within_a_request_loses_nothing(board):
    with closing(SerialBackend(board.port)) as backend:
        for value, step in enumerate(("write", "read"), 5):
            interrupted = mock.patch.object(backend.link.port, step, side_effect=KeyboardInterrupt)
            with interrupted, pytest.raises(KeyboardInterrupt):
                backend.write_register(semaphore_address(0, 1), value)
            assert backend.read_register(semaphore_address(0, 1)) == value


def test_ctrl_c_does_not_wait_for_a_dead_line_and_loses_nothing(cable):
    def interrupt_and_die(data):
        cable.outward = nothing
        os.kill(os.getpid(), signal.SIGINT)
        return b""

    with mm.Device("fpga", "serial", port=cable.port) as dev:
        y = mm.ops.relu(dev.tensor([-1, 2]))
        cable.outward = interrupt_and_die
        with pytest.raises(KeyboardInterrupt):
            y.numpy()
        cable.outward = bytes
        assert_array_equal(y.numpy(), [0, 2])


def test_late_and_repeated_frames_change_no_result(cable, hasty, rng):
    a, b = rng.integers(-8, 8, (2, 8, 8))
    cable.outward, cable.inward = Late(), Late()
    with mm.Device("fpga", "serial", port=cable.port) as dev:
        assert_array_equal(mm.ops.matmul(dev.tensor(a, "bf16"), dev.tensor(b, "bf16")).numpy(), a @ b)
        assert dev.counters().macs == 8**3
        assert dev.runtime.driver.backend.link.retries > 0


def test_an_unplugged_board_is_an_error(cable):
    with mm.Device("fpga", "serial", port=cable.port) as dev:
        cable.close()
        with pytest.raises(mm.DeviceError, match="has failed or was unplugged"):
            dev.tensor([1])


def test_a_board_that_has_lost_the_session_gives_no_tensor_back(board):
    with mm.Device("fpga", "serial", port=board.port) as dev:
        x = dev.tensor([1])
        other_host = link.Link(dev.runtime.driver.backend.link.port)
        other_host.request(protocol.Operation.HELLO)
        for use in (x.numpy, dev.reset):
            with pytest.raises(mm.DeviceError, match="has been reset, or another host has used it"):
                use()


@pytest.mark.parametrize(
    ("far_end", "message"),
    [
        ({"outward": nothing}, "nothing came back"),
        ({"outward": bytes}, "bytes came, but no intact reply"),
        ({"outward": nothing, "chatter": b"$GPGGA,~~,}\r\n"}, "bytes came, but no intact reply"),
    ],
    ids=["silence", "echo", "chatter"],
)
def test_a_port_with_no_board_is_an_error(far_end, message):
    with closing(Cable(**far_end)) as cable, mock.patch.object(link, "HELLO_SECONDS", 0.3):
        for _ in range(2):  # The first attempt has let go of the port.
            with pytest.raises(mm.DeviceError, match=f"no minimaia board answers on {cable.port}.*{message}"):
                mm.Device("fpga", "serial", port=cable.port)


def test_a_board_of_another_version_is_refused(board, monkeypatch):
    monkeypatch.setattr(protocol, "VERSION", 2)
    with pytest.raises(mm.ConfigError, match="link is version 1, and this driver needs 2"):
        mm.Device("fpga", "serial", port=board.port)


def test_what_is_no_port_is_refused(tmp_path, monkeypatch):
    (file := tmp_path / "notes.txt").write_text("mine")
    for options, message in (
        ({}, "needs a port"),
        ({"port": 0}, "a port is a name"),
        ({"port": tmp_path / "absent"}, "there is no such file"),
        ({"port": file}, "it is no serial port"),
        ({"port": tmp_path}, "it is no serial port"),
        ({"port": file, "baud": 0}, "baud rate must be"),
        ({"port": file, "baud": "fast"}, "baud rate must be"),
        ({"port": file, "waves": "w.fst"}, "only the 'rtl' backend writes waves"),
        ({"port": file, "backend": "model"}, "only the 'serial' backend has a port"),
    ):
        with pytest.raises(mm.ConfigError, match=message):
            mm.Device("fpga", **{"backend": "serial"} | options)
    assert file.read_text() == "mine"
    monkeypatch.setitem(sys.modules, "serial", None)
    with pytest.raises(mm.ToolchainError, match=r"needs pyserial: pip install 'minimaia\[serial\]'"):
        mm.Device("fpga", "serial", port=file)


def test_the_boards_memory_cannot_be_moved(board):
    with pytest.raises(mm.ConfigError, match="the board's memory is at 0"):
        mm.Device(replace(PRESETS["fpga"], memory_address=0x8000_0000), "serial", port=board.port)
