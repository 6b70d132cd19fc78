"""Runs kernels on the golden interpreter, with arrays for streams."""

import numpy as np

from minimaia import vector
from minimaia_hw.spec.commands import Stream, Vector
from minimaia_hw.spec.config import Config
from minimaia_sim.golden import interpreter
from minimaia_sim.golden.spaces import Sram


def launch(kernel, arrays, shape, scalar=0):
    """Each array, [rows, n] or [rows] for a `single` stream, is read and written in place."""
    sram = Sram(Config(sram_kib=1024))
    places, end = {}, 0
    for array in {id(array): array for array in arrays}.values():
        places[id(array)] = end, sram.data[end : end + array.nbytes].view(array.dtype).reshape(array.shape)
        places[id(array)][1][:] = array
        end += array.nbytes
    streams = tuple(Stream(places[id(x)][0], x.nbytes // len(x), single=x.ndim == 1) for x in arrays)
    command = Vector(*shape, 0, kernel.setup, kernel.body, kernel.finish, scalar, streams)
    interpreter.check(command)
    list(interpreter.run(command, np.frombuffer(kernel.code, "<u8").tolist(), sram))
    for array in arrays:
        array[:] = places[id(array)][1]


def kinds_of(arrays):
    return [("int" if x.dtype == np.int32 else "float") + "_row" * (x.ndim == 1) for x in arrays]


def blank(output, shape):
    return np.full(shape[:1] if output.per_row else shape, -77, f"{output.kind}32")


def run(function, *arrays, scalar=0, cuts=()):
    """The results of `function`, in as many passes as it needs, with each row cut at the columns `cuts`."""
    plan = vector.assemble_passes(function, kinds_of(arrays))
    rows, cols = arrays[0].shape
    results = [blank(output, (rows, cols)) for output in plan.outputs]
    values = [*(x.copy() for x in arrays), *results, *np.full((plan.temporaries, rows), np.nan, np.float32)]
    for step in plan.passes:
        partials = list(np.full((3, rows, 16), np.nan, np.float32))
        for start, end in zip((0, *cuts), (*cuts, cols), strict=True):
            kernel = step.piece(resume=start > 0, suspend=end < cols) if cuts else step.kernel
            streams = [values[number] for number in step.reads + step.writes]
            streams = [x[:, start:end] if x.ndim == 2 else x for x in streams]
            launch(kernel, streams + partials[: kernel.partials], (rows, end - start), scalar)
    return results[0] if len(results) == 1 else results


def elementwise(function, *arrays):
    """`function` over float32 arrays of any length."""
    kernel = vector.assemble(function, ["float"] * len(arrays))
    result = np.empty_like(arrays[0])
    for start in range(0, len(result), 1 << 15):
        pieces = [x[None, start : start + (1 << 15)] for x in (*arrays, result)]
        launch(kernel, pieces, pieces[0].shape)
    return result
