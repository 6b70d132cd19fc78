"""A compiled program's file. Every number is 32 bits, little-endian, and the C runtime reads it in place.

After the header come the sections, in its order. The last is the constants, which start on a page. Device
memory starts with them, so a file that lies in memory already needs no copy.
"""

import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from minimaia_hw.spec import registers
from minimaia_hw.spec.commands import COMMAND_BYTES
from minimaia_hw.spec.config import Config
from minimaia_hw.spec.formats import BY_NAME

from ...base.cutting import round_up
from ...base.files import FileError
from ...base.view import View
from ...driver.queue import Entry

MAGIC = b"MAIAPROG"
VERSION = 1
MAX_RANK = 8
MAX_INPUTS = 256
_FORMATS = {(format.code, int(format.sparsity)): format for format in BY_NAME.values()}


class Identity(NamedTuple):
    """What the hub's registers of these names must read."""

    version: int
    geometry: int
    sram_kib: int
    l2_kib: int
    dma_in_flight: int
    network_ports: int
    network_chips: int

    @classmethod
    def of(cls, config: Config) -> "Identity":
        sizes = config.sram_kib, config.l2_bytes // 1024, config.dma_in_flight, config.network_ports
        chips = config.network_chips if config.network_ports else 0
        return cls(registers.VERSION, registers.geometry(config), *sizes, chips)


class Phase(NamedTuple):
    """It starts when every command before it is complete."""

    semaphores: Sequence[tuple[int, int, int]]
    """The node, number and value of each that is set first."""
    commands: Sequence[Sequence[Entry]]
    """By queue."""


@dataclass
class Compiled:
    """All addresses count from the start of the program's own memory."""

    identity: Identity
    tiles: int
    """A bit for each tile that was in service."""
    memory_bytes: int
    inputs: Mapping[str, View]
    outputs: Mapping[str, View]
    phases: Sequence[Phase]
    segments: Sequence[tuple[int, bytes]]
    """Contents that a run changes, by address. They are written before each run's inputs."""
    constants: bytes


SECTIONS = {
    "tensors": 4 * (6 + 2 * MAX_RANK + 1),  # Name, format, sparsity, block, its bytes, address, rank, axes.
    "segments": 12,  # Address, start in the contents, bytes.
    "phases": 8,  # First semaphore, count.
    "batches": 8,  # For each phase and queue: first command, count.
    "semaphores": 12,  # Node, number, value.
    "commands": COMMAND_BYTES,
    "sources": 4,  # For each command, the start of a string.
    "strings": 1,  # UTF-8, each with a final 0.
    "contents": 1,
    "constants": 1,
}
"""The bytes of each one's records. The header has its start and its count of them."""
HEADER = (
    *("version", "bytes", "checksum", "constants_checksum"),
    *(f"hub_{name}" for name in Identity._fields),
    *("tiles", "queues", "memory_bytes", "inputs"),
    *(f"{section}{what}" for section in SECTIONS for what in ("", "_count")),
)
"""The numbers after the magic. `checksum` is the CRC-32 from the next of them up to the constants."""
_HEADER = struct.Struct(f"<{len(MAGIC)}s{len(HEADER)}I")
_CHECKED = len(MAGIC) + 4 * HEADER.index("constants_checksum")
_TENSOR = struct.Struct(f"<{7 + MAX_RANK}I{MAX_RANK}i")


def encode(program: Compiled) -> list[bytes]:
    """The file, in parts."""
    parts = {name: bytearray() for name in SECTIONS}
    starts: dict[str, int] = {}

    def count(section: str) -> int:
        return len(parts[section]) // SECTIONS[section]

    def add(section: str, *numbers: int) -> None:
        parts[section] += struct.pack(f"<{len(numbers)}I", *numbers)

    def string(text: str) -> int:
        if text not in starts:
            starts[text] = count("strings")
            parts["strings"] += text.encode(errors="replace") + b"\0"
        return starts[text]

    string("")
    for name, (address, shape, strides, format, _) in (*program.inputs.items(), *program.outputs.items()):
        kind, rest = (format.code, format.sparsity, format.block, format.block_bytes), [0] * MAX_RANK
        axes = *[*shape, *rest][:MAX_RANK], *[*strides, *rest][:MAX_RANK]
        parts["tensors"] += _TENSOR.pack(string(name), *kind, address, len(shape), *axes)
    for address, contents in program.segments:
        add("segments", address, count("contents"), len(contents))
        parts["contents"] += contents
    for phase in program.phases:
        add("phases", count("semaphores"), len(phase.semaphores))
        for setting in phase.semaphores:
            add("semaphores", *setting)
        for entries in phase.commands:
            add("batches", count("commands"), len(entries))
            add("sources", *(string(entry.source) for entry in entries))
            parts["commands"] += b"".join(entry.command for entry in entries)

    body, places = bytearray(_HEADER.size), []
    for name in list(SECTIONS)[:-1]:
        body += bytes(-len(body) % COMMAND_BYTES)
        places += [len(body), count(name)]
        body += parts[name]
    body += bytes(round_up(len(body), registers.PAGE_BYTES) - len(body))
    if (size := len(body) + len(program.constants)) >> 32:
        raise FileError(f"the program has {size:,} bytes, and its file can have at most 4 GiB")
    sums = 0, zlib.crc32(program.constants)
    sizes = program.tiles, len(program.phases[0].commands), program.memory_bytes, len(program.inputs)
    places += [len(body), len(program.constants)]
    _HEADER.pack_into(body, 0, MAGIC, VERSION, size, *sums, *program.identity, *sizes, *places)
    struct.pack_into("<I", body, _CHECKED - 4, zlib.crc32(body[_CHECKED:]))
    return [bytes(body), program.constants]


