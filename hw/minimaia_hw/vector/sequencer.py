"""Running a vector program's loops, ahead of the lanes, so that operands are there when they are needed."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..guard.parity import add_parity
from ..parts.buffers import Skid, flow, ram
from ..parts.guard import Guard
from ..parts.logic import Expression, Stage, any_of, assign, bundle, fires, layout_of, register, wire
from ..parts.ports import COMMAND, FAULT, OWNER_BITS
from ..spec.commands import SRAM_ADDRESS_BITS, STREAMS, LoadProgram, Opcode, Vector
from ..spec.config import VECTOR_WIDTH
from ..spec.formats import BF16, F32, I32
from ..spec.isa import INSTRUCTION_BYTES, PROGRAM_WORDS, Instruction, Op
from ..spec.registers import Fault, Site
from ..sram.reader import read_piece
from ..sram.writer import write_piece
from .lanes import groups, is_stream, issue_layout, slots

_POSITION = data.StructLayout({"row": 16, "column": 16, "pc": 8, "looping": 1, "end": 1})


def tag_layout(lanes: int) -> data.StructLayout:
    """With `loads`, the bytes are an instruction for the address in `issue.column`."""
    return data.StructLayout({"issue": issue_layout(lanes), "loads": 1})


class Sequencer(wiring.Component):
    """Give, for each issue, the bytes that it reads and, if it `reports`, those that it writes.

    One issue a cycle, and about five cycles between commands. Loaded instructions come back on `program`.
    """

    commands: stream.Interface
    o: stream.Interface
    program: stream.Interface
    fault: data.View

    def __init__(self, lanes: int, word_bytes: int) -> None:
        self._lanes = lanes
        access = {
            "read": read_piece(SRAM_ADDRESS_BITS, word_bytes, tag_layout(lanes)),
            "write": write_piece(SRAM_ADDRESS_BITS, word_bytes),
        }
        word = data.StructLayout({"bits": 8 * INSTRUCTION_BYTES, "address": range(PROGRAM_WORDS), "last": 1})
        super().__init__(
            {
                "commands": In(stream.Signature(COMMAND)),
                "o": Out(stream.Signature(data.StructLayout(access))),
                "program": In(flow(word)),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.output = output = Skid(self.o.payload.shape())
        wiring.connect(m, output.o, wiring.flipped(self.o))
        m.submodules.instructions = instructions = ram(8 * INSTRUCTION_BYTES, PROGRAM_WORDS, style="block")
        read, write = instructions.read_port(), instructions.write_port()
        m.d.comb += [
            write.en.eq(self.program.valid),
            write.addr.eq(self.program.p.address),
            write.data.eq(self.program.p.bits),
        ]

        body, loads, owner = register(layout_of(Vector)), register(1), register(OWNER_BITS)
        position, slot = bundle(_POSITION), Signal(range(slots(self._lanes)))
        running, advances, decoding, illegal = Signal(), output.i.ready, Signal(2), Signal()
        self._count(m, body, loads, owner, position, slot, running, advances, decoding.any() | illegal)

        # The stages stall together, on a registered ready.
        valid = Signal(2)
        fetched = Stage(m, advances & running)
        decoded = Stage(m, advances & decoding[0])
        selected = Stage(m, advances & decoding[1])
        multiplied = Stage(m, advances & valid[0])
        m.d.comb += [read.addr.eq(position.pc), read.en.eq(advances & running)]
        position, slot = decoded(fetched(position)), decoded(fetched(slot))
        instruction = decoded(layout_of(Instruction)(Mux(loads, 0, read.data)))

        known = instruction.op.matches(*Op) & ~(instruction.swizzle & (instruction.dst == instruction.b))
        refuses = wire(m, decoding[1] & ~loads & ~known)
        culprit = register(position.pc.shape())
        with m.If(refuses & ~illegal):
            m.d.sync += [illegal.eq(1), culprit.eq(position.pc)]
        with m.If(illegal):
            m.d.comb += self.fault.cause.eq(Fault.BAD_INSTRUCTION)
        m.d.comb += assign(self.fault, owner=owner, detail=culprit)
        with m.If(advances):
            m.d.sync += [
                decoding.eq(Cat(running, decoding)),
                valid.eq(Cat(decoding[1] & ~refuses & ~illegal, valid)),
            ]

        access, offsets = self._decode(m, body, loads, owner, position, slot, instruction)
        row = selected(access.read.tag.issue.row)
        access = selected(access)
        m.d.comb += [output.i.valid.eq(valid[1]), output.i.payload.eq(multiplied(access))]
        for name, (stride, column) in offsets.items():
            stride, column = selected(stride), selected(column)
            offset = multiplied((row * stride)[:SRAM_ADDRESS_BITS])
            in_row = multiplied((access[name].address + column)[:SRAM_ADDRESS_BITS])
            m.d.comb += output.i.p[name].address.eq(in_row + offset)
        if isinstance(platform, Guard):
            add_parity(m, platform, "instructions", [instructions], Site.VECTOR_PROGRAM)
        return m

    def _count(
        self,
        m: Module,
        body: Expression,
        loads: Signal,
        owner: Signal,
        position: Expression,
        slot: Signal,
        running: Signal,
        advances: Expression,
        in_use: Expression,
    ) -> None:
        """Take commands, and step `position` and `slot` through them. `in_use` holds off the next."""
        lanes = self._lanes
        load = layout_of(LoadProgram)(body.as_value()[: layout_of(LoadProgram).size])
        rows_at_once = slots(lanes) // groups(lanes)
        loop_start, loop_end, end = (register(range(4 * PROGRAM_WORDS)) for _ in range(3))
        following = wire(m, position.pc + 1)
        more_columns, more_rows = register(1), register(1)
        m.d.sync += [
            more_columns.eq(position.column + VECTOR_WIDTH < body.cols),
            more_rows.eq(position.row + rows_at_once < body.rows),
        ]
        repeats = wire(m, (following == loop_end) & more_columns)
        sized = body.rows.any() & body.cols.any() & body.body.any()
        plain = ~any_of(~item.format.matches(F32.code, BF16.code, I32.code) for item in body.streams)
        now = register(data.StructLayout({name: _POSITION[name].shape for name in ("row", "column", "pc")}))
        m.d.comb += [
            *assign(position, row=now.row, column=now.column, pc=now.pc),
            position.looping.eq((now.pc >= loop_start) & (now.pc < loop_end)),
            position.end.eq((following == end) & (loads | slot.all() & ~repeats & ~more_rows)),
        ]

        with m.FSM():
            with m.State("IDLE"):
                m.d.comb += self.commands.ready.eq(~in_use)
                with m.If(fires(self.commands)):
                    command = self.commands.p
                    m.d.sync += [body.eq(command.body), loads.eq(command.opcode == Opcode.LOAD_PROGRAM)]
                    m.d.sync += owner.eq(command.owner)
                    m.next = "MEASURE"
            with m.State("MEASURE"):
                m.d.sync += [
                    *assign(now, row=0, column=0, pc=Mux(loads, load.start, body.start)),
                    loop_start.eq(body.start + body.setup),
                    loop_end.eq(body.start + body.setup + body.body),
                    end.eq(
                        Mux(loads, load.start + load.count, body.start + body.setup + body.body + body.finish)
                    ),
                ]
                m.next = "CHECK"
            with m.State("CHECK"):
                with m.If((end > PROGRAM_WORDS) | ~Mux(loads, load.count.any(), sized & plain)):
                    m.next = "REFUSE"
                with m.Elif(loads):
                    m.next = "LOAD"
                with m.Else():
                    m.next = "RUN"
            with m.State("REFUSE"):
                m.d.comb += self.fault.cause.eq(Fault.BAD_COMMAND)
            with m.State("LOAD"):
                m.d.comb += running.eq(1)
                with m.If(advances):
                    m.d.sync += assign(now, pc=following, row=now.row + 1)
                    with m.If(position.end):
                        m.next = "LOADING"
            with m.State("LOADING"):
                with m.If(self.program.valid & self.program.p.last):
                    m.next = "IDLE"
            with m.State("RUN"):
                m.d.comb += running.eq(1)
                with m.If(advances):
                    m.d.sync += slot.eq(slot + 1)
                with m.If(advances & slot.all()):
                    with m.If(repeats):
                        m.d.sync += assign(now, pc=loop_start, column=now.column + VECTOR_WIDTH)
                    with m.Elif(following != end):
                        m.d.sync += now.pc.eq(following)
                    with m.Elif(more_rows):
                        m.d.sync += assign(now, pc=body.start, column=0, row=now.row + rows_at_once)
                    with m.Else():
                        m.next = "IDLE"

    def _decode(
        self,
        m: Module,
        body: Expression,
        loads: Signal,
        owner: Signal,
        position: Expression,
        slot: Expression,
        instruction: Expression,
    ) -> tuple[Expression, dict[str, tuple[Expression, Expression]]]:
        """An access with its streams' own addresses, and for each side the row stride and column offset."""
        lanes = self._lanes
        group_bits = exact_log2(groups(lanes))
        group, last_group = slot[:group_bits], slot[:group_bits].all()
        row = wire(m, position.row | slot[group_bits:])
        column = wire(
            m, Cat(Const(0, exact_log2(lanes)), group, Mux(position.looping, position.column[4:], 0))
        )
        columns_left = wire(m, body.cols - column)
        inside = wire(m, ~loads & (row < body.rows) & ~(position.looping & (columns_left <= 0)))
        ragged = wire(m, position.looping & (columns_left <= lanes))
        live = wire(m, Mux(inside, Mux(ragged, columns_left[: lanes.bit_length()], lanes), 0))

        sources = (instruction.a, instruction.b, instruction.c)
        reads = any_of(is_stream(source) for source in sources)
        named = Mux(is_stream(sources[0]), sources[0], Mux(is_stream(sources[1]), sources[1], sources[2]))
        source, target = (wire(m, body.streams[index]) for index in (wire(m, named[:3]), instruction.store))
        writes = wire(m, inside & (instruction.store < STREAMS) & ~(target.single & column.any()))

        def size(item: Expression, enabled: Expression) -> Expression:
            count = Mux(enabled, Mux(item.single, 1, live), 0)
            return Mux(item.format == BF16.code, count.shift_left(1), count.shift_left(2))

        def offset(item: Expression) -> Expression:
            return Mux(
                item.single | loads,
                0,
                Mux(item.format == BF16.code, column.shift_left(1), column.shift_left(2)),
            )

        access = bundle(self.o.payload.shape())
        load = layout_of(LoadProgram)(body.as_value()[: layout_of(LoadProgram).size])
        m.d.comb += [
            *assign(
                access.read,
                address=Mux(loads, load.address, source.address),
                size=Mux(loads, INSTRUCTION_BYTES, size(source, reads & inside)),
                follows=group.any() & ~source.single,
                owner=owner,
            ),
            access.read.tag.loads.eq(loads),
            *assign(
                access.read.tag.issue,
                instruction=instruction,
                scalar=body.scalar,
                row=row,
                column=Mux(loads, position.pc, column),
                slot=slot,
                live=live,
                reads_bf16=source.format == BF16.code,
                reads_single=source.single,
                writes_bf16=target.format == BF16.code,
                reports=writes | position.end,
            ),
            *assign(
                access.write, address=target.address, size=size(target, writes), owner=owner, end=position.end
            ),
            access.write.tail.eq(last_group | ragged | target.single | ~writes),
        ]
        stride = Mux(loads, INSTRUCTION_BYTES, source.stride)
        return access, {"read": (stride, offset(source)), "write": (target.stride, offset(target))}
