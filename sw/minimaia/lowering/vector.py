"""Vector programs over views in SRAM, and the instruction memory that holds them."""

from collections.abc import Hashable, Sequence
from functools import lru_cache

from minimaia_hw.spec.bitfields import unpack, width_of
from minimaia_hw.spec.commands import SRAM_ADDRESS_BITS, Engine, LoadProgram, Stream, Vector
from minimaia_hw.spec.errors import ShapeError
from minimaia_hw.spec.formats import I32, Format
from minimaia_hw.spec.isa import INSTRUCTION_BYTES, PROGRAM_WORDS, Instruction, Source

from ..vector import Kernel, assemble
from ..vector.assembler import Function, trace
from ..view import View
from .encoding import Work, bare, body_offset, offset

MAX_COUNT = 0xFFFF
_ADDRESS = body_offset(Vector, "streams") + offset(Stream, "address")
_STREAM_BITS = width_of(Stream)
_KEPT_KERNELS = 256
_kernels: dict[Hashable, Kernel] = {}


def kernel_for(function: Function, formats: Sequence[Format]) -> Kernel:
    """Assemble `function` for inputs of these formats."""
    kinds = ["int" if format is I32 else "float" for format in formats]
    # The key is the expression, not the function: a value that it closes over may have changed.
    key = (len(kinds), *((result.node, result.kind) for result in trace(function, kinds)))
    if (kernel := _kernels.get(key)) is None:
        if len(_kernels) >= _KEPT_KERNELS:
            _kernels.clear()
        kernel = _kernels[key] = assemble(function, kinds)
    return kernel


def code_view(address: int, kernel: Kernel) -> View:
    return View.dense(address, (len(kernel.code) // I32.block_bytes,), I32)


class InstructionMemory:
    """Which programs are resident. The hardware keeps a load from overtaking the commands before it."""

    def __init__(self) -> None:
        self.starts: dict[Kernel, int] = {}
        self._used = 0

    def load(self, kernel: Kernel, code: View) -> Work:
        """Make `kernel` resident, from its `code` in SRAM. When there is no room, all the others go."""
        count = len(kernel.code) // INSTRUCTION_BYTES
        if self._used + count > PROGRAM_WORDS:
            self.starts.clear()
            self._used = 0
        start = self.starts[kernel] = self._used
        self._used += count
        return Work(Engine.VECTOR, [bare(LoadProgram(code.address, start, count))], reads=(code,))


def vector(
    kernel: Kernel, start: int, outputs: Sequence[View], inputs: Sequence[View], rows: int, cols: int
) -> Work:
    """The views are matrices with dense rows. One row, or one column, stands for all of them."""
    views = (*inputs, *outputs)
    streams = tuple(
        (view.strides[0] if view.shape[0] > 1 else 0, view.format.code, view.shape[1] == 1) for view in views
    )
    commands = []
    for row in range(0, rows, MAX_COUNT):
        for col in range(0, cols, MAX_COUNT):
            command = _template(
                kernel, start, min(rows - row, MAX_COUNT), min(cols - col, MAX_COUNT), streams
            )
            for index, (view, (stride, _, single)) in enumerate(zip(views, streams, strict=True)):
                address = view.address + row * stride + (0 if single else col * view.strides[1])
                command |= address << _ADDRESS + index * _STREAM_BITS
            commands.append(command)
    return Work(Engine.VECTOR, commands, inputs, outputs)


def check_size(kernel: Kernel, rows: int, cols: int) -> None:
    """Refuse what takes several commands, if the program's result would show the cuts."""
    if max(rows, cols) <= MAX_COUNT:
        return
    words = (kernel.code[at : at + INSTRUCTION_BYTES] for at in range(0, len(kernel.code), INSTRUCTION_BYTES))
    instructions = [unpack(Instruction, int.from_bytes(word, "little")) for word in words]
    sources = {source for i in instructions for source in (i.a, i.b, i.c)}
    whole_rows = kernel.finish or Source.COLUMN in sources or any(out.per_row for out in kernel.outputs)
    if (rows > MAX_COUNT and Source.ROW in sources) or (cols > MAX_COUNT and whole_rows):
        raise ShapeError(
            f"a function that reduces rows or reads positions covers at most {MAX_COUNT} rows and columns, "
            f"not {rows} by {cols}"
        )


@lru_cache(maxsize=1024)
def _template(
    kernel: Kernel, start: int, rows: int, cols: int, streams: tuple[tuple[int, int, bool], ...]
) -> int:
    return bare(
        Vector(
            rows=rows,
            cols=cols,
            start=start,
            setup=kernel.setup,
            body=kernel.body,
            finish=kernel.finish,
            streams=tuple(Stream(0, stride % (1 << SRAM_ADDRESS_BITS), *rest) for stride, *rest in streams),
        )
    )
