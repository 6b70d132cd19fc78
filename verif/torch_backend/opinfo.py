"""Runs PyTorch's OpInfo samples on the model in strict mode, against float64 on the CPU.

It is a program of its own because importing OpInfo changes PyTorch's flags and Hypothesis's profile.
It prints JSON: for each entry its samples and failures, and the lowerings that passing samples reached.
"""

import argparse
import json
import warnings
from functools import partial

import torch
from torch.testing._internal.common_methods_invocations import op_db

import minimaia as mm
import minimaia.torch
from minimaia.aten import graph
from minimaia.aten.lowerings import LOWERINGS
from minimaia.aten.schemas import mapped, tensors_in
from verif.torch_backend.tolerances import ENTRIES, ONLY_FP32, check, prepared, takes


def eagerly(function, operands):
    moved = {}

    def move(tensor):
        if tensor.layout is not torch.strided or tensor.requires_grad:
            return tensor.to("minimaia")
        # With its strides and its offset, which `to` would tidy up.
        flat = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
        whole = moved.setdefault(tensor.untyped_storage(), flat.to("minimaia"))
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    args, kwargs = mapped(operands, torch.Tensor, move)
    if "device" in kwargs or not any(True for _ in tensors_in(operands)):
        kwargs["device"] = "minimaia"
    results = function(*args, **kwargs)
    assert all(x.device.type == "minimaia" for x in tensors_in(results)), "a result is not on the device"
    return mapped(results, torch.Tensor, torch.Tensor.cpu)


def as_graph(function, operands):
    """The backend on a graph of one node. Tracing thousands of them with Dynamo would take an hour."""
    tensors = list(tensors_in(operands))

    def call(*given):
        supply = iter(given)
        args, kwargs = mapped(operands, torch.Tensor, lambda _: next(supply))
        return function(*args, **kwargs)

    nodes = torch.fx.Graph()
    nodes.output(nodes.call_function(call, tuple(nodes.placeholder(f"x{n}") for n in range(len(tensors)))))
    return graph.backend(torch.fx.GraphModule({}, nodes), tensors)(*tensors)


def watch_lowerings(reached):
    def watched(op, function, *args, **kwargs):
        results = function(*args, **kwargs)
        reached.add(str(op))
        return results

    for op, lowering in LOWERINGS.items():
        LOWERINGS[op] = lowering._replace(function=partial(watched, op, lowering.function))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=("eager", "graph"), default="eager")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    parser.add_argument("--most", type=int, help="samples of each entry, evenly spaced")
    parser.add_argument("names", nargs="*", default=list(ENTRIES))
    args = parser.parse_args()
    run, dtype = {"eager": eagerly, "graph": as_graph}[args.mode], getattr(torch, args.dtype)
    infos, entries, reached, covered = {info.full_name: info for info in op_db}, {}, set(), set()
    watch_lowerings(reached)
    warnings.simplefilter("ignore")

    with mm.Device(backend="model") as dev, minimaia.torch.use(dev, strict=True):
        for name in args.names:
            info = infos[name]
            if not info.supports_dtype(dtype, "cpu") or (name in ONLY_FP32 and dtype is not torch.float32):
                continue
            every = list(info.sample_inputs("cpu", dtype))
            samples = [(number, sample) for number, sample in enumerate(every) if takes(name, sample)]
            entry = entries[name] = {"samples": 0, "left_out": len(every) - len(samples), "failures": []}
            for number, sample in samples[:: -(-len(samples) // (args.most or len(samples)))]:
                entry["samples"] += 1
                operands = prepared(name, ((sample.input, *sample.args), sample.kwargs))
                reached.clear()
                try:
                    check(name, info.op, operands, run(info.op, mapped(operands, torch.Tensor, lambda x: x)))
                    covered |= reached
                except Exception as error:
                    entry["failures"].append(f"sample {number}, {sample.summary()}: {error!r}"[:600])
    print(json.dumps({"entries": entries, "lowerings": sorted(covered)}, indent=1))


if __name__ == "__main__":
    main()