def read_header(head: bytes, size: int) -> dict[str, int]:
    """From the first page of a file of `size` bytes."""
    if not head or not MAGIC.startswith(head[: len(MAGIC)]):
        raise FileError("it is not a compiled program")
    if len(head) < _HEADER.size:
        raise FileError(f"it is truncated: it has only {len(head)} bytes")
    header = dict(zip(HEADER, _HEADER.unpack_from(head)[1:], strict=True))
    if header["version"] != VERSION:
        raise FileError(f"it is of version {header['version']}, and this release reads version {VERSION}")
    if size != header["bytes"]:
        problem = "truncated" if size < header["bytes"] else "damaged"
        raise FileError(f"it is {problem}: it has {size:,} bytes, and its header says {header['bytes']:,}")
    return header


def decode(data: bytes) -> Compiled:
    """Raises `FileError` unless the file is intact, and all its tables lie within it."""
    header, whole = read_header(data, len(data)), memoryview(data)
    end = header["constants"]
    sums = zlib.crc32(whole[_CHECKED:end]), zlib.crc32(whole[end:])
    require(sums == (header["checksum"], header["constants_checksum"]), "its checksum is wrong")
    require(header["constants_count"] == len(data) - end, "its constants do not end with it")

    def part(section: str, first: int = 0, count: int | None = None) -> bytes:
        count, size = header[f"{section}_count"] if count is None else count, SECTIONS[section]
        start = header[section] + first * size
        fits = first + count <= header[f"{section}_count"] and start + count * size <= end
        require(fits, f"some of its {section} lie outside their section")
        return data[start : start + count * size]

    def records(section: str, first: int = 0, count: int | None = None) -> Iterator[tuple[int, ...]]:
        return struct.iter_unpack(f"<{SECTIONS[section] // 4}I", part(section, first, count))

    strings, queues = part("strings"), header["queues"]
    known: dict[int, str] = {}

    def string(start: int) -> str:
        if start not in known:
            require((stop := strings.find(0, start)) >= 0, "a string has no end")
            known[start] = strings[start:stop].decode(errors="replace")
        return known[start]

    def batch(first: int, count: int) -> list[Entry]:
        commands = struct.iter_unpack(f"{COMMAND_BYTES}s", part("commands", first, count))
        return [Entry(x, string(at)) for (x,), (at,) in zip(commands, records("sources", first, count))]  # noqa: B905

    # Records that overlap could make a small file fill the host's memory.
    for table, section in (("batches", "commands"), ("phases", "semaphores"), ("segments", "contents")):
        used = sum(record[-1] for record in records(table))
        require(used == header[f"{section}_count"], f"its {table} do not add up to its {section}")
    phases = [
        Phase(
            [(node, number, value) for node, number, value in records("semaphores", *settings)],
            [batch(*each) for each in records("batches", index * queues, queues)],
        )
        for index, settings in enumerate(records("phases"))
    ]
    tensors = [(string(name), _view(*rest)) for name, *rest in _TENSOR.iter_unpack(part("tensors"))]
    inputs, outputs = dict(tensors[: header["inputs"]]), dict(tensors[header["inputs"] :])
    require((len(inputs), len(outputs)) == (header["inputs"], len(tensors) - len(inputs)), "a name is wrong")
    segments = [(address, part("contents", *where)) for address, *where in records("segments")]
    identity = Identity(*(header[f"hub_{name}"] for name in Identity._fields))
    return Compiled(
        identity, header["tiles"], header["memory_bytes"], inputs, outputs, phases, segments, data[end:]
    )


def require(condition: object, problem: str) -> None:
    if not condition:
        raise FileError(f"it is damaged: {problem}")


def _view(
    code: int, sparsity: int, block: int, block_bytes: int, address: int, rank: int, *axes: int
) -> View:
    format = _FORMATS.get((code, sparsity))
    if format is None or (block, block_bytes) != (format.block, format.block_bytes):
        raise FileError("it is damaged: a tensor has an unknown format")
    require(format.has_blocks <= rank <= MAX_RANK, f"a tensor has {rank} axes")
    return View(address, axes[:rank], axes[MAX_RANK:][:rank], format)
