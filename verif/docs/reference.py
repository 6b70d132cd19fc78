"""Write docs/reference.md from the spec: `python -m verif.docs.reference`."""

import ast
import inspect
from itertools import pairwise
from pathlib import Path

from minimaia_hw.spec import commands, formats, isa, network, registers, tables
from minimaia_hw.spec.bitfields import fields_of

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def details(documented):
    """A docstring less its first line."""
    return inspect.getdoc(documented).partition("\n\n")[2]


def record(layout, offset=0):
    rows = []
    for field in fields_of(layout):
        low = offset + field.offset
        high = low + field.width * field.length - 1
        array = (
            f"{field.length} x [{field.record.__name__}](#{field.record.__name__.lower()}). "
            if field.record
            else ""
        )
        rows.append([f"{high}:{low}" if high > low else low, f"`{field.name}`", array + field.doc])
    return [
        f"### {layout.__name__}",
        inspect.getdoc(layout),
        *([table(["Bits", "Field", "Meaning"], rows)] if rows else []),
    ]


def members(enumeration):
    """The members of an enumeration that have a docstring under them, with it."""
    body = ast.parse(inspect.getsource(enumeration)).body[0].body
    docs = {
        assignment.targets[0].id: " ".join(string.value.value.split())
        for assignment, string in pairwise(body)
        if isinstance(assignment, ast.Assign) and isinstance(string, ast.Expr)
    }
    return table(
        ["Code", "Name", "Meaning"],
        [[item.value, f"`{item.name}`", docs.get(item.name, "")] for item in enumeration],
    )


def command_sections():
    engines = {
        opcode: ", ".join(
            f"`{engine.name.lower()}`"
            for engine in (*commands.Engine, *commands.HubEngine)
            if opcode in commands.opcodes_of(engine)
        )
        for opcode in commands.Opcode
    }
    rows = [
        [opcode.value, f"[{body.__name__}](#{body.__name__.lower()})", engines[opcode]]
        for opcode, body in commands.BODIES.items()
    ]
    yield from ("## Commands", inspect.getdoc(commands) + " Bit 0 is the low bit of byte 0.")
    yield table(["Opcode", "Body", "Engines"], rows)
    yield from record(commands.Header)
    yield from (*record(commands.Wait), members(commands.WaitMode), *record(commands.Signal))
    for body in commands.BODIES.values():
        yield from record(body, commands.HEADER_BITS)
        if body is commands.Dma:
            yield from (members(commands.DmaMode), *record(commands.Dimension))
        if body is commands.Vector:
            yield from record(commands.Stream)


def isa_sections():
    yield from ("## Vector instructions", inspect.getdoc(isa), *record(isa.Instruction))
    yield from ("### Operands", inspect.getdoc(isa.Source), members(isa.Source))
    rows = [[op.value, f"`{op.name}`", ", ".join("abc"[:count]), doc] for op, (count, doc) in isa.OPS.items()]
    yield from ("### Operations", table(["Code", "Name", "Reads", "Result"], rows))
    yield from ("### Table operations", details(tables))


def register_sections():
    yield from ("## Registers", inspect.getdoc(registers))
    yield f"A counter has {registers.COUNTER_BITS} bits, in two words. Read it while the device is idle."
    for block in (registers.Hub, registers.Tile, registers.Queue, registers.Network):
        rows = [
            [f"0x{item.offset:02X}", f"`{name}`", item.access, item.doc]
            for name, item in registers.registers_of(block).items()
        ]
        yield from (
            f"### {block.__name__}",
            inspect.getdoc(block),
            table(["Offset", "Name", "Access", "Meaning"], rows),
        )
    yield (
        "The engines are "
        + ", ".join(f"{engine.value} `{engine.name.lower()}`" for engine in commands.Engine)
        + f". A hub's {commands.HubEngine.NETWORK.value} is `network`."
    )
    yield f"Semaphore i is at 0x{registers.SEMAPHORE_BASE:X} + 4 * i in its tile. " + inspect.getdoc(
        registers.semaphore_address
    )
    yield from record(registers.Geometry)
    yield from ("### Status bits", members(registers.Status))
    rows = [
        [fault.value, f"`{fault.name}`", meaning, detail or ""]
        for fault, (meaning, detail) in registers.FAULTS.items()
    ]
    yield from ("### Faults", table(["Code", "Name", "Meaning", "Detail"], rows))
    yield from record(registers.Place)
    rows = [
        [site.value, f"`{site.name}`", name, unit or ""] for site, (name, unit) in registers.SITES.items()
    ]
    yield from ("### Sites", table(["Code", "Name", "The error is in", "Address"], rows))


def render():
    rows = [
        [item.code, f"`{item.name}`", item.block, item.element_bits, item.block_bytes]
        for item in formats.BY_NAME.values()
    ]
    sections = [
        "# Command and register reference",
        "Generated from `minimaia_hw.spec` by `make reference`. These encodings are ours, not Maia's.",
        *command_sections(),
        "## Formats",
        details(formats),
        table(["Code", "Name", "Elements a block", "Bits an element", "Bytes a block"], rows),
        *isa_sections(),
        *register_sections(),
        "## Frames",
        inspect.getdoc(network),
        *record(network.Packet),
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
