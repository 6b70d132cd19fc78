"""Runs all of PyTorch's OpInfo and `module_db` outside strict mode: what works on the CPU must work here.

It looks for crashes and gross errors, and `opinfo.py` holds the device's own operators to their bounds.
It prints a line of JSON for each entry, with its number of samples and its failures.
"""

import argparse
import copy
import json
import traceback
import warnings
from functools import partial
from itertools import islice

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._python_dispatch import TorchDispatchMode

import minimaia as mm
import minimaia.torch
from minimaia.aten.schemas import mapped, packets, tensors_in
from verif.torch_backend.opinfo import as_graph, eagerly
from verif.torch_backend.tolerances import WITH_MOMENTS

TOLERANCE = {torch.bfloat16: 2**-3, torch.float16: 2**-3, None: 2**-5}
"""Of the largest result or 1. Products round their factors to BF16, and an entry may chain many."""
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_")
"""Entries whose names start so return memory that nothing has written."""
UNMOVABLE = {"as_strided.partial_views", "broadcast_shapes", "tensor_split", "to"}
"""Eager mode leaves these out: a sample reads outside its tensor, has none, or needs one on the CPU."""
PRODUCTS = packets("addmm baddbmm bmm mm mv")
FIRST_SAMPLES = 200


def compiled(function, operands, backend="minimaia"):
    torch.compiler.reset()
    args, kwargs = operands
    return torch.compile(lambda: function(*args, **kwargs), backend=backend)()


def on_cpu(function, operands):
    return function(*operands[0], **operands[1])


MODES = {"eager": eagerly, "graph": as_graph, "compiled": compiled}


def operator_cases(info, dtype, variant, most):
    """Each is a function and its operands."""
    has = {"inplace": info.inplace_variant, "out": info.supports_out, "gradient": info.supports_autograd}
    if not info.supports_dtype(dtype, "cpu") or not has.get(variant, True):
        return
    samples = info.sample_inputs("cpu", dtype, requires_grad=variant == "gradient")
    for sample in spaced(samples, most):
        operands = (sample.input, *sample.args), sample.kwargs
        if variant == "out":
            yield partial(into_empty_tensors, info.op), operands
        elif variant == "inplace" and not sample.broadcasts_input:
            yield partial(in_place, info.inplace_variant), operands
        elif variant != "inplace":
            yield info.op, operands


def in_place(function, target, *args, **kwargs):
    function(target, *args, **kwargs)
    return target


def first_result(function, *args, **kwargs):
    return function(*args, **kwargs)[0]


def into_empty_tensors(function, *args, **kwargs):
    out = mapped(function(*args, **kwargs), torch.Tensor, lambda x: x.new_empty(0))
    function(*args, **kwargs, out=out)
    return out


def module_cases(info, dtype, variant, most):
    """The parameters and buffers are operands. Gradients are taken in training, and the rest in `eval`."""
    training = variant == "gradient"
    if variant not in ("plain", "gradient") or not dtype.is_floating_point:
        return
    samples = info.module_inputs_func(info, "cpu", dtype, requires_grad=training, training=training)
    for sample in spaced(samples, most):
        made, given = sample.constructor_input, sample.forward_input
        module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
        if torch.nn.modules.lazy.LazyModuleMixin in type(module).mro():
            module(*given.args, **given.kwargs)
        state = dict(module.named_parameters()) | dict(module.named_buffers())
        yield partial(call_module, module), ((state, given.args, given.kwargs), {})


def call_module(module, state, args, kwargs):
    return torch.func.functional_call(module, state, args, kwargs), state


