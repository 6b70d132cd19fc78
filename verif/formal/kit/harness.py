"""A block's Verilog, with properties beside it.

The block is written by the project's own writer and is not touched. The properties are Amaranth logic that
reads its ports and, for lemmas, its registers and RAMs, which Yosys connects once all is flat.
"""

from typing import NamedTuple

from amaranth import Module, Signal, Value
from amaranth.back import rtlil
from amaranth.hdl._ir import PortDirection  # `convert` takes no public form of it.
from amaranth.lib import wiring

from minimaia_hw.verilog import to_verilog


class Property(NamedTuple):
    statement: str
    label: str
    holds: Signal


def ports_of(block):
    """Each port with its direction, under its name in the Verilog."""
    return {
        "_".join(map(str, path)): (port, "input" if member.flow == wiring.In else "output")
        for path, member, port in block.signature.flatten(block)
        if isinstance(Value.cast(port), Signal) and len(Value.cast(port))
    }


class Harness:
    """Properties apply in every cycle in which `rst` is low. It may rise at any time, and clears `m`'s state.

    Registers and RAMs power up with any value, and inputs are free but for what is assumed.
    """

    def __init__(self, block):
        self.block, self.m = block, Module()
        self.properties = []
        self._starts_in_reset = True
        self._ports = {name: (Value.cast(port), way) for name, (port, way) in ports_of(block).items()}
        self._choices, self._registers, self._rows = {}, {}, []

    def claim(self, name, holds, *, when=1):
        """What the proof is for. Its premise `when` must also be shown to occur."""
        self._add("assert", f"claim_{name}", ~Value.cast(when).bool() | holds)
        if isinstance(when, Value):
            self.cover(name, when)

    def lemma(self, name, holds, *, when=1):
        """A fact about the block's insides that makes the claims inductive. It is proved with them."""
        self._add("assert", f"lemma_{name}", ~Value.cast(when).bool() | holds)

    def assume(self, name, holds, *, when=1):
        self._add("assume", f"assume_{name}", ~Value.cast(when).bool() | holds)

    def cover(self, name, happens):
        self._add("cover", f"cover_{name}", happens)

    def steer(self, name, holds):
        """Narrow the searches from reset, for covers and counterexamples. The proof does not see this."""
        self._add("assume", f"steer_{name}", holds)

    def start_searches_at(self, state):
        """Skip a long start-up. Lemmas must show that a reset leads to this `state`."""
        self._starts_in_reset = False
        self.steer("start", ~self.so_far(0) | state)

    def _add(self, statement, label, holds):
        if any(label == other.label for other in self.properties):
            raise ValueError(f"two properties are called {label}")
        if len(holds) != 1:  # The complement of a wider value is almost never zero.
            raise ValueError(f"{label} is {len(holds)} bits wide, not 1")
        self.properties.append(Property(statement, label, self.wire(holds)))

    def wire(self, value):
        signal = Signal(value.shape())
        self.m.d.comb += signal.eq(value)
        return signal

    def past(self, value):
        """`value` a cycle ago, or zero after a reset."""
        signal = Signal(value.shape())
        self.m.d.sync += signal.eq(value)
        return signal

    def so_far(self, value):
        """Whether `value` was high in every cycle since reset. It spares the search for a deep cover."""
        signal = Signal(init=1)
        self.m.d.sync += signal.eq(signal & value)
        return signal

    def choice(self, name, shape=1, *, constant=False):
        """A value that the solver picks, in each cycle or once for all."""
        signal = Signal(shape, name=name)
        self._choices[f"choice_{name}"] = signal, "anyconst" if constant else "anyseq"
        return signal

    def register(self, path, shape):
        """A register of the block, by its name in the Verilog, such as `u_notes.r_level`."""
        return self._registers.setdefault(path, Signal(shape, name=path.replace(".", "_")))

    def row(self, path, address, shape):
        """What a RAM of the block holds at `address`."""
        word = Signal(shape)
        self._rows.append((path, self.wire(address), Value.cast(word)))
        return word

    def files(self):
        inputs = {name: signal for name, (signal, _) in (self._ports | self._choices).items()}
        inputs |= {f"probe{n}": Value.cast(signal) for n, signal in enumerate(self._registers.values())}
        inputs |= {f"row{n}": word for n, (_, _, word) in enumerate(self._rows)}
        outputs = {f"address{n}": address for n, (_, address, _) in enumerate(self._rows)}
        outputs |= {f"is_{label}": holds for _, label, holds in self.properties}
        ports = {name: (signal, PortDirection.Input) for name, signal in inputs.items()}
        ports |= {name: (signal, PortDirection.Output) for name, signal in outputs.items()}
        return {
            "block.v": to_verilog(self.block, "block", initial_values=False),
            "monitor.il": rtlil.convert(self.m, "monitor", ports=ports, emit_src=False),
            "top.sv": "\n".join(self._top(inputs | outputs)) + "\n",
        }

    def script(self, folder):
        """After this, Yosys holds the files as one flat module, whose `from_reset` is still to be tied."""
        return [
            f"read_verilog {folder}/block.v",
            f"read_rtlil {folder}/monitor.il",
            f"read_verilog -formal {folder}/top.sv",
            "hierarchy -top top",
            "proc -norom",
            "flatten -noscopeinfo",
            "chtype -map row_reader $memrd",  # Only now is a RAM in the same module as its new ports.
            *(f"connect -nounset -set probe{n} block.{path}" for n, path in enumerate(self._registers)),
        ]

    def _top(self, wires):
        def instance(module, names):
            return f"{module} {module} (.clk(clk), .rst(rst), {', '.join(f'.{n}({n})' for n in names)});"

        sized = {name: f"[{len(signal) - 1}:0] {name}" for name, signal in wires.items()}
        ports = ", ".join(f"{way} {sized[name]}" for name, (_, way) in self._ports.items())
        yield f"module top (input clk, output rst, {ports});"
        yield "wire from_reset;"
        yield f"assign rst = from_reset ? $initstate && {self._starts_in_reset:d} : $anyseq(1);"
        for name in wires:
            if name in self._choices:
                yield f"wire {sized[name]} = ${self._choices[name][1]};"
            elif name not in self._ports:
                yield f"wire {sized[name]};"
        yield instance("block", self._ports)
        yield instance("monitor", wires)
        for n, (path, address, word) in enumerate(self._rows):
            yield (
                f'row_reader #(.MEMID("\\\\block.{path}.rows"), .ABITS({len(address)}), .WIDTH({len(word)}), '
                f".CLK_ENABLE(0), .CLK_POLARITY(0), .TRANSPARENT(0)) "
                f"reader{n} (.CLK(1'b0), .EN(1'b1), .ADDR(address{n}), .DATA(row{n}));"
            )
        for statement, label, _ in self.properties:
            yield f"always @* if (!rst) {label}: {statement} (is_{label});"
        yield "endmodule"
