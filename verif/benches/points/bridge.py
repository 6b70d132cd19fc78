"""What must be seen on the line of a board's bridge."""

from minimaia_hw.boards.protocol import (
    CRC_BYTES,
    ESCAPE,
    FLAG,
    REPLY_BYTES,
    REQUEST_BYTES,
    Operation,
    Result,
)
from verif.benches.kit.coverage import Point

SKEWS = (0.965, 1.035)
_WAYS = ("request", "reply")
_REGISTERS = (Operation.READ_REGISTER, Operation.WRITE_REGISTER)
_ACCESSES = (Operation.READ_MEMORY, Operation.WRITE_MEMORY, *_REGISTERS)

BYTES = Point("The UART receives and sends every byte", _WAYS, range(256))
CLOCKS = Point("The host's clock is 3.5% fast, and 3.5% slow", SKEWS)
NOISE = Point("A glitch and a byte with no stop bit are ignored", ["glitch", "no stop bit"])
ESCAPES = Point(
    "A flag and an escape are in the header, the data and the CRC, of a request and of a reply",
    _WAYS,
    ["header", "data", "crc"],
    [FLAG, ESCAPE],
)
DROPS = Point(
    "A frame is dropped for damage, for a pause, and while another is served", ["damaged", "paused", "busy"]
)
OPERATIONS = Point("Each operation is done", Operation)
WAITS = Point("`irq` cuts a wait short")
REFUSALS = Point("Each kind of access is refused", _ACCESSES)
FAILURES = Point(
    "A register's read and write get a bus error, and time out",
    _REGISTERS,
    [Result.BUS_ERROR, Result.BUS_TIMEOUT],
)
REPEATS = Point("Each kind of access is repeated", _ACCESSES)
SEQUENCES = Point("A sequence number wraps, is stale, and skips one", ["wraps", "stale", "skips"])


def answered(request, reply, step):
    """Both are as they are before escaping, with their CRCs."""
    operation, result = request[0], reply[0]
    for way, body, header in zip(_WAYS, (request, reply), (REQUEST_BYTES, REPLY_BYTES), strict=True):
        BYTES.hit_each(way, list(body))
        parts = {"header": body[:header], "data": body[header:-CRC_BYTES], "crc": body[-CRC_BYTES:]}
        for name, part in parts.items():
            ESCAPES.hit_each(way, name, list(part))
    OPERATIONS.hit(operation, when=result == Result.DONE)
    REFUSALS.hit(operation, when=result == Result.REFUSED)
    FAILURES.hit(operation, result)
    REPEATS.hit(operation, when=step == 0 and result == Result.DONE)
    if result == Result.OUT_OF_SEQUENCE:
        SEQUENCES.hit_if(stale=step == -1, skips=step == 2)
    else:
        SEQUENCES.hit("wraps", when=step == 1 and operation != Operation.HELLO and not any(request[1:5]))
