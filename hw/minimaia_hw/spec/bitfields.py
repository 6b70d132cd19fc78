"""Dataclasses whose fields are bit fields, packed from bit 0 up in the order of their declaration."""

import dataclasses
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Field(NamedTuple):
    name: str
    offset: int
    width: int
    """Of one element, if the field is an array."""
    doc: str
    record: type | None
    """The element type of an array of records."""
    length: int


def bits(width: int, doc: str, default: int = 0) -> Any:
    """Declare an unsigned field."""
    return dataclasses.field(default=default, metadata={"width": width, "doc": doc})


def records(record: type, length: int, doc: str) -> Any:
    """Declare an array of records. A shorter tuple is padded with zeros when packed."""
    metadata = {"width": width_of(record), "doc": doc, "record": record, "length": length}
    return dataclasses.field(default=(), metadata=metadata)


@cache
def fields_of(record: type) -> tuple[Field, ...]:
    def place() -> Iterator[Field]:
        offset = 0
        for field in dataclasses.fields(record):
            meta = field.metadata
            length = meta.get("length", 1)
            yield Field(field.name, offset, meta["width"], meta["doc"], meta.get("record"), length)
            offset += meta["width"] * length

    return tuple(place())


def width_of(record: type) -> int:
    return sum(field.width * field.length for field in fields_of(record))


def pack(value: Any) -> int:
    """The bits of a record. Raises `ValueError` if a field does not fit."""
    record: type = type(value)
    packed = 0
    for name, offset, width, _, element, length in fields_of(record):
        content = getattr(value, name)
        if element is None:
            if not 0 <= content < 1 << width:
                raise ValueError(f"{record.__name__}.{name} = {content} does not fit {width} bits")
            packed |= int(content) << offset
        elif len(content) > length:
            raise ValueError(f"{record.__name__}.{name} holds at most {length}, not {len(content)}")
        else:
            for index, item in enumerate(content):
                packed |= pack(item) << offset + index * width
    return packed


def unpack(record: type[T], packed: int) -> T:
    """The record in the low bits of `packed`. Enumerations come back as plain integers."""
    key: type = record
    values: dict[str, Any] = {}
    for name, offset, width, _, element, length in fields_of(key):
        if element is None:
            values[name] = packed >> offset & (1 << width) - 1
        else:
            values[name] = _unpack_array(element, width, length, packed >> offset & (1 << width * length) - 1)
    return record(**values)


@lru_cache(maxsize=1024)
def _unpack_array(element: type, width: int, length: int, packed: int) -> tuple[Any, ...]:
    """Commands repeat the same few signals and dimensions."""
    return tuple(unpack(element, packed >> i * width) for i in range(length))
