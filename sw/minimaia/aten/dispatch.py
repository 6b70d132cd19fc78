"""Takes one call of an operator to its lowering, to a decomposition into others, or to the host."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload

from minimaia_hw.spec.errors import Error

from .assignment import TOO_LARGE, assign, fits, hand_over
from .buffers import FLOATS, INTEGERS
from .composites import FOR_NESTED
from .compound import is_dense
from .host import has_floats, read, run_on_host
from .lowerings import LOWERINGS, decompositions
from .schemas import Layout, call, functional, layouts, mapped, name_of, tensors_in, written_arguments
from .session import LOCK, UnsupportedError, current
from .storages import CPU, DEVICE, is_tracked, tensor_of, value_of
from .values import Value
from .varying import ON_DEVICE, varies

aten = torch.ops.aten
_NOT_DENSE = "an operand is sparse, nested or quantised"
Scope = AbstractContextManager[Any]
"""Within it, operators come back to `dispatch`."""
_unfolding: set[OpOverload] = set()
"""The operators that are being taken apart. One that comes back as its own part goes to the host."""


@contextmanager
def running(name: str) -> Iterator[None]:
    """An operator's turn on the device. PyTorch's hooks have seen the call, and must not see its parts."""
    with LOCK, current().operator(name), torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
        yield


def dispatch(op: OpOverload, args: Any, kwargs: Any, scope: Scope | None = None) -> Any:
    with running(name_of(op)):
        # A saved program would repeat the host's random numbers in every run.
        state = None if current().varying is None else torch.get_rng_state()
        results = _dispatch(op, args, kwargs, scope or nullcontext())
        if state is not None and not torch.equal(state, torch.get_rng_state()):
            current().refuse("it draws random numbers")
        return results


def lower_whole(op: OpOverload, args: Any, kwargs: Any) -> Any:
    """An operator that PyTorch would otherwise take apart. It gives NotImplemented if PyTorch must."""
    with running(name_of(op)):
        try:
            _check_types(args, kwargs)
            with deferring_to_the_cpu():
                return _lower(op, args, kwargs, _device_of(op, args, kwargs))
        except UnsupportedError:
            return NotImplemented


def _dispatch(op: OpOverload, args: Any, kwargs: Any, scope: Scope) -> Any:
    if op is aten._local_scalar_dense.default:
        current().note("transfer")
        return read(args[0]).item()
    if not all(map(is_dense, tensors_in((args, kwargs)))):
        if op in FOR_NESTED and all(x.dtype in FLOATS for x in tensors_in(args) if x.is_nested):
            return _decompose(op, args, kwargs, scope)
        return run_on_host(op, args, kwargs, _device_of(op, args, kwargs), _NOT_DENSE)
    if op is aten.copy_.default:
        return assign(*args[:2])
    if op is torch.ops.prims.convert_element_type.default:  # Dynamo's cast of a Python float that varies.
        op, args, kwargs = aten._to_copy.default, args[:1], {"dtype": args[1]}
    if op.name() == "prims::fma":  # What Dynamo makes of `addcdiv_` and the like.
        with scope:
            return args[0] * args[1] + args[2]
    device = _device_of(op, args, kwargs)
    if op is aten._to_copy.default:
        return assign(tensor_of(_new(layouts(op, args, kwargs)), device), args[0])
    if op not in _unfolding and (pure := functional(op)):
        return _write(op, pure, args, kwargs, scope)
    if current().varying and (results := _lower_varying(op, args, kwargs, device)) is not NotImplemented:
        return results

    reason = "the device has no such operator"
    ways: list[Callable[[], Any]] = []
    if op in LOWERINGS:
        ways.append(lambda: _lower(op, args, kwargs, device))
    if op in decompositions() and op not in _unfolding:
        ways.append(lambda: _decompose(op, args, kwargs, scope))
    for way in ways:
        try:
            with deferring_to_the_cpu():
                if has_floats((args, kwargs)) or _gives_floats(op, args, kwargs):
                    _check_types(args, kwargs)
                    if (results := way()) is not NotImplemented:
                        return results
        except UnsupportedError as error:
            reason = str(error)
            if isinstance(error, _TypeError):
                break
    return run_on_host(op, args, kwargs, device, reason)


@contextmanager
def deferring_to_the_cpu() -> Iterator[None]:
    """PyTorch's shape rules and decompositions refuse some operands that its CPU kernels take.

    So outside strict mode, the CPU's kernel decides whether a call is an error.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, Error | UnsupportedError | Warning) or current().strict:
            raise
        raise UnsupportedError(f"it could not be lowered ({error})") from error


@contextmanager
def _taking_apart(op: OpOverload, scope: Scope) -> Iterator[None]:
    _unfolding.add(op)
    try:
        with scope:
            yield
    finally:
        _unfolding.discard(op)


def _write(op: OpOverload, pure: OpOverload, args: Any, kwargs: Any, scope: Scope) -> Any:
    """An in-place or `out=` variant. Fusion lets the operator write straight to the target."""
    names = [name for place, name in written_arguments(op) if place >= len(args)]
    targets = [kwargs[name] for name in names] or [args[0]]
    kwargs = {name: item for name, item in kwargs.items() if name not in names}
    # PyTorch leaves out arguments that have their default, which the pure operator may lack.
    required = sum(not (x.kwarg_only or x.has_default_value()) for x in pure._schema.arguments)
    args = (*args, *(x.default_value for x in op._schema.arguments[len(args) : required]))
    # Only in C++: the others may call their own `out=` variant, which is this.
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(pure.name(), "CompositeImplicitAutograd")
    if pure not in LOWERINGS and is_composite:
        with _taking_apart(op, scope):
            results = mapped(call(pure, args, kwargs), torch.Tensor, torch.clone)  # It may be an operand.
    else:
        results = _dispatch(pure, args, kwargs, scope)
    for target, result in zip(tensors_in(targets), tensors_in(results), strict=True):
        if not torch.can_cast(result.dtype, target.dtype):
            raise RuntimeError(f"result type {result.dtype} can't be cast to the output type {target.dtype}")
        if names and target.shape != result.shape:
            target.resize_(result.shape)
        hand_over(target, result)
    return targets[0] if len(targets) == 1 else tuple(targets)


