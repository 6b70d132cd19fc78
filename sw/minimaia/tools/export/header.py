"""The spec as a C header."""

import re
from collections.abc import Iterator
from enum import Enum

from minimaia_hw.spec import commands, formats, isa, network, registers
from minimaia_hw.spec.bitfields import fields_of
from minimaia_hw.spec.config import ACCUMULATOR_ROWS, SEMAPHORES, Config

_OPENING = """\
/* Registers and commands of minimaia. Generated: docs/reference.md says what each one means.
 *
 * A field NAME starts at bit NAME_OFFSET and is NAME_WIDTH bits wide. A command's fields count from the
 * command's start. Element i of an array starts at NAME_OFFSET + i * NAME_WIDTH, and the fields of its
 * record count from there.
 */
#ifndef MINIMAIA_H
#define MINIMAIA_H

#include <stdint.h>
"""

_CLOSING = """\
/* Set a field of a command or an instruction. A negative stride is simply cut to the field's width. */
static inline void minimaia_set(uint8_t *bytes, unsigned offset, unsigned width, uint64_t value) {
    for (unsigned bit = offset; bit < offset + width; bit++, value >>= 1)
        bytes[bit / 8] = (uint8_t)((bytes[bit / 8] & ~(1u << bit % 8)) | (value & 1) << bit % 8);
}

/* Set a command's parity, once all its other fields are set. */
static inline void minimaia_seal(uint8_t *command) {
    unsigned ones = 0;
    minimaia_set(command, MINIMAIA_HEADER_PARITY_OFFSET, 1, 0);
    for (unsigned bit = 0; bit < 8 * MINIMAIA_COMMAND_BYTES; bit++) ones += command[bit / 8] >> bit % 8 & 1;
    minimaia_set(command, MINIMAIA_HEADER_PARITY_OFFSET, 1, ~ones & 1);
}

#endif
"""
_ENUMERATIONS: tuple[type[Enum], ...] = (
    *(commands.Engine, commands.Opcode, commands.WaitMode, commands.DmaMode, formats.Sparsity),
    *(isa.Op, isa.Source, registers.Status, registers.Fault, registers.Feature),
    *(commands.HubEngine, network.PacketKind),
)
_RECORDS: tuple[type, ...] = (
    *(commands.Header, commands.Wait, commands.Signal, *commands.BODIES.values()),
    *(commands.Dimension, commands.Stream, isa.Instruction, registers.Geometry, network.Packet),
)


def c_header(config: Config) -> str:
    groups = (
        "".join(f"#define MINIMAIA_{name} {value}\n" for name, value in group.items())
        for group in _groups(config)
    )
    return "\n".join([_OPENING, *filter(None, groups), _CLOSING])


def _groups(config: Config) -> Iterator[dict[str, object]]:
    yield {
        "MAGIC": f"0x{registers.MAGIC:08X}u",
        "VERSION": registers.VERSION,
        "GEOMETRY": f"0x{registers.geometry(config):08X}u",
        "WORD_BYTES": config.word_bytes,
        "SRAM_BYTES": config.sram_bytes,
        "L2_BYTES": config.l2_bytes,
        "TILES": config.tiles,
        "PORTS": config.network_ports,
        "SEMAPHORES": SEMAPHORES,
        "ACCUMULATOR_ROWS": ACCUMULATOR_ROWS,
        "COMMAND_BYTES": commands.COMMAND_BYTES,
        "INSTRUCTION_BYTES": isa.INSTRUCTION_BYTES,
        "PROGRAM_WORDS": isa.PROGRAM_WORDS,
        "PAGE_BYTES": registers.PAGE_BYTES,
        "MEMORY_ADDRESS": f"0x{config.memory_address:08X}u",
    }
    tile = f"{registers.TILE_STRIDE:#x} * ((tile) + 1)"
    queue = f"{tile} + {registers.QUEUE_BASE:#x} + {registers.QUEUE_STRIDE:#x} * (engine)"
    places = [
        (registers.Hub, "", ""),
        (registers.Tile, "(tile)", f"{tile} + "),
        (registers.Queue, "(tile, engine)", f"{queue} + "),
    ]
    if config.network_ports:
        places.append((registers.Network, "", f"{registers.TILE_STRIDE * (config.nodes + 1):#x} + "))
    for block, arguments, base in places:
        yield {
            f"{_upper(block)}_{name}{arguments}": f"({base}{register.offset:#04x})"
            for name, register in registers.registers_of(block).items()
        }
    yield {"SEMAPHORE(tile, number)": f"({tile} + {registers.SEMAPHORE_BASE:#x} + 4 * (number))"}
    yield {f"FORMAT_{name.upper()}": format.code for name, format in formats.FORMATS.items()}
    for enumeration in _ENUMERATIONS:
        yield {f"{_upper(enumeration)}_{item.name}": item.value for item in enumeration}
    for record in _RECORDS:
        start = commands.HEADER_BITS if record in commands.BODIES.values() else 0
        yield {
            f"{_upper(record)}_{field.name.upper()}_{what}": value
            for field in fields_of(record)
            for what, value in (("OFFSET", start + field.offset), ("WIDTH", field.width))
        }


def _upper(named: type) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", named.__name__).upper()
