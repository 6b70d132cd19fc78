"""What the op library cannot run raises at once, names its cause, and queues nothing."""

import numpy as np
import pytest

import minimaia as mm
from minimaia import ops
from minimaia import vector as v

HEADS = (1, 2, 3, 8)
IMAGE = (1, 2, 4, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: ops.sum(t(2, 3), 2), r"sum finds no axis 2 of shape \(2, 3\)"),
        (lambda t: ops.mean(t(2, 3), None), "no axis None"),
        (lambda t: ops.sum(t(2, 3), np.arange(2)), "no axis array"),
        (lambda t: ops.conv2d(t(*IMAGE), t(3, 2, 2, 2), stride=np.ones(2)), "stride of conv2d"),
        (lambda t: ops.add(t(2), 10**400), "too large for a float"),
        (lambda t: ops.add(t(2, format="i32"), 2**70), "does not fit i32"),
        (lambda t: ops.rms_norm(t(3), None, 10**400), "too large for a float"),
        (lambda t: ops.matmul(t(3), t(3), format="mx9"), "leaves no axis"),
        (lambda t: ops.softmax(t()), r"no axis -1 of shape \(\)"),
        (lambda t: ops.softmax([1, 2]), "takes tensors, not list"),
        (lambda t: ops.sum(t(2, 3), format="i32"), "cannot be i32"),
        (lambda t: ops.sum(t(3), format="mx9"), "leaves no axis"),
        (lambda t: ops.max(t(2, 0)), "max has no value along an empty axis"),
        (lambda t: ops.argmax(t(0)), "empty axis"),
        (lambda t: ops.layer_norm(t(2, 3), t(3), t(4)), r"cannot broadcast the shapes \(4,\) and \(2, 3\)"),
        (lambda t: ops.rms_norm(t(3), t(2, 3)), r"weight of rms_norm has shape \(2, 3\)"),
        (lambda t: ops.rms_norm(t(3), t(3), -1), "eps"),
        (lambda t: ops.div(t(2), t(2), format="i32"), "cannot be i32"),
        (lambda t: ops.attention(t(3, 8), t(3, 8), t(3, 8)), r"q\[batch, heads, queries, dim\]"),
        (lambda t: ops.attention(t(*HEADS), t(1, 2, 5, 8), t(*HEADS)), r"\(1, 2, 5, 8\)"),
        (lambda t: ops.attention(t(1, 3, 3, 8), t(*HEADS), t(*HEADS)), "2 key heads evenly among 3"),
        (lambda t: ops.attention(*[t(1, 1, 1, 513)] * 3), "1 to 512 dimensions"),
        (lambda t: ops.attention(*[t(*HEADS)] * 3, mask=t(2, 1, 3, 3)), "mask of attention"),
        (lambda t: ops.attention(*[t(*HEADS, format="i32")] * 3), "i32"),
        (lambda t: ops.mlp(t(2, 3), t(4, 3), t(4, 3)), r"w2\[N, H\]"),
        (lambda t: ops.mlp(t(2, 3), t(4, 3), t(3, 4), exchange="i32"), "cannot be i32"),
        (lambda t: ops.mlp(t(2, 3), t(4, 3), t(3, 4), activation="elu"), "not 'elu'"),
        (lambda t: ops.conv2d(t(*IMAGE), t(3, 1, 2, 2)), r"w\[O, C, R, S\]"),
        (lambda t: ops.conv2d(t(*IMAGE), t(3, 2, 2, 2), t(2)), r"must have shape \(3,\)"),
        (lambda t: ops.conv2d(t(*IMAGE), t(3, 2, 5, 2)), "larger than the image"),
        (lambda t: ops.conv2d(t(*IMAGE), t(3, 2, 2, 2), stride=0), "stride of conv2d"),
        (lambda t: ops.conv2d(t(*IMAGE), t(3, 2, 2, 2), padding="same"), "padding of conv2d"),
        (lambda t: ops.max_pool2d(t(4, 4), 2), r"x\[N, C, H, W\]"),
        (lambda t: ops.max_pool2d(t(*IMAGE), 2, padding=2), "at most half"),
        (lambda t: ops.concatenate([]), "one tensor or more"),
        (lambda t: ops.concatenate([t(2, 3), t(3, 3)], 1), r"\(2, 3\) and \(3, 3\) along axis 1"),
        (lambda t: ops.embedding(t(4), t(2, format="i32")), r"\[rows, width\]"),
        (lambda t: ops.embedding(t(4, 4), t(2)), "must be i32, not f32"),
        (lambda t: ops.apply(t(2), v.relu), "a function first"),
        (lambda t: ops.apply(v.relu, t(2), t(2)), "cannot take 2 inputs"),
        (lambda t: ops.apply(v.sum, t()), "at least one axis"),
        (lambda t: ops.apply(lambda x: x + v.row(), t(2, 2)), r"reads row\(\)"),
        (lambda t: ops.apply(lambda *x: sum(x), *[t(2)] * 6), "6 streams"),
        (lambda t: ops.apply(lambda a, b, c: v.argmax(a + b + c), *[t(100_000)] * 3), "3 partials"),
    ],
)
def test_refused(model, call, message):
    before = model.counters()
    with pytest.raises(mm.ShapeError, match=message):
        call(lambda *shape, format="f32": model.empty(shape, format))
    assert model.counters() == before