def spaced(samples, most):
    samples = list(islice(samples, FIRST_SAMPLES))
    return samples[:: -(-len(samples) // most) or 1]


def outcome(run, function, operands, gradient):
    """The results and then any gradients, on the CPU."""
    operands = mapped(operands, torch.Tensor, fresh)
    torch.manual_seed(0)
    with torch.set_grad_enabled(gradient):
        results = run(function, operands)
        outputs = [x for x in tensors_in(results) if x.requires_grad and x.layout is torch.strided]
        inputs = [x for x in tensors_in(operands) if x.requires_grad]
        if not (gradient and outputs and inputs):
            return results
        pulls = [torch.arange(x.numel()).cos().view(x.shape).to(x.dtype) for x in outputs]
        return results, torch.autograd.grad(outputs, inputs, pulls, allow_unused=True)


def fresh(tensor):
    """A copy with the same strides, whose values products do not round."""
    own = copy.deepcopy(tensor.detach()) if tensor.layout is torch.strided else tensor.detach().clone()
    if own.dtype is torch.float32 and own.layout is torch.strided:
        whole = torch.empty(0).set_(own.untyped_storage())
        whole.copy_(whole.bfloat16())
    return own.requires_grad_(tensor.requires_grad)


def compare(got, want, tolerance):
    if isinstance(want, list | tuple | dict):
        parts = (x.values() if isinstance(x, dict) else x for x in (got, want))
        for pair in zip(*parts, strict=True):
            compare(*pair, tolerance)
    elif isinstance(want, torch.Tensor):
        assert (got.shape, got.dtype, got.layout) == (want.shape, want.dtype, want.layout), (
            "another shape or type"
        )
        if tolerance is not None:
            got, want = got.detach().to_dense(), want.detach().to_dense()
            sizes = want.cdouble().abs().nan_to_num(0, 0).flatten().tolist()
            allowed = tolerance * max([1, *sizes]) if want.is_floating_point() or want.is_complex() else 0
            torch.testing.assert_close(got, want, rtol=0, atol=allowed, equal_nan=True)
    else:
        assert got == want or (got != got and want != want), f"{got} is not {want}"


def failure(name, function, operands, mode, gradient, tolerance):
    """None if the case passes. It raises if PyTorch cannot run the case on the CPU either."""

    def run(how):
        return outcome(how, function, operands, gradient)

    with Draws() as draws:
        run(on_cpu)
    if (
        name in WITH_MOMENTS and tolerance == TOLERANCE[torch.bfloat16]
    ):  # As on CUDA, those of a 16-bit norm are FP32.
        function = partial(first_result, function)
    want = run(on_cpu)
    tolerance = None if draws.seen or name.startswith(UNDEFINED) else tolerance
    try:
        got = run(MODES[mode])
        try:
            compare(got, want, tolerance)
        except AssertionError:
            # The sample may magnify a rounding, or have ties, whose order PyTorch leaves open.
            with RoundedFactors(), WidePositions(), StableOrder(), sdpa_kernel(SDPBackend.MATH):
                compare(got, run(on_cpu), tolerance)
    except Exception as error:
        if mode == "compiled":
            compare(run(partial(compiled, backend="aot_eager" if gradient else "eager")), want, tolerance)
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{place.name}:{place.lineno} {type(error).__name__}: {' '.join(str(error).split())}"[:300]
    return None


class Draws(TorchDispatchMode):
    """Sees whether random numbers are drawn. OpInfo's wrappers put the generator's state back."""

    seen = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        before = torch.get_rng_state()
        results = func(*args, **kwargs or {})
        self.seen |= not torch.equal(before, torch.get_rng_state())
        return results


class RoundedFactors(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket in PRODUCTS:
            args = *args[:-2], *(x.bfloat16().to(x.dtype) for x in args[-2:])
        return func(*args, **kwargs or {})


class WidePositions(TorchDispatchMode):
    """The CPU finds a pixel or a bin in 16 bits, and may pick its neighbour. The device does so in FP32."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket in packets("grid_sampler_2d grid_sampler_3d histc") and args[0].itemsize == 2:
            return func(*mapped(args, torch.Tensor, torch.Tensor.float), **kwargs or {}).to(args[0].dtype)
        return func(*args, **kwargs or {})


class StableOrder(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket not in packets("sort topk kthvalue"):
            return func(*args, **kwargs or {})
        given = dict(zip((x.name for x in func._schema.arguments), args, strict=False)) | (kwargs or {})
        dim, descending = (
            given.get("dim", -1),
            given.get("descending", given.get("largest", "topk" in str(func))),
        )
        results, whole = (
            func(*args, **kwargs or {}),
            args[0].sort(dim=dim, descending=descending, stable=True),
        )
        for result, own in zip(results, whole, strict=True):
            if own.dim():
                first, count = (given["k"] - 1, 1) if "kth" in str(func) else (0, result.shape[dim])
                result.copy_(own.narrow(dim, first, count).view(result.shape))
        return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, default="eager", help="`graph` skips Dynamo, to save time")
    parser.add_argument("--variant", choices=("plain", "inplace", "out", "gradient"), default="plain")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--most", type=int, default=3, help="samples of each entry, evenly spaced")
    parser.add_argument("--every", type=int, default=1, help="take only every such entry")
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    dtype = getattr(torch, args.dtype)
    entries = {info.full_name: partial(operator_cases, info) for info in op_db}
    entries |= {info.name: partial(module_cases, info) for info in module_db}
    entries = {name: x for name, x in entries.items() if args.mode != "eager" or name not in UNMOVABLE}
    tolerance = TOLERANCE.get(dtype, TOLERANCE[None])
    warnings.simplefilter("ignore")

    with mm.Device(backend="model") as dev, minimaia.torch.use(dev):
        for name in args.names or list(entries)[:: args.every]:
            torch.manual_seed(0)
            entry = {"name": name, "samples": 0, "left_out": 0, "failures": []}
            for number, case in enumerate(entries[name](dtype, args.variant, args.most)):
                try:
                    found = failure(name, *case, args.mode, args.variant == "gradient", tolerance)
                except Exception:
                    entry["left_out"] += 1
                    continue
                entry["samples"] += 1
                entry["failures"] += [f"sample {number}: {found}"] if found else []
            print(json.dumps(entry), flush=True)


if __name__ == "__main__":
    main()
