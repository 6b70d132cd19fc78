"""Reads Triton's IR from its text, which has an operation on each line."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..base.view import Shape

_NAME = r"%[\w.$-]+(?:#\d+)?"
_STRING = r'"(?:[^"\\]|\\.)*"'
_OPERATION = re.compile(rf'(?:((?:{_NAME}(?::\d+)?(?:, )?)+) = )?"?([\w.]+)"?(.*)')
_TYPE = re.compile(r"(?<![\w.#^@])(?:tensor<((?:\d+x)*))?(!tt\.ptr<)?[su]?(i\d+|b?f\d+\w*)\b")
_LOCATION = re.compile(rf"(#loc\d*)|({_STRING}):(\d+):\d+")


class Type(NamedTuple):
    shape: Shape
    scalar: str
    """Such as `i32` or `bf16`. For a pointer, what it points to."""
    is_pointer: bool


@dataclass(eq=False)
class Operation:
    name: str
    results: list[str]
    operands: list[str]
    text: str
    """What follows its name."""
    regions: list[list["Block"]] = field(default_factory=list)
    types: list[Type] = field(default_factory=list)
    """All that its text names. The last is usually the result's."""
    line: str = ""
    """As `softmax.py:41`."""
    last_uses: list[str] = field(default_factory=list)
    """The values that nothing needs after it."""

    @cached_property
    def attributes(self) -> dict[str, str]:
        found = re.findall(rf"(?<![\w%])(\w+) = (?:array<\w+:? ?([^>]*)>|({_STRING}|[\w.-]+))", self.text)
        return {name: items or unquoted(value) for name, items, value in found}

    @cached_property
    def keyword(self) -> str:
        """A function's name, or else its first word: a predicate, an axis or a kind of atomic."""
        names = re.findall(rf"@({_STRING}|[^\s(]+)", self.text)
        return str((names or re.findall(r"\w+", self.text))[0])

    def walk(self) -> list["Operation"]:
        """It and all that it holds."""
        inner = (x for region in self.regions for block in region for x in block.operations)
        return [self, *(nested for operation in inner for nested in operation.walk())]


@dataclass(eq=False)
class Block:
    label: str
    arguments: list[str]
    operations: list[Operation] = field(default_factory=list)


def parse(text: str, library: str) -> list[Operation]:
    """A module's functions. Lines are never those of the folder `library`, if a caller's is known."""
    lines = [line.strip() for line in text.split("\n")]
    aliases = dict(line.split(" = ", 1) for line in lines if line.startswith("#loc"))
    holder = Operation("", [], [], "", [[Block("", [])]])
    nested = [holder]
    for line in lines:
        if not line or line.startswith("#"):
            continue
        if line.startswith("^"):
            region, block = nested[-1].regions[-1], Block(re.split(r"[(:]", line)[0], _names(line))
            region[:] = [*region, block] if region[-1].operations else [block]
        elif line.startswith("}"):
            nested[-1].text += line
            if line.endswith("{"):
                nested[-1].regions.append([Block("", [])])
            else:
                nested.pop()
        else:
            nested[-1].regions[-1][-1].operations.append(operation := _operation(line))
            if operation.regions:
                nested.append(operation)

    (module,) = holder.regions[0][0].operations
    line = ""
    for operation in module.walk():
        bare = re.sub(rf"{_STRING}|{_NAME}|\w+ = \w+|@[^\s(]+|\{{[^{{}}]*\}}", "", operation.text)
        operation.types = [
            Type(tuple(map(int, sizes.split("x")[:-1])), scalar, bool(pointer))
            for sizes, pointer, scalar in _TYPE.findall(bare)
        ]
        places = _places(operation.text.rpartition(" loc(")[2], aliases)
        path, number = next((x for x in places if not x[0].startswith(library)), ("", ""))
        operation.line = line = f"{Path(path).name}:{number}" if path else line
        for region in operation.regions:
            _mark_last_uses(region)
    return module.regions[0][0].operations


def successors(branch: Operation) -> list[tuple[str, int]]:
    """The label of each, and how many of the operands it takes."""
    found = re.findall(r"(\^\w+)(?:\(([^)]*)\))?", branch.text)
    return [(label, len(_names(arguments))) for label, arguments in found]


def strings(operation: Operation) -> list[str]:
    return [unquoted(text) for text in re.findall(_STRING, operation.text)]


def unquoted(text: str) -> str:
    """A string's escapes are two hexadecimal digits for a byte of UTF-8."""
    raw = re.sub(rb"\\(\\|..)", lambda x: x[1] if x[1] == b"\\" else bytes([int(x[1], 16)]), text.encode())
    return raw.decode(errors="replace")[1:-1] if text.startswith('"') else text


def _names(text: str) -> list[str]:
    return re.findall(_NAME, re.sub(_STRING, "", text))


def _operation(line: str) -> Operation:
    defined, name, text = _OPERATION.findall(line)[0]
    results = [
        f"{result}#{number}" if count else result
        for result, count in re.findall(rf"({_NAME})(?::(\d+))?", defined)
        for number in range(int(count or 1))
    ]
    if not line.endswith("{"):
        return Operation(name, results, _names(text), text)
    arguments = _names(text) if name == "tt.func" else re.findall(rf"({_NAME}) = ", text)
    operands = [x for x in _names(text) if x not in arguments]
    return Operation(name, results, operands, text, [[Block("", arguments)]])


def _places(location: str, aliases: dict[str, str]) -> list[tuple[str, str]]:
    """Files and line numbers, from the innermost call outward."""
    return [
        place
        for alias, path, number in _LOCATION.findall(location)
        for place in (_places(aliases[alias], aliases) if alias else [(unquoted(path), number)])
    ]


def _mark_last_uses(region: list[Block]) -> None:
    users = [{name: x for x in block.operations for y in x.walk() for name in y.operands} for block in region]
    for block, own in zip(region, users, strict=True):
        defined = {name: x for x in block.operations for name in x.results}
        for name, origin in (
            defined | dict.fromkeys(block.arguments, block.operations[0]) if block.operations else {}
        ).items():
            if not any(name in others for others in users if others is not own):
                own.get(name, origin).last_uses.append(name)
