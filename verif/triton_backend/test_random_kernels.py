"""Kernels that are drawn from the seed, against the same steps in PyTorch.

Values stay small whole numbers, so every order of summing gives the same. A last step that rounds then shows
whether the bits depend on the device.
"""

import random

import pytest
import torch

from verif.conftest import SEED
from verif.triton_backend.support import DEVICE, assert_equal, kernel_from

QUICK = 16
STEPS = [
    ("{a} + {b}",) * 2,
    ("{a} * {b} - {c}",) * 2,
    ("tl.maximum({a}, -{b})", "torch.maximum({a}, -{b})"),
    ("tl.where({a} < {b}, {c}, {a})", "torch.where({a} < {b}, {c}, {a})"),
    ("tl.where(i > j, {a}, 2.0)", "torch.where(i > j, {a}, 2.0)"),
    ("tl.where(j < cols, {a}, 0.0)", "torch.where(j < cols, {a}, 0.0)"),
    ("{a} + (i - j).to(tl.float32)", "{a} + (i - j)"),
    ("{a} - tl.sum({b}, {axis}, True)", "{a} - {b}.sum({axis}, True)"),
    ("{a} + tl.sum({b} * {c}, 1)[:, None]", "{a} + ({b} * {c}).sum(1, True)"),
    ("{a} + tl.max({b}, {axis}, keep_dims=True)", "{a} + {b}.amax({axis}, True)"),
    ("{a} + tl.argmax({b}, {axis}, keep_dims=True)", "{a} + {b}.argmax({axis}, True)"),
    ("{a} + tl.min({b})", "{a} + {b}.min()"),
    ("tl.cumsum({a}, {axis})", "{a}.cumsum({axis})"),
    ("{a}.T.reshape(m, n) + {b}", "{a}.T.reshape(m, n) + {b}"),
    (
        "({a}.to(tl.int32) * 3 >> 1 ^ {b}.to(tl.int32)).to(tl.float32)",
        "({a}.int() * 3 >> 1 ^ {b}.int()).float()",
    ),
    (
        "tl.dot(tl.dot({a}, {b}.T).to(tl.int32).to(tl.int8).to(tl.bfloat16), {c}.to(tl.bfloat16), {a})",
        "({a} @ {b}.T).int().to(torch.int8).float() @ {c} + {a}",
    ),
    (
        "tl.load(x + i % rows * x0 + (j * 3 + k) % cols * x1).to(tl.float32)",
        "x[i % rows, (j * 3 + k) % cols].float()",
    ),
    ("tl.load(y + i * cols + j, inside, 1.0)", "torch.where(inside, y[i % rows, j % cols], 1.0)"),
]
STORE = "tl.store(y + i * cols + j, {a}, inside & (({mask}) != 1))\ntl.debug_barrier()"


def draw_kernel(draw):
    """The body of the loop for Triton, and for PyTorch."""
    bodies = [[], []]
    for _ in range(draw.randint(2, 7)):
        names = {key: f"v{draw.randrange(3)}" for key in "abc"} | {"axis": draw.randrange(2)}
        if draw.random() < 0.15:
            names["mask"] = draw.choice(["j * 0", "j % 4", "(i + j) % 5"])
            bodies[0] += STORE.format(**names).split("\n")
            bodies[1].append("store({a}, inside & (({mask}) != 1))".format(**names))
            continue
        target = f"v{draw.randrange(3)}"
        for body, step, clamp in zip(bodies, draw.choice(STEPS), ("tl.clamp", "torch.clamp"), strict=True):
            body.append(f"{target} = {clamp}({step.format(**names)}, -20.0, 20.0)")
    return bodies


