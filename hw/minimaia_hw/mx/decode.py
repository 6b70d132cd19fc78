"""Decoding one MX element, in two steps that a pipeline register may separate."""

from collections.abc import Callable, Iterable

from amaranth import Cat, Const, Module, Mux, signed
from amaranth.lib import data

from ..parts.floats import normalise
from ..parts.logic import Expression, assign, bundle, wire
from ..spec.formats import FORMATS, Format, Kind

MX_FORMATS = [format for format in FORMATS.values() if format.is_mx]
NAN_SCALE = 0xFF

ELEMENT = data.StructLayout({"mantissa": 8, "exponent": signed(6), "sign": 1, "infinite": 1, "nan": 1})
"""`exponent` is that of the mantissa's top bit, which may be clear, before the block's scale."""


def is_one_of(code: Expression, test: Callable[[Format], bool]) -> Expression:
    """Whether the format with this code passes `test`."""
    return code.matches(*(format.code for format in FORMATS.values() if test(format)))


def by_format(
    m: Module,
    code: Expression,
    choose: Callable[[Format], Expression],
    formats: Iterable[Format] = MX_FORMATS,
) -> Expression:
    """`choose` of the format with this code, or of the last of `formats` if it is none of them."""
    *others, chosen = (choose(format) for format in formats)
    for format, value in zip(formats, others, strict=False):
        chosen = Mux(code == format.code, value, chosen)
    return wire(m, chosen)


def left_align(bits: Expression) -> Expression:
    return Cat(Const(0, 8 - len(bits)), bits)


def unpack_element(m: Module, format_code: Expression, code: Expression, micro: Expression) -> Expression:
    """The `ELEMENT` for a left-aligned `code` and its pair's microexponent."""
    element = bundle(ELEMENT)
    m.d.comb += element.sign.eq(code[7])
    with m.Switch(format_code):
        for format in MX_FORMATS:
            if format.kind is Kind.MX_FLOAT:
                with m.Case(format.code):
                    m.d.comb += _unpack_float(element, format, code[8 - format.element_bits : 7])
            elif format.kind is Kind.MX_INT:
                with m.Case(format.code):
                    m.d.comb += assign(element, mantissa=(code ^ code[7].replicate(8)) + code[7], exponent=1)
        with m.Default():
            m.d.comb += assign(element, mantissa=code[:7].shift_left(1), exponent=micro.as_signed())
    return element


def _unpack_float(element: Expression, format: Format, magnitude: Expression) -> list[Expression]:
    fraction, field = magnitude[: -format.exponent_bits], magnitude[-format.exponent_bits :]
    bias = (1 << format.exponent_bits - 1) - 1
    # Only a format that gives up its whole top binade, as IEEE 754 does, has an infinity.
    has_infinity = format.max_code + 1 == (1 << len(magnitude)) - (1 << len(fraction))
    has_nan = format.max_code + 1 < 1 << len(magnitude)
    return assign(
        element,
        mantissa=left_align(Cat(fraction, field.any())),
        exponent=(field | ~field.any()) - bias,
        infinite=has_infinity and field.all(),
        nan=field.all() & fraction.any() if has_infinity else has_nan and magnitude.all(),
    )


def scale_element(m: Module, element: Expression, scale: Expression) -> tuple[Expression, Expression]:
    """The normalised mantissa, which is zero for a zero, and the biased exponent, signed and unbounded."""
    mantissa, shift = normalise(m, element.mantissa, (4, 2, 1))
    return mantissa, wire(m, (scale + wire(m, (element.exponent - shift)[:6].as_signed()))[:10].as_signed())
