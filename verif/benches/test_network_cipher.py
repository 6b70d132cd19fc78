"""`Cipher`, against NIST's known answers and `cryptography`.

NIST's are all those for AES-256 with a nonce of 96 bits and whole words: 0, 16 or 32 bytes of text, and 0,
16, 20 or 48 of AAD. The quick test takes those with tags of 128 bits, and the full one the shorter tags too.
"""

import re

import cocotb
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography_vectors import open_vector_file

from minimaia_hw.network.gcm import Cipher, Part
from verif.benches.kit.bench import start
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.streams import Sink, Source
from verif.frames import bytes_of, key_words, words_of

WAYS = ("encrypt", "decrypt")
KNOWN = Point("NIST's answer for each way and length of text and AAD", WAYS, [0, 16, 32], [0, 16, 20, 48])
VERDICTS = Point("One of NIST's tags passes, and one fails", BOTH)
ENDINGS = Point("In each way, AAD and text end at each word of a block", WAYS, range(4), range(4))


def design(config, shortest_tag):
    return Cipher()


@pytest.mark.parametrize("shortest_tag", [16, pytest.param(4, marks=pytest.mark.full)])
def test_cipher(simulate, shortest_tag):
    simulate(shortest_tag=shortest_tag)


def known_answers(name, shortest_tag):
    """A case that must fail has no `PT`."""
    with open_vector_file(f"ciphers/AES/GCM/{name}.rsp", "r") as file:
        for text in file.read().split("Count = ")[1:]:
            case = {key: bytes.fromhex(value) for key, value in re.findall(r"^(\w+) = (\w*)", text, re.M)}
            whole = not len(case["CT"]) % 4 and not len(case["AAD"]) % 4
            if whole and len(case["IV"]) == 12 and len(case["Tag"]) >= shortest_tag:
                yield case


class Engine:
    def __init__(self, bench, way, idle=0.0, backpressure=0.0):
        port = getattr(bench.ports, way)
        self.messages, self.source = Source(bench, port.message, idle), Source(bench, port.i, idle)
        self.sink = Sink(bench, port.o, backpressure)

    def send(self, iv, aad, text, tag=bytes(16), clear=b""):
        """Returns the number of words. `clear` goes before the AAD and after it."""
        parts = [
            (Part.CLEAR, clear),
            (Part.AAD, aad),
            (Part.CLEAR, clear),
            (Part.TEXT, text),
            (Part.TAG, tag),
        ]
        words = [word | {"part": part} for part, data in parts for word in words_of(data)]
        self.messages.send([{"iv": int.from_bytes(iv, "little"), "words": len(text) // 4}])
        self.source.send(words)
        return len(words)

    async def receive(self, count):
        return bytes_of(await self.sink.receive(count))


async def load(bench, keys, key):
    await bench.reset()
    await bench.cycles(1)
    assert not bench.ports.keyed.bits()
    keys.send(key_words(key))
    await keys.drain()
    await bench.until(bench.ports.keyed.bits, "the key", 70)


@cocotb.test()
@cocotb.parametrize((("way", "name"), [("encrypt", "gcmEncryptExtIV256"), ("decrypt", "gcmDecrypt256")]))
async def it_gives_the_known_answers(dut, way, name):
    bench = await start(dut)
    keys, engine = Source(bench, bench.ports.key), Engine(bench, way)
    cases = list(known_answers(name, bench.options["shortest_tag"]))
    assert len(cases) == {16: 180, 4: 1260}[bench.options["shortest_tag"]]
    for case in cases:
        await load(bench, keys, case["Key"] + case["IV"][:4])
        iv, aad, text, tag = case["IV"][4:], case["AAD"], case["CT"], case["Tag"]
        if way == "encrypt":
            result = await engine.receive(engine.send(iv, aad, case["PT"]))
            assert result.startswith(aad + text + tag), case
        else:
            result = await engine.receive(engine.send(iv, aad, text, tag.ljust(16)))
            passed = not any(result[-16:][: len(tag)])
            assert (result[:-16] if passed else None) == (aad + case["PT"] if "PT" in case else None), case
            VERDICTS.hit(passed)
        KNOWN.hit(way, len(text), len(aad))


@cocotb.test()
@cocotb.parametrize((("idle", "backpressure"), [(0.0, 0.0), (0.5, 0.0), (0.3, 0.6)]))
async def both_ways_at_once_match_cryptography_and_ignore_a_second_key(dut, idle, backpressure):
    bench = await start(dut)
    draw, keys, key = bench.rng.bytes, Source(bench, bench.ports.key, idle), bench.rng.bytes(36)
    encrypt, decrypt = (Engine(bench, way, idle, backpressure) for way in WAYS)
    await load(bench, keys, key)
    keys.send(key_words(draw(36)))
    expected = []
    lengths = [(aad, text) for aad in range(4) for text in range(9)] + [(2, 359), (9, 511)]
    for aad_words, text_words in lengths:
        iv, aad, text = draw(8), draw(4 * aad_words), draw(4 * text_words)
        clear = draw(4 * bench.random.randrange(3))
        sealed = AESGCM(key[:32]).encrypt(key[32:] + iv, text, aad)
        count = encrypt.send(iv, aad, text, clear=clear)
        decrypt.send(iv, aad, sealed[:-16], sealed[-16:], clear)
        expected.append((count, clear + aad + clear, sealed, text + bytes(16)))
    for (count, head, *results), (aad_words, text_words) in zip(expected, lengths, strict=True):
        for way, engine, result in zip(WAYS, (encrypt, decrypt), results, strict=True):
            assert await engine.receive(count) == head + result, (way, aad_words, text_words)
            ENDINGS.hit(way, aad_words % 4, text_words % 4)


@cocotb.test()
@cocotb.parametrize(way=WAYS)
async def it_takes_a_word_a_cycle_and_five_cycles_more_for_a_message(dut, way):
    bench = await start(dut)
    engine = Engine(bench, way)
    await load(bench, Source(bench, bench.ports.key), bench.rng.bytes(36))
    words = sum(engine.send(bytes(8), bytes(16), bytes(400)) for _ in range(4))
    await engine.sink.receive(words, limit=16 + words + 4 * 5)
