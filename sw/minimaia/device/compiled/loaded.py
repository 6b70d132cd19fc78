"""`Device.load_program`: checks a compiled program, and runs it in one allocation of a device."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from minimaia_hw.spec import commands, registers
from minimaia_hw.spec.bitfields import unpack
from minimaia_hw.spec.config import MOST_MEMORY_MIB, PRESETS, SEMAPHORES, Config
from minimaia_hw.spec.errors import ConfigError, ShapeError

from ...base.files import FileError
from ...base.view import View
from ...driver.convert import real_array, to_bytes
from ...driver.queue import COUNT_MASK
from ...runtime import Launch, Runtime, Tensor
from .file import Compiled, Identity, decode, read_header, require
from .relocation import memory_span, moved


class LoadedProgram:
    """Call it with an array for each input. It holds its device memory until it is dropped."""

    def __init__(self, runtime: Runtime, program: Compiled) -> None:
        runtime.refuse_in_capture("a loaded program")
        self._runtime, self._tiles, self._segments = (
            runtime,
            commands.members(program.tiles),
            program.segments,
        )
        self._inputs, self._outputs = program.inputs, program.outputs
        self._check_tiles()
        self._storage = runtime.allocate(program.memory_bytes)
        runtime.upload(self._storage, program.constants)
        base = self._storage.address
        self._phases = [
            (
                {
                    queue: [
                        x._replace(command=moved(x.command, base))
                        if memory_span(queue, commands.decode(x.command)[1])
                        else x
                        for x in entries
                    ]
                    for queue, entries in enumerate(phase.commands)
                },
                {(node, number): (f"{number}", value) for node, number, value in phase.semaphores},
            )
            for phase in program.phases
        ]

    @property
    def inputs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and format of each."""
        return {name: (view.shape, view.format.name) for name, view in self._inputs.items()}

    @property
    def outputs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        return {name: (view.shape, view.format.name) for name, view in self._outputs.items()}

    def __call__(self, /, **arrays: ArrayLike) -> dict[str, NDArray[Any]]:
        """Inputs are rounded as by `Device.tensor`, and outputs are as from `Tensor.numpy`."""
        runtime, storage = self._runtime, self._storage
        runtime.refuse_in_capture("a loaded program")
        encoded = encode_inputs(self._inputs, arrays)
        self._check_tiles()
        runtime.synchronize()
        backend = runtime.driver.backend
        for address, contents in self._segments:
            backend.write_memory(storage.address + address, contents)
        for view, data in encoded:
            low, high = view.span()
            # The gaps of a strided input keep their contents.
            raw: Any = bytearray(
                backend.read_memory(storage.address + low, high - low)
                if len(data) < high - low
                else high - low
            )
            blocks = view.blocks(raw, low)
            blocks[...] = np.frombuffer(data, np.uint8).reshape(blocks.shape)
            backend.write_memory(storage.address + low, bytes(raw))
        # The detector forgets SRAM at each launch, and a later phase may go on from what is there.
        check_races = len(self._phases) == 1 and getattr(backend, "check_races", False)
        for entries, semaphores in self._phases:
            runtime.launch(Launch(entries, semaphores, set(), {storage}), check_races)
        runtime.synchronize()
        return {
            name: Tensor(runtime, storage, view.at(storage.address + view.address)).numpy()
            for name, view in self._outputs.items()
        }

    def _check_tiles(self) -> None:
        for tile in self._runtime.retired.keys() & self._tiles:
            raise ShapeError(
                f"the program needs tile {tile}, which is retired, as {self._runtime.retired[tile]}. "
                "Save it again on this device"
            )


def encode_inputs(views: Mapping[str, View], arrays: Mapping[str, ArrayLike]) -> list[tuple[View, bytes]]:
    """The bytes of each input that has any."""
    if wrong := views.keys() ^ arrays.keys():
        name = min(wrong)
        problem = f"needs the input {name!r}" if name in views else f"has no input {name!r}"
        raise ShapeError(f"the program {problem}. Its inputs are: {', '.join(views) or 'none'}")
    encoded = []
    for name, view in views.items():
        try:
            if (array := real_array(arrays[name])).shape != view.shape:
                raise ShapeError(f"it must have shape {view.shape}, not {array.shape}")
            encoded.append((view, to_bytes(array, view.format)))
        except ShapeError as error:
            raise ShapeError(f"the input {name!r}: {error}") from None
    return [(view, data) for view, data in encoded if data]


