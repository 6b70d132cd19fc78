"""`torch.compile`, and what fusion may and may not do."""

import random
import subprocess
import sys
import zlib
from unittest.mock import Mock

import pytest
import torch
from torch.nn import functional

import minimaia as mm
from minimaia.aten import storages, values
from minimaia.aten.session import current
from verif.conftest import SEED

pytestmark = pytest.mark.usefixtures("strict")


def compiled(function, **options):
    return torch.compile(function, backend="minimaia", fullgraph=True, **options)


def test_the_backend_needs_no_import_and_registers_no_device():
    script = """
import sys, torch
result = torch.compile(lambda x: x @ x.T + 1, backend="minimaia")(torch.full((2, 3), 1 + 2**-10))
assert (result == 4).all(), "the factors were not rounded to BF16, so the device did not multiply them"
assert "minimaia.torch" not in sys.modules and torch._C._get_privateuse1_backend_name() == "privateuseone"
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


@torch.no_grad()
def test_weights_are_uploaded_once_and_again_when_they_change(monkeypatch):
    layer, x, uploads, upload = torch.nn.Linear(8, 4), torch.ones(2, 8), [], values.upload
    monkeypatch.setattr(
        values, "upload", lambda *x, **named: uploads.append(x[2].name) or upload(*x, **named)
    )
    run = compiled(layer)
    assert torch.equal(run(x), run(x)) and uploads == ["bf16"]
    # Neither of these writes moves a version counter.
    layer.weight.data.fill_(2)
    x.numpy()[:] = 3
    assert torch.equal(run(x), layer(x)) and len(uploads) == 2


def test_ctrl_c_among_the_checksums_leaves_no_stale_input(monkeypatch):
    run, given = compiled(lambda a, b: a + b), [torch.ones(3), torch.ones(3)]
    run(*given)
    checksums = [zlib.crc32(given[0].numpy()), KeyboardInterrupt]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storages, "zlib", Mock(crc32=Mock(side_effect=checksums)))
        run(*given)
    assert run(*(x.fill_(5) for x in given)).tolist() == [10, 10, 10]


def test_an_assignment_to_an_input_has_a_gradient():
    def put(rows, x):
        rows[0] = x

    rows, x = torch.zeros(2, 3), torch.ones(3, requires_grad=True)
    compiled(put)(rows, x)
    (2 * rows).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


@torch.no_grad()
def test_a_chain_writes_only_its_result(strict):
    layer, x = torch.nn.Linear(64, 64), torch.randn(32, 64)

    def norm(x):
        return layer.bias * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))

    for chain in (
        lambda x: functional.gelu(layer(x) + x) * layer.bias,
        lambda x: (x * x + 1).sqrt().t().tanh(),
        norm,
    ):
        before = strict.counters()
        torch.testing.assert_close(compiled(chain)(x), chain(x), rtol=0.02, atol=0.02)
        assert (strict.counters() - before).bytes_written == x.nbytes


@pytest.mark.parametrize(("config", "retired"), [("fpga", []), ("cluster", []), ("cluster", [0])], ids=str)
def test_fused_products_give_the_same_bits_on_other_presets(config, retired):
    layer, filters = torch.nn.Linear(70, 130), torch.nn.Conv2d(5, 40, 3, padding=1)
    x, residual, image, skip = map(torch.randn, [(2, 50, 70), (2, 50, 130), (2, 5, 9, 11), (2, 40, 9, 11)])

    @compiled
    def run():
        return layer(x) * x[..., :1] + residual, (filters(image) * filters.bias[:, None, None] + skip).relu()

    with torch.no_grad():
        expected = run()
        with mm.Device(config, "model") as other, mm.torch.use(other, strict=True):
            for tile in retired:
                other.runtime.retire(tile, "it is broken")
            assert all(map(torch.equal, run(), expected))
            assert not any(queue.issued for queue in other.runtime.driver.queues if queue.tile in retired)
    assert (expected[0] - layer(x) * x[..., :1] - residual).abs().max() < 0.1


def test_inputs_are_written_and_results_alias_them():
    def step(state, count, x):
        old = state * 2
        state[1:] += x
        count += 1
        return old + state, state[0]

    given = [torch.randn(3, 4), torch.tensor(2**40), torch.randn(4)]
    twins = [x.clone() for x in given]
    results, expected = compiled(step)(*given), step(*twins)
    assert all(map(torch.equal, [*results, *given], [*expected, *twins]))
    assert results[1].data_ptr() == given[0].data_ptr()


def test_dynamic_shapes_and_tensors_on_the_device():
    run = compiled(lambda x: (x[1:] * x.shape[0]).relu().flatten(), dynamic=True)
    for x in (torch.randn(3, 4), torch.randn(7, 5), torch.randn(6, 2).to("minimaia")):
        result = run(x)
        assert result.device == x.device and torch.equal(
            result.cpu(), (x.cpu()[1:] * len(x)).relu().flatten()
        )


@pytest.mark.parametrize("causal", [False, True])
def test_attention_has_gradients(causal):
    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)

    given = [torch.randn(2, heads, 5, 8, requires_grad=True) for heads in (4, 2, 2)]
    pull = torch.randn(2, 4, 5, 8)
    gradients = [torch.autograd.grad(f(*given), given, pull) for f in (compiled(attend), attend)]
    for got, want in zip(*gradients, strict=True):
        assert (got - want).norm() < 0.02 * want.norm()


@torch.compiler.disable
def left_out(x):
    return x.sin()


def break_first(x):
    return left_out(x) * 2


def break_between(x):
    return left_out(x * 2) * 2


def break_in_a_loop(x):
    for _ in range(2):
        torch._dynamo.graph_break()
        x = x.sin()
    return x


@pytest.mark.parametrize("function", [break_first, break_between, break_in_a_loop])
def test_floats_outside_the_graphs_are_a_fallback(function):
    run, x = torch.compile(function, backend="minimaia"), torch.ones(2)
    message = r"aten.sin needs floating-point arithmetic on the host: Dynamo left .*test_graph.py:\d+ out"
    with mm.torch.use(), pytest.warns(UserWarning, match=message), mm.torch.report() as report:
        assert torch.equal(run(x), function(x))
    assert [row.op for row in report.rows if row.where != "device"] == ["aten.sin"]
    # By now Dynamo has its code, and will not meet the break again.
    with pytest.raises(mm.Error, match=message):
        run(x)
    torch.compiler.reset()
    with pytest.raises(mm.Error, match=message):
        run(x)
    with mm.torch.report() as report:
        torch.testing.assert_close(run(x.to("minimaia")).cpu(), function(x), rtol=0, atol=1e-4)
    assert {row.where for row in report.rows} == {"device", "transfer"}


def test_modules_and_nested_calls_are_watched():
    class Model(torch.nn.Module):
        def forward(self, x):
            return break_in_a_loop(x)

    inner = torch.compile(Model(), backend="minimaia")

    def outer(x):
        for _ in range(2):
            torch._dynamo.graph_break()
            x = inner(x)
        return x.cos()

    with pytest.raises(mm.Error, match=r"aten\.sin"):
        inner(torch.ones(2))
    with mm.torch.use(), pytest.warns(UserWarning, match="Dynamo left"), mm.torch.report() as report:
        torch.compile(outer, backend="minimaia")(torch.ones(2))
    assert [(row.op, row.calls) for row in report.rows] == [("aten.sin", 4), ("aten.cos", 1)]


def test_a_break_with_no_arithmetic_on_floats_is_allowed():
    @torch.compiler.disable
    def count(x, steps):
        return x.t().clone(), steps + 1

    def function(x, steps, scale):
        x, steps = count(x * scale, steps)
        return x.add_(steps) if x.sum().item() > 0 else x

    run, x = torch.compile(function, backend="minimaia"), torch.ones(2, 2, requires_grad=True)
    with mm.torch.report() as report:
        for scale in (2.0, 3.0):
            assert torch.equal(run(x, torch.tensor(1), scale), torch.full((2, 2), scale + 2))
    assert ("aten.add", "host") in [(row.op, row.where) for row in report.rows]


def test_a_refused_operator_changes_nothing_and_other_backends_are_left_alone():
    def function(x):
        torch.compiler.disable(lambda: x.mul_(2))()

    x = torch.ones(2)
    with pytest.raises(mm.Error, match=r"aten\.mul_"):
        torch.compile(function, backend="minimaia")(x)
    torch.compile(function, backend="eager")(x)
    assert x.tolist() == [2, 2]


def test_strict_mode_does_not_let_dynamo_give_up():
    run = torch.compile(lambda x: x + 1, backend="minimaia", dynamic=False)
    with (
        torch._dynamo.config.patch(recompile_limit=1),
        pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit),
    ):
        for size in (2, 3):
            run(torch.ones(size))


def random_program(choose, values):
    """Operators on square matrices, through views and in place. No bit of one depends on a layout."""

    def operand():
        x = choose.choice(values[-4:])
        views = [x, x, x.t(), x[1:2].expand(6, 6), x[:, 2:3].expand(6, 6), x.t().contiguous(), x.flip(0)]
        return choose.choice(views)

    def in_place(a, b):
        key = choose.choice([..., slice(1, 4), (slice(None), 2)])
        target = choose.choice(values[-4:])
        target[key] = b[key] * 0.5 if choose.random() < 0.5 else b[key]
        return target.clamp_(-3, 3) if choose.random() < 0.5 else a.clone()

    operators = [
        torch.add,
        torch.mul,
        in_place,
        lambda a, b: a @ b,
        lambda a, b: torch.addmm(b[0], a, b).tanh(),
        lambda a, b: torch.where(a > b, a, -b),
        lambda a, b: a - b.amax(choose.choice([0, 1]), keepdim=True),
        lambda a, b: (a * b).softmax(choose.choice([0, 1])),
        lambda a, b: functional.layer_norm(a + 1, [6], b[0]),
        lambda a, b: torch.cat([a[:, :2], -b[:, 2:]], 1),
        lambda a, b: (a.reshape(4, 9) + b.reshape(9, 4).sum(1)).reshape(6, 6),
        lambda a, b: a * b.argmax(1),
    ]
    for _ in range(10):
        values = [*values[-3:], choose.choice(operators)(operand(), operand())]
    return values[-2:]


def test_fusion_changes_no_bit_of_random_programs():
    for case in range(25):
        seed, start = f"{SEED} {case}", torch.randn(2, 6, 6)
        expected = random_program(random.Random(seed), [x.to("minimaia") for x in start])
        with current().deferred():
            fused = random_program(random.Random(seed), [x.to("minimaia") for x in start])
        for got, want in zip(fused, expected, strict=True):
            assert torch.equal(got.cpu().view(torch.int32), want.cpu().view(torch.int32)), seed


def test_work_that_ctrl_c_cuts_short_is_never_read():
    x = torch.ones(3, device="minimaia")
    with pytest.raises(KeyboardInterrupt), current().deferred():
        y = x + 1
        raise KeyboardInterrupt
    for use in (y.cpu, y.exp):
        with pytest.raises(mm.DeviceError, match="never computed"):
            use()
    assert (x + 2).tolist() == [3, 3, 3]
