"""The `with` blocks that choose a device and report on it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import torch

from minimaia_hw.spec.errors import ConfigError, Error

from ..aten.report import Ledger, Report
from ..aten.session import LOCK, Session, current, issued, sessions
from ..aten.storages import bring_home
from ..aten.weights import Weights
from ..device import Device
from ..device.profiler.follower import Tracer
from ..driver.energy import joules, read_table
from ..pod import Pod

_NAMED_LAYERS = 4


@contextmanager
def use(
    device: Device | Pod | None = None,
    *,
    weights: Weights = None,
    activations: Weights = None,
    strict: bool = False,
    precision: str = "default",
) -> Iterator[None]:
    """Run compiled graphs, and operators on "minimaia" tensors, on `device`.

    `weights` is the format of the parameters of products and embeddings, or maps patterns of layers' names to
    formats. `activations` is the same for the left factors of matrix products, which the device quantises.
    With `strict`, floating-point arithmetic on the host is an error, not a warning.
    `precision` is as for `minimaia.ops.linear`, and covers convolutions and attention too.
    """
    if device is not None and not isinstance(device, Device | Pod):
        raise ConfigError(f"use takes an mm.Device or an mm.Pod, not {device!r}")
    with LOCK:
        outer = current()
        outer.flush()
        session = Session(device or outer.chosen_device, weights, strict, precision, activations)
        if session.chosen_device is outer.chosen_device:
            session.ledger = outer.ledger
        session.thread = threading.current_thread()
        sessions.append(session)
    interrupted = False
    try:
        # Past its limit of compilations, Dynamo would leave a function to the CPU.
        with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True) if strict else nullcontext():
            yield
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        with LOCK:
            sessions.remove(session)
            if not interrupted:
                _outlive(device)
    _warn_of_unmet_formats(session)


def _warn_of_unmet_formats(session: Session) -> None:
    for what, formats in (("weights", session.formats), ("a product", session.activations)):
        if unmatched := formats.unmatched:
            session.warn(what, f"no layer with {what} matched {', '.join(map(repr, unmatched))}")
    if layers := [repr(layer) if layer else "the model itself" for layer in session.left_dense]:
        more = f" and {len(layers) - _NAMED_LAYERS} more layers" * (len(layers) > _NAMED_LAYERS)
        session.warn(
            "dense",
            f"the weights of {', '.join(layers[:_NAMED_LAYERS])}{more} were stored dense: they have too many "
            "non-zeros for their sparse format, or the device has written them",
        )


def _outlive(device: Device | Pod | None) -> None:
    """The device may be closed next, and its tensors should outlive it."""
    if device is not None and not device.runtime.driver.closed:
        with suppress(Error):
            bring_home(device.runtime)


@contextmanager
def report() -> Iterator[Report]:
    """List the operators of the block. On the RTL it is a `Device.profile()` block too, for their cycles."""
    session = current()
    if session.ledger is not None:
        raise Error("a report is already being made")
    device = session.device
    with ExitStack() as stack:
        timed = isinstance(device.runtime.driver.backend, Tracer)
        profile = stack.enter_context(device.profile()) if timed else None
        prices, before = read_table(), device.counters()
        ledger = session.ledger = Ledger(issued(device.runtime))
        try:
            yield ledger.report
        finally:
            session.ledger = None
    if activity := (device.counters() - before).activity:
        ledger.report.energy = joules(activity, prices)
    if profile is not None:
        ledger.count_cycles(profile._ready())
