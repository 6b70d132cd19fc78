"""Hypothesis for tests that share devices: shapes that crowd the edges of blocks, and every format."""

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from verif.system.support import MX_FORMATS, assert_same_bits, exact

FLOATS = st.sampled_from(["f32", "bf16", "f16"]) | st.sampled_from(MX_FORMATS)


def drawn(examples, **strategies):
    """`given`, for a test that takes fixtures. Shrinking would take minutes on the RTL."""
    options = settings(
        max_examples=examples,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
    return lambda test: options(given(**strategies)(test))


def sizes(most):
    return st.sampled_from([n for n in (1, 15, 16, 17, 33, 64, 65, 100, 129) if n <= most]) | st.integers(
        1, most
    )


def shapes(most=100, elements=3000):
    return st.lists(sizes(most), min_size=1, max_size=3).map(tuple).filter(lambda s: np.prod(s) <= elements)


def stored(model, array, format):
    """The float64 values that `array` has in `format`."""
    return exact(model.tensor(array, format))


def in_any_format(everywhere, model, format, job):
    """The `f32` result of `job(dev, format)`, once that in `format` is seen to be just its rounding."""
    plain = job(model, "f32").numpy()
    assert_same_bits(everywhere(lambda dev: job(dev, format)), model.tensor(plain, format).numpy())
    return plain
