"""Writing Amaranth's netlist as Verilog-2005.

Amaranth's own writer makes every expression a wire, which a simulator evaluates in every cycle. This one
puts logic that only feeds enabled registers inside their `if`, so an idle block costs next to nothing. It
also writes identical modules once, and no `always @*` block: Amaranth's may assign only constants, and
then never run.

Each memory is a module `M`, which the macro `EXTERNAL_M` leaves out so that another can take its place.
A clock gate is a plain wire, unless a simulator is built with the macro `MINIMAIA_GATE_CLOCKS`.
"""

from .writer import to_verilog

__all__ = ["to_verilog"]
