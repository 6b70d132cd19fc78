"""The kinds of fault, as logic that an input of the design switches on."""

import hashlib
import inspect
import linecache
import operator
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from unittest.mock import patch

from amaranth import Cat, Const, Fragment, Module, Mux, ResetSignal, Signal, Value
from amaranth.hdl import ValueCastable
from amaranth.hdl._xfrm import LHSMaskCollector

_OPERATIONS = {
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor, "~": operator.invert},
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "<<": operator.lshift, ">>": operator.rshift},
    **{"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le},
    **{">": operator.gt, ">=": operator.ge},
    **{"any": lambda a: a.any(), "all": lambda a: a.all(), "shift_left": lambda a, n: a.shift_left(n)},
}
_SWAPS = {
    **{"&": "|", "|": "&", "^": "|", "+": "-", "-": "+", "*": "+", "<<": ">>", ">>": "<<"},
    **{"==": "!=", "!=": "==", "<": "<=", "<=": "<", ">": ">=", ">=": ">", "any": "all", "all": "any"},
}


def number_of(text):
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4])


@dataclass(frozen=True)
class Site:
    file: str
    code: str
    occurrence: int
    """Among those of its file with the same code."""
    line: int = field(compare=False)

    def __str__(self):
        return f"{self.file}: {self.code}" + f" #{self.occurrence}" * (self.occurrence > 1)


@dataclass(frozen=True)
class Mutant:
    """One change to the source, and so to every instance of it. Its name outlives edits to other code."""

    site: Site
    change: str
    detail: str = field(default="", compare=False)

    def __str__(self):
        return f"{self.site} -> {self.change}"

    @property
    def folder(self):
        folder, _, rest = self.site.file.partition("/")
        return folder if rest else "top"

    @property
    def id(self):
        """As it is written, the value of `Hooks.select` that switches it on."""
        return f"{number_of(str(self)):08x}"


def _fit(value, like):
    """`value` in the shape of `like`, on which the code around it may depend."""
    value, width = Value.cast(value), len(like)
    bits = (value | Const(0, width))[:width]
    return bits.as_signed() if like.shape().signed else bits


class Hooks:
    """What the rewritten source calls. Each gives the original logic, with a switch for any planted fault."""

    def __init__(self):
        self.sites, self.select = [], Signal(32, name="mutant")
        self._planted, self._found = set(), {}

    def elaborate(self, design, planted=()):
        """The fragment of `design` with the mutants `planted`, and all the mutants that it has room for."""
        self._planted, self._found = set(planted), {}
        # A repeated block is written by itself, where `select` could not reach it.
        with patch("minimaia_hw.parts.repeated.Repeated", lambda kind, block: block):
            fragment = Fragment.get(design, None)
        self._resets(fragment)
        return fragment, list(self._found)

    def _switch(self, site, change, detail=""):
        """Note a possible mutant. Returns the bit that switches it on, or None if it is not planted."""
        mutant = Mutant(self.sites[site] if isinstance(site, int) else site, change, detail)
        self._found.setdefault(mutant)
        return self.select == int(mutant.id, 16) if mutant in self._planted else None

    def _vary(self, site, value, changes, detail=""):
        for change, make in changes.items():
            if (on := self._switch(site, change, detail)) is not None:
                value = Mux(on, _fit(make(), value), value)
        return value

    def operation(self, site, symbol, *operands):
        function = _OPERATIONS[symbol]
        result = function(*operands)
        if not isinstance(result, Value) or not len(result):
            return result
        plain = [each if isinstance(each, int) else Value.cast(each) for each in operands]
        changes = {}
        if symbol in _SWAPS and (len(plain) == 2 or len(plain[0]) > 1):
            changes[f"{_SWAPS[symbol]} for {symbol}"] = lambda: _OPERATIONS[_SWAPS[symbol]](*plain)
        if symbol == "~":
            changes["not inverted"] = lambda: plain[0]
        if symbol in ("&", "|"):
            changes |= {"left side only": lambda: plain[0], "right side only": lambda: plain[1]}
        if any(isinstance(each, int) for each in plain):
            others = [each ^ 1 if isinstance(each, int) else each for each in plain]
            changes["constant off by one"] = lambda: function(*others)
        return self._vary(site, result, changes)

    def condition(self, site, value):
        if not isinstance(value, Value):
            return value
        changes = {"inverted": lambda: ~value.bool(), "never": lambda: 0, "always": lambda: 1}
        return self._vary(site, value, {f"condition {name}": make for name, make in changes.items()})

    def choice(self, site, which, value):
        if not isinstance(value, int):
            return value
        return self._vary(site, Const(int(value)), {f"{which} choice off by one": lambda: value ^ 1})

    def wire(self, site, value):
        return self._stick(site, value, len(value)) if isinstance(value, Value) else value

    def _stick(self, site, value, width):
        """Which bit sticks, and at what, follows from the site's name."""
        if not width:
            return value
        place, level = divmod(number_of(str(self.sites[site])), 2)
        bit = place % width
        changes = {f"a bit stuck at {level}": lambda: Cat(value[:bit], Const(level, 1), value[bit + 1 :])}
        return self._vary(site, value, changes, f"bit {bit} of {width}")

    def assignment(self, site, target, value):
        bits = Value.cast(target)
        if not len(bits):
            return target.eq(value)
        if isinstance(value, int):
            value = self._vary(
                site, _fit(value, bits), {"constant off by one": lambda value=value: value ^ 1}
            )
        elif isinstance(value, Value | ValueCastable):
            value = Value.cast(value)
            value = self._stick(site, value, min(len(value), len(bits)))
        if (on := self._switch(site, "dropped")) is not None:
            bits = Mux(on, Signal(bits.shape(), reset_less=True), bits)
        return bits.eq(value)

    def transition(self, site, m):
        on = self._switch(site, "dropped")
        return nullcontext() if on is None else m.If(~on)

    def _resets(self, fragment):
        """Amaranth adds resets after elaboration, so that fault is planted in the fragments."""
        owners = [
            type(each) for each in fragment.origins or () if type(each).__module__.startswith("minimaia_hw")
        ]
        for domain in sorted(fragment.statements.keys() - {"comb"}) if owners else ():
            driven = LHSMaskCollector()  # A signal's other bits may be combinational.
            driven.visit_stmt(fragment.statements[domain])
            for signal, site in _registers(owners[-1], driven.lhs):
                if (on := self._switch(site, "no reset")) is not None:
                    signal._reset_less, m = True, Module()
                    with m.If(ResetSignal(domain) & ~on):
                        m.d.sync += [
                            signal[start:stop].eq(signal.init >> start)
                            for each, start, stop in driven.chunks()
                            if each is signal
                        ]
                    fragment.add_statements(domain, Fragment.get(m, None).statements["sync"])
        for child, *_ in fragment.subfragments:
            self._resets(child)


def _registers(owner, signals):
    """Each of the `signals` of the component class `owner` that has a reset, with a site for it."""
    file, unnamed = "/".join(owner.__module__.split(".")[1:]) + ".py", Counter()
    for signal in sorted(signals, key=lambda signal: signal.duid):
        if not signal.reset_less:
            path, line = signal.src_loc
            name = signal.name
            if name.startswith("$"):
                unnamed[path, line] += 1
                name = f"register {unnamed[path, line]} of {linecache.getline(path, line).strip()}"
            if path != inspect.getfile(owner):
                line = owner.elaborate.__code__.co_firstlineno
            yield signal, Site(file, f"{owner.__name__}'s {name}", 1, line)