def read_program(path: str | os.PathLike[str], config: Config | None) -> tuple[Compiled, Config]:
    """A program that touches only its own memory, and its hardware. That must be `config`, if given."""
    try:
        with Path(path).open("rb") as file:
            if not file.seekable():
                raise FileError("it is a pipe: save it to a file first")
            read_header(file.read(registers.PAGE_BYTES), file.seek(0, os.SEEK_END))
            file.seek(0)
            program = decode(file.read())
        config = config or _config_for(program)
        _check_hardware(program.identity, config, path)
        _check_bounds(program, config)
    except (OSError, FileError) as error:
        raise FileError(f"cannot load {path}: {getattr(error, 'strerror', None) or error}") from None
    return program, config


def _config_for(program: Compiled) -> Config:
    """A preset if one matches, and with enough memory."""
    sizes = _sizes(program.identity)
    flags = {name: bool(sizes[name]) for name in ("sram_ecc", "tensor_narrow")}
    built: dict[str, Any] = {name: size for name, size in sizes.items() if size and name != "version"} | flags
    config = next((x for x in PRESETS.values() if Identity.of(x) == program.identity), None) or Config(
        **built
    )
    needed = min(2 * (program.memory_bytes >> 20), MOST_MEMORY_MIB)
    return replace(config, memory_mib=max(config.memory_mib, needed))


def _sizes(identity: Identity) -> dict[str, int]:
    rest = {name: value for name, value in identity._asdict().items() if name != "geometry"}
    return asdict(unpack(registers.Geometry, identity.geometry)) | rest


def _check_hardware(wanted: Identity, config: Config, path: object) -> None:
    if wanted != (found := Identity.of(config)):
        wrong = [
            f"{name.replace('_', '.', 1)} is {value}, not {own}"
            for (name, value), own in zip(_sizes(wanted).items(), _sizes(found).values(), strict=True)
            if value != own
        ]
        presets = [name for name, preset in PRESETS.items() if Identity.of(preset) == wanted]
        hint = f". It needs the preset {presets[0]!r}" if presets else ""
        raise ConfigError(
            f"{path} was compiled for other hardware: its {'; '.join(wrong) or 'geometry differs'}{hint}"
        )


def _check_bounds(program: Compiled, config: Config) -> None:
    """A right checksum does not show that minimaia wrote the file, and other tensors lie all around."""

    def inside(what: str, spans: Iterable[tuple[int, int]]) -> None:
        for low, high in spans:
            require(low == high or 0 <= low < high <= program.memory_bytes, f"{what} lies outside its memory")

    views = [*program.inputs.values(), *program.outputs.values()]
    inside("a tensor", (view.span() for view in views))
    require(all(np.prod(np.maximum(x.shape, 1), dtype=float) < 2**32 for x in views), "a tensor is too large")
    inside("a constant", [(0, len(program.constants)), *((at, at + len(x)) for at, x in program.segments)])
    require(0 < program.tiles < 1 << config.tiles, "it names tiles that do not exist")
    require(program.phases, "it has no phase")
    for phase in program.phases:
        require(len(phase.commands) == len(config.queues), "it has the wrong number of queues")
        for node, number, value in phase.semaphores:
            require(
                node < config.nodes and number < SEMAPHORES and value <= COUNT_MASK, "a semaphore is wrong"
            )
        for queue, entries in enumerate(phase.commands):
            for entry in entries:
                body = commands.decode(entry.command)[1]
                require(body is not None and not isinstance(body, commands.Send), "a command is not valid")
                try:
                    span = memory_span(queue, body)
                except KeyError:
                    raise FileError("it is damaged: a transfer has an unknown format") from None
                inside("a transfer", [(span.start, span.stop)])