@pytest.mark.filterwarnings("ignore:.*one by one")
@pytest.mark.parametrize(
    "number", [*range(QUICK), *(pytest.param(n, marks=pytest.mark.full) for n in range(QUICK, 100))]
)
def test_random_kernel(everywhere, tmp_path, number):
    draw = random.Random(f"{SEED} {number}")
    large = [(4, 2048), (128, 32)] * (number >= QUICK)
    m, n = draw.choice([(1, 256), (2, 16), (4, 512), (16, 16), (32, 64), (8, 128), *large])
    rows, cols, trips = draw.randint(1, 3 * m + 2), draw.randint(1, 2 * n), draw.randint(1, 3)
    other, dtype = (
        draw.choice([0.0, -3.0]),
        draw.choice([torch.float32, torch.bfloat16, torch.float16, torch.int16]),
    )
    x = torch.randint(-9, 9, (rows + 1, cols + 3)).to(dtype)
    x = x.T.contiguous().T if draw.random() < 0.3 else x
    triton_steps, torch_steps = draw_kernel(draw)
    lines = [
        "i = tl.program_id(0) * m + tl.arange(0, m)[:, None]",
        "j = tl.program_id(1) * n + tl.arange(0, n)[None, :]",
        "inside = (i < rows) & (j < cols)",
        f"v0 = tl.load(x + i * x0 + j * x1, inside, {other}).to(tl.float32)",
        "v1, v2 = v0 + 1, tl.zeros((m, n), tl.float32)",
        "for k in range(trips):",
        *(f"    {step}" for step in triton_steps),
        "tl.store(y + (rows + i) * cols + j, v0 + 41 * v1 + 1681 * v2, inside)",
        "weights = tl.exp(v0 * 0.3 + v1 * 0.1)",
        "tl.store(y + (2 * rows + i) * cols + j, weights / tl.sum(weights, 1)[:, None] + v2 / 7, inside)",
    ]
    parameters = "x, y, rows, cols, x0, x1, trips, m: tl.constexpr, n: tl.constexpr"
    kernel, grid = kernel_from(tmp_path, parameters, "\n".join(lines)), (-(-rows // m), -(-cols // n))

    def job():
        y, source = torch.zeros(3, rows, cols, device=DEVICE), x.to(DEVICE)[1:, 3:]
        kernel[grid](source, y, rows, cols, *source.stride(), trips, m, n)
        return y

    got, want, source = everywhere(job, rtl=number % 8 == 0), torch.zeros(3, rows, cols), x[1:, 3:]
    for first, second in torch.cartesian_prod(*map(torch.arange, grid)):
        i, j = torch.meshgrid(first * m + torch.arange(m), second * n + torch.arange(n), indexing="ij")
        inside = (i < rows) & (j < cols)

        def store(values, mask, plane=0, i=i, j=j):
            want[plane, i[mask], j[mask]] = values[mask]

        v0 = torch.where(inside, source[i % rows, j % cols].float(), other)
        names = {"torch": torch, "store": store, "x": source, "y": want[0], "i": i, "j": j, "inside": inside}
        names |= {"m": m, "n": n, "rows": rows, "cols": cols, "v0": v0, "v1": v0 + 1, "v2": v0 * 0}
        for k in range(trips):
            names["k"] = k
            exec("\n".join(torch_steps), names)
        v0, v1, v2 = (names[f"v{n}"] for n in range(3))
        store(v0 + 41 * v1 + 1681 * v2, inside, 1)
        store((v0 * 0.3 + v1 * 0.1).softmax(1) + v2 / 7, inside, 2)
    assert_equal(got[:2], want[:2])
    torch.testing.assert_close(got[2], want[2], rtol=1e-4, atol=1e-5)


def test_a_tree_of_halves_takes_a_few_commands_for_each_level(strict, tmp_path):
    body = "v = tl.load(x + tl.arange(0, 1024))\ntl.store(y, tl.argmax(v, 0).to(tl.float32))"
    x, y, before = torch.randn(1024), torch.empty(1, device=DEVICE), strict.counters()
    kernel_from(tmp_path, "x, y", body)[(1,)](x.to(DEVICE), y)
    assert y.item() == x.argmax() and (strict.counters() - before).commands < 100
