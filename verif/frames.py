"""Building and opening the frames between chips, with `cryptography` and nothing of the RTL.

A key has the 36 bytes of AES's key and the salt. A frame runs from its MAC address to its FCS.
"""

import struct
import zlib
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from minimaia_hw.spec.bitfields import pack, unpack, width_of
from minimaia_hw.spec.network import IP_ADDRESS, MAC_ADDRESS, TRAILER, UDP_PORT, Packet

PREAMBLE = bytes([0x55] * 7 + [0xD5])
HEADER_BYTES = width_of(Packet) // 8
IP_AT, UDP_AT, SPI_AT, IV_AT, TEXT_AT = 14, 34, 42, 50, 58


class Opened(NamedTuple):
    packet: Packet
    payload: bytes
    generation: int
    sequence: int


def packet_bytes(packet, payload=b""):
    return pack(packet).to_bytes(HEADER_BYTES, "little") + payload


def with_fcs(body):
    return bytes(body) + struct.pack("<I", zlib.crc32(body))


def altered(frame, at, change):
    """The frame with the bytes `change` at `at`, and the right FCS again."""
    return with_fcs(frame[:at] + change + frame[at + len(change) : -4])


def seal(key, text, source, destination, sequence=1, generation=1, iv=None):
    """A frame around any `text`, which in a legal one is a packet and the trailer."""
    aad = struct.pack(">HHI", generation, source, sequence)
    iv = iv or aad
    esp = aad + iv + AESGCM(key[:32]).encrypt(key[32:] + iv, text, aad)
    udp = struct.pack(">4H", UDP_PORT, UDP_PORT, 8 + len(esp), 0) + esp
    addresses = IP_ADDRESS + source, IP_ADDRESS + destination
    ip = struct.pack(">4H2BH2I", 0x4500, 20 + len(udp), 0, 0x4000, 64, 17, 0, *addresses)
    checksum = -sum(struct.unpack(">10H", ip)) % 0xFFFF
    ethernet = b"".join((MAC_ADDRESS + chip).to_bytes(6) for chip in (destination, source)) + b"\x08\x00"
    return with_fcs(ethernet + ip[:10] + checksum.to_bytes(2) + ip[12:] + udp)


def build_frame(key, packet, payload=b"", sequence=1, generation=1):
    """The frame that the NIC makes of a packet, byte for byte."""
    text = packet_bytes(packet, payload) + TRAILER
    return seal(key, text, packet.source, packet.destination, sequence, generation)


def open_frame(key, frame):
    """What a frame holds. Raises `InvalidTag` for a wrong tag, and asserts that all else is right."""
    aad, iv = frame[SPI_AT:IV_AT], frame[IV_AT:TEXT_AT]
    text = AESGCM(key[:32]).decrypt(key[32:] + iv, frame[TEXT_AT:-4], aad)
    packet, payload = unpack(Packet, int.from_bytes(text[:HEADER_BYTES], "little")), text[HEADER_BYTES:-4]
    generation, _, sequence = struct.unpack(">HHI", aad)
    assert packet.length == len(payload), packet
    assert frame.hex() == build_frame(key, packet, payload, sequence, generation).hex()
    return Opened(packet, payload, generation, sequence)


def key_words(key):
    """What is written to the `KEY` register."""
    return list(struct.unpack(">9I", key))


def words_of(data):
    """The beats that carry `data` on a stream of `WORD`."""
    words = struct.unpack(f"<{len(data) // 4}I", data)
    return [{"data": word, "last": int(at == len(words))} for at, word in enumerate(words, 1)]


def bytes_of(beats):
    return struct.pack(f"<{len(beats)}I", *(beat["data"] for beat in beats))