def _lower(op: OpOverload, args: Any, kwargs: Any, device: torch.device) -> Any:
    lowering = LOWERINGS[op]
    operands, options = mapped((args, kwargs), torch.Tensor, _operand)
    if lowering.allocates:
        return mapped(lowering.function(*operands, **options), Value, lambda x: tensor_of(x, device))
    results = mapped(layouts(op, args, kwargs), Layout, _new)
    mapped(results, Value, lambda value: _check_type(value.dtype))
    results = lowering.function(results, *operands, **options) or results
    return mapped(results, Value, lambda value: tensor_of(value, device))


def _lower_varying(op: OpOverload, args: Any, kwargs: Any, device: torch.device) -> Any:
    """For a saved program, in place of the host's work on values that depend on the inputs."""
    tensors = list(tensors_in((args, kwargs)))
    if op not in ON_DEVICE or not any(is_tracked(x) and varies(value_of(x)) for x in tensors):
        return NotImplemented
    if op is aten.index.Tensor and any(x.dtype is torch.bool for x in tensors[1:]):
        return NotImplemented  # Its shape depends on the mask, which the host must read.
    try:
        _check_types(args, kwargs)
        operands, options = mapped((args, kwargs), torch.Tensor, _operand)
    except UnsupportedError as error:
        current().refuse(str(error))
    result = ON_DEVICE[op](_new(layouts(op, args, kwargs)), *operands, **options)
    return result if result is NotImplemented else tensor_of(result, device)


def _decompose(op: OpOverload, args: Any, kwargs: Any, scope: Scope) -> Any:
    with _taking_apart(op, scope):
        results = decompositions()[op](*args, **kwargs)
    if results is NotImplemented or not has_floats(results) or op in FOR_NESTED:
        return results
    operands = [tensor.untyped_storage() for tensor in tensors_in((args, kwargs))]

    def conformed(result: Any, layout: Any) -> Any:
        """A decomposition may give other strides than the operator does, or even its operand."""
        if not isinstance(layout, Layout) or result is None or result.shape != layout.shape:
            return result
        if result.stride() == layout.strides and result.untyped_storage() not in operands:
            return result
        return assign(tensor_of(_new(layout), result.device), result)

    try:
        wanted = layouts(op, args, kwargs)
    except NotImplementedError:
        return results
    if isinstance(results, torch.Tensor):
        return conformed(results, wanted)
    return type(wanted)(map(conformed, results, wanted))


def _new(layout: Layout) -> Value:
    dense = Value.new(layout.shape, layout.dtype)
    value = Value(dense.buffer, layout.shape, layout.strides)
    return value if value.is_whole else dense


def _operand(tensor: torch.Tensor) -> Value:
    if not is_tracked(tensor) or (tensor.dim() == 0 and tensor.dtype is torch.float64):
        data = read(tensor)
        value = Value.of_host(data.float() if data.dtype is torch.float64 else data.clone())
    else:
        value = value_of(tensor)
    if not fits(value):
        raise _TypeError(TOO_LARGE)
    return value


class _TypeError(UnsupportedError):
    """No decomposition would help."""


def _check_types(args: Any, kwargs: Any) -> None:
    for tensor in tensors_in((args, kwargs)):
        if not is_dense(tensor):
            raise _TypeError(_NOT_DENSE)
        if tensor.is_neg():
            raise _TypeError("an operand is part of a complex conjugate")
        # A number of Python's may arrive as such a tensor.
        if tensor.dim() or tensor.dtype is not torch.float64:
            _check_type(tensor.dtype)


def _check_type(dtype: torch.dtype) -> None:
    if dtype not in FLOATS and dtype not in INTEGERS:
        raise _TypeError(f"the device computes in float32, bfloat16 and float16, not in {dtype}")


def _gives_floats(op: OpOverload, args: Any, kwargs: Any) -> bool:
    if not _may_give_floats(op):
        return False
    dtypes: list[torch.dtype] = []
    mapped(layouts(op, args, kwargs), Layout, lambda layout: dtypes.append(layout.dtype))
    return any(dtype.is_floating_point for dtype in dtypes)


@cache
def _may_give_floats(op: OpOverload) -> bool:
    """From integers. The shapes of those that cannot may depend on the data."""
    takes_type = any(argument.name == "dtype" for argument in op._schema.arguments)
    return takes_type or (torch.Tag.pointwise in op.tags and op is not aten.equal.default)


def _device_of(op: OpOverload, args: Any, kwargs: Any) -> torch.device:
    tensors = list(tensors_in((args, kwargs)))
    ours = next((tensor.device for tensor in tensors if tensor.device.type == DEVICE), None)
    if ours and any(x.device != ours and x.dim() and x.is_floating_point() for x in tensors):
        raise RuntimeError(f"{name_of(op)} expected all tensors on one device, but found {ours} and cpu")
    device: torch.device = kwargs.get("device") or ours or CPU
    return device
