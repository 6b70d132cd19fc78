"""Checkpoints as safetensors files, and the plain safetensors that other tools write."""

import json
import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import BF16, F32, FORMATS, I32, Format

from .driver.convert import from_bytes, real_array, to_bytes
from .files import FileError
from .view import Shape, View

VERSION = 1
_VERSION_KEY, _TENSORS_KEY = "minimaia_version", "minimaia_tensors"
_NATIVE: dict[Format, tuple[str, str]] = {
    F32: ("F32", "<f4"),
    BF16: ("BF16", "bfloat16"),
    I32: ("I32", "<i4"),
}
_BLOCKS = ("U8", "u1")
_SMALL_FLOATS = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"}
"""Types of safetensors that its numpy reader lacks, and their names in `ml_dtypes`."""
_LOADS_AS = {
    "BF16": BF16,
    **dict.fromkeys(["F16", "F32", "F64", *_SMALL_FLOATS], F32),
    **dict.fromkeys(["BOOL", "I8", "U8", "I16", "U16", "I32", "U32", "I64", "U64"], I32),
}


class Layout(NamedTuple):
    shape: Shape
    format: Format

    @property
    def filed_shape(self) -> Shape:
        return (*self.shape[:-1], self.format.row_bytes(self.shape[-1])) if self.format.is_mx else self.shape


def _dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes  # It takes longer to import than all the rest.

    return np.dtype(getattr(ml_dtypes, name, name))


def serialise(tensors: Mapping[str, tuple[Layout, bytes]]) -> bytes:
    """Each tensor comes as its stored bytes, row after row."""
    arrays, listing = {}, {}
    for name, (layout, raw) in tensors.items():
        dtype = _dtype(_NATIVE.get(layout.format, _BLOCKS)[1])
        arrays[name] = np.frombuffer(raw, dtype).reshape(layout.filed_shape)
        listing[name] = {"format": layout.format.name, "shape": layout.shape, "crc32": zlib.crc32(raw)}
    try:
        return save(arrays, {_VERSION_KEY: str(VERSION), _TENSORS_KEY: json.dumps(listing)})
    except SafetensorError as error:
        raise ShapeError(f"safetensors cannot hold these tensors: {error}") from None


@contextmanager
def reading(path: Path) -> Iterator["Reader"]:
    """A `FileError` from here gives only the cause, for the caller to name the file."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise FileError("it is not a regular file")
        path.open("rb").close()  # The library reports every failure to open as a missing file.
        with safe_open(path, framework="numpy") as file:
            yield Reader(path, file)
    except OSError as error:
        raise FileError(error.strerror or str(error)) from None
    except SafetensorError as error:
        raise FileError(f"it is cut short, damaged or not safetensors ({error})") from None


class Reader:
    def __init__(self, path: Path, file: Any) -> None:
        self._path, self._file = path, file
        self._layouts: dict[str, Layout] = {}
        self._checksums: dict[str, int] = {}
        self.names: list[str] = file.keys()
        metadata = file.metadata() or {}
        if _VERSION_KEY in metadata or _TENSORS_KEY in metadata:
            self._read_listing(metadata)

    def layout(self, name: str) -> Layout:
        if name in self._layouts:
            return self._layouts[name]
        dtype, shape = self._filed(name)
        if dtype not in _LOADS_AS:
            raise FileError(f"{name!r} has the type {dtype}, which no format holds")
        return Layout(shape, _LOADS_AS[dtype])

    def stored(self, name: str) -> bytes:
        """The tensor as device memory holds it."""
        layout = self.layout(name)
        if 0 in layout.shape:
            return b""
        array = self._array(name)
        if self._filed(name)[0] == _NATIVE.get(layout.format, _BLOCKS)[0]:
            raw = array.tobytes()
            if name in self._checksums and self._checksums[name] != zlib.crc32(raw):
                raise FileError(f"{name!r} has changed since it was saved: its checksum is wrong")
            return raw
        try:
            return to_bytes(real_array(array), layout.format)
        except ShapeError as error:
            raise FileError(f"{name!r} does not fit: {error}") from None

    def values(self, name: str) -> NDArray[Any]:
        if name in self._layouts:
            return from_bytes(self.stored(name), View.dense(0, *self._layouts[name]))
        return self._array(name)

    def _filed(self, name: str) -> tuple[str, Shape]:
        entry = self._file.get_slice(name)
        return entry.get_dtype(), tuple(entry.get_shape())

    def _array(self, name: str) -> NDArray[Any]:
        dtype, shape = self._filed(name)
        if dtype == "BF16":
            _dtype("bfloat16")  # The library asks numpy for it by name.
        if dtype not in _SMALL_FLOATS:
            return np.asarray(self._file.get_tensor(name))
        with self._path.open("rb") as raw:  # `safe_open` has checked the header.
            start, end = json.loads(raw.read(int.from_bytes(raw.read(8), "little")))[name]["data_offsets"]
            raw.seek(start, os.SEEK_CUR)
            data = raw.read(end - start)
        return np.frombuffer(data, _dtype(_SMALL_FLOATS[dtype])).reshape(shape)

    def _read_listing(self, metadata: Mapping[str, str]) -> None:
        if (version := metadata.get(_VERSION_KEY)) != str(VERSION):
            raise FileError(
                f"its {_VERSION_KEY} is {version!r}, and this release reads only {VERSION}. "
                "A newer checkpoint needs a newer minimaia"
            )
        try:
            for name, entry in json.loads(metadata[_TENSORS_KEY]).items():
                shape, format = tuple(entry["shape"]), FORMATS[entry["format"]]
                if not all(type(size) is int and size >= 0 for size in shape) or (format.is_mx and not shape):
                    raise ValueError(f"{name!r} cannot have the shape {shape}")
                self._layouts[name], self._checksums[name] = Layout(shape, format), entry["crc32"]
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise FileError(f"its {_TENSORS_KEY} is damaged: {error!r}") from None

        if odd := sorted(self._layouts.keys() ^ set(self.names)):
            raise FileError(f"its tensors and its {_TENSORS_KEY} disagree: only one of them has {odd[0]!r}")
        for name, layout in self._layouts.items():
            dtype, shape = self._filed(name)
            if (dtype, shape) != (_NATIVE.get(layout.format, _BLOCKS)[0], layout.filed_shape):
                raise FileError(
                    f"{name!r} is listed as {layout.format.name} of shape {layout.shape}, "
                    f"but is stored as {dtype} of shape {shape}"
                )
        self.names = list(self._layouts)
