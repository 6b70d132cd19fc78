"""Between tensors on a device and a checkpoint."""

import os
import stat
from collections.abc import Callable, Mapping
from pathlib import Path

from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import Format

from ..base.files import FileError, replacing
from ..base.view import Shape
from ..driver.progress import busy
from ..runtime import Runtime, Tensor, empty
from .checkpoint_file import FiledTensor, StoredLayout, write_tensors
from .checkpoint_shards import reading

Allocate = Callable[[Runtime, Shape, Format], Tensor]


def save(runtime: Runtime, path: str | os.PathLike[str], tensors: Mapping[str, Tensor]) -> None:
    target = _parse_path("save", path)
    if not isinstance(tensors, Mapping):
        raise ShapeError(f"save takes a dict of names and tensors, not {type(tensors).__name__}")
    for name, tensor in tensors.items():
        _check_entry(runtime, name, tensor)
    with replacing(target) as file:
        runtime.synchronize()
        with busy("saving"):
            write_tensors(file, {name: _download(tensor) for name, tensor in tensors.items()})
            file.flush()
            # Else a power cut could keep the renaming, lose the contents, and so take the old checkpoint too.
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                os.fsync(file.fileno())


def load(runtime: Runtime, path: str | os.PathLike[str], new: Allocate = empty) -> dict[str, Tensor]:
    source = _parse_path("load", path)
    runtime.driver.check()
    try:
        with reading(source) as filed, busy("loading"):
            return _upload(runtime, filed, new)
    except FileError as error:
        raise FileError(f"cannot load {source}: {error}") from None


def _parse_path(verb: str, path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ShapeError(f"{verb} takes the path of a file first, not {type(path).__name__}")
    if "\0" in (name := os.fsdecode(path)) or not name:
        raise FileError(f"cannot {verb} {name!r}: no file can have that name")
    return Path(name)


def _check_entry(runtime: Runtime, name: object, tensor: object) -> None:
    if not isinstance(name, str) or name.encode(errors="replace").decode() != name:
        raise ShapeError(f"a tensor's name is a string of valid Unicode, not {name!r}")
    if name == "__metadata__":
        raise ShapeError("safetensors reserves the name '__metadata__'")
    if not isinstance(tensor, Tensor):
        raise ShapeError(f"{name!r} is {type(tensor).__name__}, not a tensor: make one with dev.tensor()")
    if tensor.runtime is not runtime:
        raise ShapeError(f"{name!r} is a tensor of another device")


def _download(tensor: Tensor) -> tuple[StoredLayout, bytes]:
    view = tensor.view
    span = tensor.runtime.download(tensor.storage, view)
    return StoredLayout(view.shape, view.format), view.blocks(span, view.span()[0]).tobytes() if span else b""


def _upload(runtime: Runtime, filed: Mapping[str, FiledTensor], new: Allocate) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    try:
        # All the room first, so that a file that does not fit fails before any of it is read.
        for name, layout in {name: each.layout for name, each in filed.items()}.items():
            tensors[name] = new(runtime, *layout)
        for name, each in filed.items():
            runtime.upload(tensors[name].storage, each.stored())
    except BaseException:
        tensors.clear()  # The traceback would keep their memory.
        raise
    return tensors
