"""A design's ports under their Amaranth names, with values packed by their Amaranth layouts."""

from types import SimpleNamespace

from amaranth import Shape
from amaranth.lib import data, wiring


class Fields(dict):
    """A struct's value. It compares equal to a plain dict."""

    __getattr__ = dict.__getitem__


class Codec:
    """Between the bits of a shape and its value: an integer, `Fields` or a list."""

    def __init__(self, shape):
        self.width = Shape.cast(shape).width
        self._is_array = isinstance(shape, data.ArrayLayout)
        self._fields = None
        if isinstance(shape, data.Layout):
            self._fields = {key: (field.offset, Codec(field.shape)) for key, field in shape}

    def pack(self, value):
        """Fields that are left out are zero. An integer stands for the bits of any shape."""
        if isinstance(value, dict | list):
            bits = 0
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                offset, codec = self._fields[key]
                bits |= codec.pack(item) << offset
            return bits
        bits = int(value)
        assert not bits >> self.width, f"{bits:#x} does not fit {self.width} bits"
        return bits

    def unpack(self, bits):
        if self._fields is None:
            return bits & (1 << self.width) - 1
        fields = Fields({key: codec.unpack(bits >> offset) for key, (offset, codec) in self._fields.items()})
        return list(fields.values()) if self._is_array else fields


class Wire:
    """One port. What is `set` after an edge of the clock is seen at the next."""

    def __init__(self, handle, name, shape):
        self.name, self._handle, self._codec, self._driven = name, handle, Codec(shape), None
        self.width = self._codec.width

    def bits(self):
        text = str(self._handle.value)
        try:
            return int(text, 2)
        except ValueError:
            raise AssertionError(f"{self.name} is {text}") from None

    def get(self):
        return self._codec.unpack(self.bits())

    def set(self, value):
        if (bits := self._codec.pack(value)) != self._driven:
            self._handle.value = self._driven = bits

    def scramble(self, random):
        self.set(random.getrandbits(self.width))


class Wires:
    """Several ports that act as one struct."""

    def __init__(self, wires):
        self._wires = wires

    def get(self):
        return Fields({name: wire.get() for name, wire in self._wires.items()})

    def set(self, value):
        for name, wire in self._wires.items():
            wire.set(value.get(name, 0))

    def scramble(self, random):
        for wire in self._wires.values():
            wire.scramble(random)


def ports_of(dut, signature, path=()):
    """A tree of `Wire` in the shape of `signature`, with every input at zero."""

    def build(member, path, dimensions):
        if dimensions:
            return [build(member, (*path, str(i)), dimensions[1:]) for i in range(dimensions[0])]
        if member.is_signature:
            return ports_of(dut, member.signature, path)
        wire = Wire(dut["_".join(path)], ".".join(path), member.shape)
        if member.flow == wiring.In:
            wire.set(0)
        return wire

    # A port of no bits is not in the Verilog.
    members = {
        name: m for name, m in signature.members.items() if m.is_signature or Shape.cast(m.shape).width
    }
    if getattr(signature, "always_ready", False):
        del members["ready"]
    return SimpleNamespace(**{name: build(m, (*path, name), m.dimensions) for name, m in members.items()})


def axi_channel(bus, prefix):
    """The channel `ar`, `r`, `aw`, `w` or `b` of an AXI port, as a stream."""
    wires = {name.removeprefix(prefix): wire for name, wire in vars(bus).items() if name.startswith(prefix)}
    return SimpleNamespace(valid=wires.pop("valid"), ready=wires.pop("ready"), payload=Wires(wires))
