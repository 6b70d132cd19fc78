"""The ports of modules, and their instances."""

from collections.abc import Iterable
from typing import NamedTuple

from .logic import Nets
from .names import size


class Port(NamedTuple):
    name: str
    nets: Nets
    is_input: bool
    is_register: bool = False
    """Whether it is a register of a memory, which waves and fault injection name after the wire outside."""


class Instance(NamedTuple):
    module: str
    name: str
    ports: list[Port]
    prefix: str = "u"
    """Of its name in the Verilog."""


def module_text(ports: Iterable[Port], body: Iterable[str]) -> str:
    """All that follows a module's name."""
    header = ",\n".join(
        f"  {'input' if port.is_input else 'output'} wire {size(len(port.nets))}{port.name}" for port in ports
    )
    return f" (\n{header}\n);\n" + "".join(f"  {line}\n" for line in body) + "endmodule\n"
