"""The weight-stationary systolic array, with its accumulators."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..parts.buffers import flow
from ..parts.logic import Expression, Stage, any_of, history, register, wire
from ..parts.repeated import repeated
from ..spec.config import ACCUMULATOR_ROWS, RUN, Config
from ..spec.rates import top_rate
from .accumulators import Accumulators
from .arithmetic import ADD_LATENCY, DOT_LATENCY, Accumulate, DotProduct, take_apart
from .narrow import MixedDotProduct, SmallDotProduct, as_mixed, as_small
from .panels import decoded_layout, lane_bits

_READ_LATENCY = 3
"""Of the accumulators: the RAM, a register after error correction, and one after the choice of a start."""
_DOTS = (
    ("dot", DotProduct),
    ("mixed_dot", MixedDotProduct),
    ("small_dot", SmallDotProduct),
    ("small_dot", SmallDotProduct),
)
"""Of each lane."""


def step_layout(config: Config) -> data.StructLayout:
    """What goes with a row of activations, and with so many `more`, of `floats` or else of integers.

    `load` starts new weights, `first` starts from zero or with `preload` from `starts`, and `last` sends the
    sums out.
    """
    narrow = {"more": lane_bits(config), "floats": int(config.tensor_narrow)}
    return data.StructLayout(
        {"row": range(ACCUMULATOR_ROWS), "load": 1, "first": 1, "preload": 1, "last": 1} | narrow
    )


def loop_latency(config: Config) -> int:
    """The fewest cycles between two steps that use the same accumulator row."""
    return _READ_LATENCY + ADD_LATENCY * config.tensor_rows + 1


class Cell(wiring.Component):
    """Hold 16 weights, add their dot product with the passing activations to the passing sum.

    Activations reach the right-hand neighbour a cycle later. The sum from above is due when the dot
    product has taken its latency and waited `skew` cycles more, and leaves `ADD_LATENCY` after that.
    """

    valid: Signal
    activations: data.View
    load: Signal
    weights: data.View
    above: Signal
    right: data.View
    below: Signal

    def __init__(self, *, lane: int, skew: int) -> None:
        name, kind = _DOTS[lane]
        self._dot: DotProduct | MixedDotProduct | SmallDotProduct = repeated(name, kind())
        self._skew = skew
        operand = self._dot.a.shape()
        super().__init__(
            {
                "valid": In(1),
                "activations": In(operand),
                "load": In(1),
                "weights": In(operand),
                "above": In(32),
                "right": Out(operand),
                "below": Out(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.dot = dot = self._dot
        m.submodules.add = add = repeated("add", Accumulate())
        weights = register(self.weights.shape())
        with m.If(self.load):
            m.d.sync += weights.eq(self.weights)
        held = Stage(m, self.valid)
        activations = held(self.activations)
        due = Signal(DOT_LATENCY + self._skew)
        m.d.sync += due.eq(Cat(held.valid, due))
        run = history(m, dot.result, self._skew)
        m.d.comb += [
            dot.valid.eq(held.valid),
            dot.a.eq(activations),
            dot.b.eq(weights),
            add.valid.eq(due[-1]),
            add.a.eq(self.above),
            add.b.eq(run[-1]),
            self.right.eq(activations),
            self.below.eq(add.result),
        ]
        return m


class SystolicArray(wiring.Component):
    """Each step multiplies a row of `activations` by every column's weights, into one accumulator row.

    With narrow cells there are four lanes, each a whole grid, for consecutive rows. The first takes any
    format, the second those of twice the rate, and the others those of four times the rate.

    From a step with `load`, `weights` must hold those of column 0, 1, ... in consecutive cycles: they
    drop into place just ahead of the activations, so a change of weights costs no cycle. Steps on one
    accumulator row must be `loop_latency` apart. A column's bit of `taken` is high as it uses its word of
    `starts`. The array never stalls.
    """

    steps: stream.Interface
    activations: data.View
    weights: data.View
    starts: data.View
    taken: Signal
    sums: stream.Interface

    def __init__(self, config: Config) -> None:
        self._rows, self._cols, self._lanes = config.tensor_rows, config.tensor_cols, top_rate(config)
        super().__init__(
            {
                "steps": In(flow(step_layout(config))),
                "activations": In(data.ArrayLayout(decoded_layout(config), self._lanes)),
                "weights": In(decoded_layout(config)),
                "starts": In(data.ArrayLayout(32, self._cols)),
                "taken": Out(self._cols),
                "sums": Out(flow(32 * self._cols * self._lanes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, cols, lanes = self._rows, self._cols, range(self._lanes)
        # Ages, in cycles since a step came in, at column 0. Each column is a cycle behind the last.
        at_cells = 1
        at_top = at_cells + 1 + DOT_LATENCY
        at_bottom = at_top + ADD_LATENCY * rows
        step = history(m, self.steps.payload, at_bottom + cols - 1)
        valid = [Signal(at_bottom + cols, name=f"valid{lane}") for lane in lanes]
        for lane, ages in enumerate(valid):
            m.d.sync += ages[1:].eq(ages)
            m.d.comb += ages[0].eq(self.steps.valid & step[0].more.matches(*lanes[lane:]))
        loads = [Cat(ages[age] & step[age].load for age in range(cols + 1)) for ages in valid]

        def live(age: int) -> Expression:
            return Cat(ages[age] for ages in valid)

        loads_floats = wire(m, any_of(loads[0][age] & step[age].floats for age in range(cols)))
        activations = [
            self._edge(m, lane, valid[lane][0], self.activations[lane], step[0].floats) for lane in lanes
        ]
        # The last two lanes are alike, so they share the weights' way in.
        weights = [
            self._edge(m, lane, loads[lane][:cols].any(), self.weights, loads_floats) for lane in lanes[:3]
        ]
        weights.append(weights[-1])

        sums: list[list[Expression]] = [[] for _ in lanes]
        for col in range(cols):
            number, idle = Const(col, range(cols)), ~valid[0].any()
            accumulators = Accumulators(m, platform, lanes=len(lanes), col=number, idle=idle)
            accumulators.read(step[at_top + col - _READ_LATENCY].row, live(at_top + col - _READ_LATENCY))
            age, totals = at_top + col - 1, []
            m.d.comb += self.taken[col].eq(valid[0][age] & step[age].preload)
            for lane in lanes:
                started = Stage(m, valid[lane][age])
                start = 0 if lane else Mux(step[age].preload, self.starts[col], 0)
                partial = started(Mux(step[age].first, start, accumulators.value(step[age].row, lane)))
                for row in range(rows):
                    cell = Cell(lane=lane, skew=ADD_LATENCY * row)
                    # Users give these names to `inject --block`.
                    m.submodules[f"cell{row}_{col}" + f"_lane{lane}" * bool(lane)] = cell
                    m.d.comb += [
                        cell.valid.eq(valid[lane][at_cells + col]),
                        cell.activations.eq(activations[lane][row]),
                        cell.load.eq(loads[lane][at_cells + col]),
                        cell.weights.eq(weights[lane][row]),
                        cell.above.eq(partial),
                    ]
                    activations[lane][row], partial = cell.right, cell.below
                totals.append(partial)
                sums[lane].append(history(m, partial, cols - 1 - col)[-1])
            accumulators.write(step[at_bottom + col].row, live(at_bottom + col), totals)

        m.d.comb += [self.sums.valid.eq(valid[0][-1] & step[-1].last), self.sums.payload.eq(Cat(sums))]
        return m

    def _edge(
        self, m: Module, lane: int, valid: Expression, decoded: Expression, floats: Expression
    ) -> list[Expression]:
        """Registers with an operand for each row of a lane's cells."""
        edge, operands = Stage(m, valid), []
        for row in range(self._rows):
            operand = take_apart(m, decoded["values"].word_select(row, 16 * RUN))
            if lane:
                anchor = decoded.anchors[row]
                operand = as_mixed(m, operand, anchor, floats) if lane == 1 else as_small(m, operand, anchor)
            operands.append(edge(operand))
        return operands
