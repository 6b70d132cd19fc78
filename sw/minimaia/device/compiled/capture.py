"""`Device.capture`: records a block's work, and saves it."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path

from minimaia_hw.spec.errors import Error, ShapeError

from ...base.files import replacing
from ...base.view import share_bytes
from ...runtime import Runtime, Tensor
from .building import Named, build
from .file import MAX_INPUTS, MAX_RANK, encode
from .recording import Recording


class Capture:
    """The work of a `with dev.capture()` block."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.recording = runtime, Recording(runtime)
        self.failed = False

    def save(
        self, path: str | os.PathLike[str], *, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
    ) -> None:
        """Write the work as a compiled program, atomically.

        Each run is given the `inputs`. Every other tensor starts each run as the block found it.
        """
        if self.failed:
            raise Error("the captured block ended in an error, so its work cannot be saved")
        given, results = self._named("input", inputs), self._named("output", outputs)
        if len(given) > MAX_INPUTS:
            raise ShapeError(f"a program has at most {MAX_INPUTS} inputs, not {len(given)}")
        for name, (region, _) in given.items():
            if region.is_result:
                raise ShapeError(f"the input {name!r} is computed by the block, so a run could not set it")
        for (one, (region, view)), (other, (its_region, its_view)) in combinations(given.items(), 2):
            if region is its_region and share_bytes(view, its_view):
                raise ShapeError(f"the inputs {one!r} and {other!r} share memory")
        parts = encode(build(self.recording, given, results))
        with replacing(Path(path)) as file:
            file.writelines(parts)
            file.flush()
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                os.fsync(file.fileno())

    def _named(self, kind: str, tensors: Mapping[str, Tensor]) -> Named:
        if not isinstance(tensors, Mapping):
            raise ShapeError(f"the {kind}s are a dict from names to tensors, not {type(tensors).__name__}")
        named = {}
        for name, tensor in tensors.items():
            if not isinstance(name, str) or not name.isprintable() or not name or "=" in name:
                raise ShapeError(f"an {kind}'s name is printable text with no '=', not {name!r}")
            if not isinstance(tensor, Tensor) or tensor.runtime is not self._runtime:
                raise ShapeError(f"the {kind} {name!r} must be a tensor of this device, not {tensor!r}")
            if len(tensor.shape) > MAX_RANK:
                raise ShapeError(f"the {kind} {name!r} has {len(tensor.shape)} axes, of at most {MAX_RANK}")
            if not tensor.view.size:  # No command touches it.
                self.recording.use(tensor.storage)
            if (region := self.recording.by_storage.get(tensor.storage)) is None:
                raise ShapeError(f"the {kind} {name!r} is a tensor that the block does not use")
            named[name] = region, tensor.view
        return named


@contextmanager
def capturing(runtime: Runtime) -> Iterator[Capture]:
    if runtime.recorder:
        raise Error("a capture is already being made")
    runtime.synchronize()
    capture = Capture(runtime)
    runtime.recorder = capture.recording
    try:
        yield capture
        runtime.synchronize()
    except BaseException:
        capture.failed = True
        raise
    finally:
        runtime.recorder = None
