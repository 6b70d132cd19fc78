"""Captures of a pod's frames, as scapy and tshark read them."""

import shutil
import subprocess
import zlib

import numpy as np
import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.ipsec import CRYPT_ALGOS, ESP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

import minimaia as mm
from verif.conftest import SEED
from verif.pod.support import on_chips


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """Its path, the keys and the counters. It spans a reset, with resent frames."""
    path = tmp_path_factory.mktemp("capture") / "pod.pcap"
    with mm.Pod("tile", 3, loss=0.1, damage=0.1, seed=int(SEED), pcap=path) as pod:
        for _ in range(2):
            pod.reset()
            pod.all_gather(on_chips(pod, np.full((3, 1111), 0x7465_7874), "i32"))
            pod.counters()
            pod.backend.wait(10_000)
        return path, pod.keys, pod.counters()


def test_scapy_verifies_every_frame(capture):
    path, keys, used = capture
    frames, cipher, texts = [frame for frame, _ in RawPcapReader(str(path))], CRYPT_ALGOS["AES-GCM"], []
    assert (len(frames), sum(map(len, frames))) == (used.frames, used.network_bytes)
    for frame in frames:
        assert zlib.crc32(frame[:-4]).to_bytes(4, "little") == frame[-4:]
        ip = Ether(frame[:-4])[IP]
        checksum, ip.chksum = ip.chksum, None
        assert IP(bytes(ip)).chksum == checksum
        assert ip[UDP].dport == 4500
        esp = ESP(frame[42:-4])
        key = keys[esp.spi]
        association = type("Association", (), {"crypt_salt": key[32:]})
        plain = cipher.decrypt(association, esp, key[:32], 16)
        assert plain.nh == 253
        texts.append(plain.data)
    assert sum(b"txet" * 100 in text for text in texts) >= 2 * 6 * 3
    assert not any(b"txet" in frame for frame in frames)


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
def test_tshark_verifies_every_frame(capture):
    path, keys, used = capture
    settings = ["eth.fcs:always", "eth.check_fcs:TRUE", "ip.check_checksum:TRUE"]
    settings += ["esp.enable_encryption_decode:TRUE", "esp.enable_authentication_check:TRUE"]
    cipher = "AES-GCM with 16 octet ICV [RFC4106]"
    settings += [
        f'uat:esp_sa:"IPv4","*","*","{spi:#010x}","{cipher}","0x{key.hex()}","NULL",""'
        for spi, key in keys.items()
    ]
    fields = "eth.fcs.status", "ip.checksum.status", "esp.icv_good"
    command = [
        "tshark",
        "-n",
        "-r",
        path,
        "-Tfields",
        *(f"-e{x}" for x in fields),
        *(f"-o{x}" for x in settings),
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.replace("True", "1") for line in lines] == ["1\t1\t1"] * used.frames


def test_only_the_rtl_has_frames(tmp_path):
    with pytest.raises(mm.ConfigError, match="only the 'rtl' backend has frames"):
        mm.Pod("tile", 2, "model", pcap=tmp_path / "x.pcap")
