"""What must be seen at the two ports of a board's memory."""

from verif.benches.kit.axi import DECERR, OKAY
from verif.benches.kit.coverage import BOTH, Point
from verif.benches.kit.ports import axi_channel
from verif.benches.kit.streams import fires, stalled

_BANK_WORDS = 16384

BANKS = Point("Each port reads and writes each bank", ["host", "axi"], BOTH, range(3))
LANES = Point(
    "The host reads and writes each byte of a word", BOTH, lambda bench: range(bench.config.word_bytes)
)
STROBES = Point("AXI writes a whole word, and a part of one", BOTH)
RESPONSES = Point("A read and a write succeed, and are beyond the end", ["r", "b"], [OKAY, DECERR])
IDS = Point("A read and a write are answered with each ID", ["r", "b"], range(2))
RIVALS = Point("The host, a read and a write want memory at once, in every combination", BOTH, BOTH, BOTH)
STALLS = Point("Each AXI channel stalls", ["ar", "r", "aw", "w", "b"])
BACKLOG = Point("Read data waits for longer than its buffer can cover")


def watch(bench):
    bench.spawn(_watch(bench.ports, bench.config.word_bytes))
    return bench


def _watch(ports, word_bytes):
    channels = {name: axi_channel(ports.axi, name) for name in ("ar", "r", "aw", "w", "b")}
    host, waited = ports.host.request, 0
    while True:
        yield
        if asks := host.valid.bits():
            request = host.payload.get()
            BANKS.hit("host", request.write, request.address // word_bytes // _BANK_WORDS)
            LANES.hit(request.write, request.address % word_bytes)
        for name, channel in channels.items():
            STALLS.hit(name, when=stalled(channel))
            if not fires(channel):
                continue
            beat = channel.payload.get()
            if name in ("ar", "aw"):
                BANKS.hit("axi", name == "aw", beat.addr // word_bytes // _BANK_WORDS)
            elif name == "w":
                STROBES.hit(beat.strb.bit_count() == word_bytes)
            else:
                RESPONSES.hit(name, beat.resp)
                IDS.hit(name, beat.id)
        reading = not channels["ar"].ready.bits()
        RIVALS.hit(asks, reading, channels["w"].valid.bits() and not channels["aw"].ready.bits())
        waited = waited + 1 if reading and stalled(channels["r"]) else 0
        BACKLOG.hit(when=waited > 16)
