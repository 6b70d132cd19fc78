"""Products that the device checks. The host only reads flags, and queues work again."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from minimaia_hw.spec.errors import DeviceError
from minimaia_hw.spec.formats import BF16, F32, I32, STREAM_FORMATS

from ..driver.convert import from_bytes
from ..kernels.verify.blocks import WIDTH, Block, Blocks
from ..kernels.verify.schedule import STAGES, check_stage, checked_gemm, gemm_keeping_sums
from ..runtime import Tensor, copied, empty, viewed
from ..vector import Kernel

TRIES = 3
"""How often a block is computed before its failure is an error."""


class VerifiedProduct:
    """result = epilogue(x times the transpose of w, bias), for a result that is not empty."""

    def __init__(
        self, result: Tensor, x: Tensor, w: Tensor, bias: Tensor | None, epilogue: Kernel | None
    ) -> None:
        result.runtime.refuse_in_capture("verify=True")
        self._runtime, self._epilogue = result.runtime, epilogue
        self._run = partial(result.runtime.run, "linear")
        as_summed = epilogue is None and result.view.format is F32
        sums = result if as_summed else empty(result.runtime, result.shape, F32)
        self._out, self._sums, self._x = result[None], sums[None], x[None]
        self._w, self._bias = w, bias
        views = self._out.view, self._sums.view, self._x.view, w.view, None if bias is None else bias.view
        self._blocks = Blocks(result.runtime.config, *views)

    def compute(self, macs: int | None = None) -> None:
        """Return once every block has passed in the same round: a stray store can spoil any of them."""
        blocks, macs = self._blocks, macs or self._out.view.size * self._w.shape[1]
        (records, settings), addend = self._round(()), self._addend(self._bias)
        if self._runtime.config.is_cluster:
            self._run(gemm_keeping_sums, records[:2], self._x, self._w, addend, self._epilogue, macs=macs)
            self._check(records, settings)
        else:
            self._run(checked_gemm, records, addend, *settings, macs=macs)

        # Rounding or NaN can fail the quick test. Only a block that then fails the strict one is wrong.
        suspects: set[Block] = set()
        failures: Counter[Block] = Counter()
        while failed := self._failed(records[-1]):
            wrong = [block for block in failed if block in suspects]
            # A recomputed block starts again with the quick test.
            suspects.symmetric_difference_update(failed)
            failures.update(wrong)
            if hopeless := [block for block in wrong if failures[block] == TRIES]:
                others = f", as did {len(hopeless) - 1} more" if hopeless[1:] else ""
                raise DeviceError(
                    f"the block of linear's result in {blocks.name(hopeless[0])} failed its check "
                    f"each of the {TRIES} times that it was computed{others}"
                )
            self._runtime.recomputed_blocks += len(wrong)
            records, settings = self._round(sorted(suspects))
            for block in wrong:
                self._recompute(block)
            self._check(records, settings)

    def _round(self, suspects: Sequence[Block]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """New `Records`, and the rest of a check's arguments."""
        runtime, blocks, new = self._runtime, self._blocks, partial(empty, self._runtime)
        (cols, depth), parts, out = blocks.w.shape, 2 * len(blocks.bands), blocks.out
        flags = new((1, len(blocks.all)), I32)
        runtime.upload(flags.storage, bytes(flags.nbytes))
        quantised = None if out.format in STREAM_FORMATS else new(out.shape, out.format)
        repeats = new((len(suspects), min(blocks.height, out.shape[0]), min(WIDTH, cols)), F32)
        records = (
            self._out,
            self._sums,
            new((parts, depth), BF16),
            new((parts, cols), F32),
            quantised,
            repeats,
            flags,
        )
        self._ticket = 1 + sum(queue.issued for queue in runtime.driver.queues) % 2**30
        return records, ((self._x, self._w, self._bias), self._epilogue, self._ticket, tuple(suspects))

    def _check(self, records: tuple[Any, ...], settings: tuple[Any, ...]) -> None:
        for stage in range(STAGES):
            self._run(check_stage, records, stage, *settings, macs=0)

    def _recompute(self, block: Block) -> None:
        blocks, bias = self._blocks, self._blocks.bias(block)
        results = (
            viewed(self._out, blocks.part(blocks.out, block)),
            viewed(self._sums, blocks.part(blocks.sums, block)),
        )
        factors = viewed(self._x, blocks.bands[block.band].x), viewed(self._w, blocks.weights(block))
        addend = None if self._bias is None or bias is None else self._addend(viewed(self._bias, bias))
        self._run(gemm_keeping_sums, results, *factors, addend, self._epilogue, macs=0)

    def _addend(self, bias: Tensor | None) -> Tensor | None:
        """The product could cut an MX bias's blocks. The check reads the original, so it covers the copy."""
        is_cut = bias is not None and bias.view.format.block > self._out.view.format.block
        return copied("linear", bias, F32) if bias is not None and is_cut else bias

    def _failed(self, flags: Tensor) -> list[Block]:
        # Not through `numpy()`, which would report the flags as one of the user's results.
        written = from_bytes(self._runtime.download(flags.storage, flags.view), flags.view)[0].tolist()
        return [
            block for number, block in enumerate(self._blocks.all) if written[number] != self._ticket + number
        ]
