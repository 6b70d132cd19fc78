"""The spec as a C header."""

import re
from collections.abc import Iterator
from enum import Enum

from minimaia_hw.spec import commands, formats, isa, network, registers
from minimaia_hw.spec.bitfields import fields_of
from minimaia_hw.spec.config import ACCUMULATOR_ROWS, MESH_SIDE, SEMAPHORES, Config

from ...device.compiled import file

_OPENING = """\
/* Registers and commands of minimaia. Generated: docs/reference.md says what each one means.
 *
 * A field NAME starts at bit NAME_OFFSET and is NAME_WIDTH bits wide. A command's fields count from the
 * command's start. Element i of an array starts at NAME_OFFSET + i * NAME_WIDTH, and the fields of its
 * record count from there. The array has NAME_LENGTH elements.
 *
 * minimaia_runtime.h runs compiled programs. To drive the chip yourself:
 *
 * 1. Check that HUB_ID, HUB_VERSION and HUB_GEOMETRY read MAGIC, VERSION and GEOMETRY.
 * 2. Write 0 to HUB_IRQ_ENABLE and 1 to HUB_RESET. Wait until HUB_STATUS clears STATUS_RESETTING.
 * 3. Write device memory's bus address to HUB_MEMORY_BASE and its size to HUB_MEMORY_PAGES, both in units of
 *    PAGE_BYTES. Addresses in commands and in QUEUE_RING_BASE count from that base.
 * 4. Write each queue's QUEUE_RING_BASE and QUEUE_RING_LOG2, and any semaphores that do not start at 0.
 * 5. Write the data, and the sealed commands: number i goes in slot i mod 2^n, once QUEUE_COMPLETED has
 *    passed the command that was there.
 * 6. Clean the data cache over all that you wrote, and over where results will go, since a dirty line could
 *    later overwrite one. Then issue a barrier, and only then write the count of commands to QUEUE_DOORBELL.
 * 7. Wait for STATUS_IDLE, STATUS_STALLED or STATUS_FAULT. `irq` is a level and the chip is idle until its
 *    first doorbell, so enable the idle interrupt after that, or it fires at once. Disable it to clear it.
 * 8. Issue a barrier, and invalidate the data cache over the results before you read them. After a fault,
 *    read each queue's QUEUE_FAULT_CAUSE, and go back to step 2.
 *
 * FILE_NAME is the place of a 32-bit number in a compiled program's header. For a section, that number is its
 * start, and it has FILE_NAME_COUNT records of FILE_NAME_SIZE bytes.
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

static inline uint64_t minimaia_get(const uint8_t *bytes, unsigned offset, unsigned width) {
    uint64_t value = 0;
    for (unsigned bit = offset + width; bit-- > offset;) value = value << 1 | (bytes[bit / 8] >> bit % 8 & 1);
    return value;
}

/* Set a command's parity, once all its other fields are set. */
static inline void minimaia_seal(uint8_t *command) {
    unsigned ones = 0;
    minimaia_set(command, MINIMAIA_HEADER_PARITY_OFFSET, 1, 0);
    for (unsigned bit = 0; bit < 8 * MINIMAIA_COMMAND_BYTES; bit++) ones += command[bit / 8] >> bit % 8 & 1;
    minimaia_set(command, MINIMAIA_HEADER_PARITY_OFFSET, 1, ~ones & 1);
}

/* Round as the device does: to nearest even, with one NaN. */
static inline uint16_t minimaia_to_bf16(float value) {
    union { float value; uint32_t bits; } x;
    x.value = value;
    if ((x.bits & 0x7FFFFFFFu) > 0x7F800000u) return MINIMAIA_CANONICAL_NAN >> 16;
    return (uint16_t)((x.bits + (x.bits >> 16 & 1) + 0x7FFF) >> 16);
}

static inline float minimaia_from_bf16(uint16_t bits) {
    union { float value; uint32_t bits; } x;
    x.bits = (uint32_t)bits << 16;
    return x.value;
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
        "NODES": config.nodes,
        "MAX_QUEUES": len(commands.Engine) * (MESH_SIDE**2 + 1),
        "MAX_RING_LOG2": registers.MAX_RING_LOG2,
        "COUNT_BITS": registers.COUNT_BITS,
        "REGISTER_BYTES": 1 << registers.ADDRESS_BITS,
        "CANONICAL_NAN": f"0x{formats.CANONICAL_NAN:08X}u",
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
            for what, value in (
                ("OFFSET", start + field.offset),
                ("WIDTH", field.width),
                ("LENGTH", field.length),
            )
            if field.record or what != "LENGTH"
        }
    meanings = (registers.FAULTS.get(fault, ("no fault",))[0] for fault in registers.Fault)
    yield {"FAULT_MEANINGS": "{ \\\n" + "".join(f'    "{text}", \\\n' for text in meanings) + "}"}
    places_in_file = {
        name: len(file.MAGIC) + 4 * index for index, name in enumerate((*file.HEADER, "header_bytes"))
    }
    yield {
        "FILE_MAGIC": f'"{file.MAGIC.decode()}"',
        "FILE_KNOWN_VERSION": file.VERSION,
        "FILE_MAX_RANK": file.MAX_RANK,
        "FILE_MAX_INPUTS": file.MAX_INPUTS,
        **{f"FILE_{name.upper()}": place for name, place in places_in_file.items()},
        **{f"FILE_{name.upper()}_SIZE": size for name, size in file.SECTIONS.items()},
    }


def _upper(named: type) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", named.__name__).upper()
