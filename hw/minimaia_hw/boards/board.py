"""All of a board's logic but its PLL, as Verilog with no vendor cells."""

from amaranth import Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .. import export
from ..hub.axi import ATTRIBUTES, Axi, AxiLite
from ..parts.logic import Expression
from ..spec.config import Config
from ..spec.errors import ConfigError
from .bridge import Bridge
from .memory import BlockMemory
from .uart import PERIOD_BITS

TOP = "minimaia_board"

MEMORY_BYTES = 264 * 1024
"""256 KiB for tensors, and 8 KiB for the command rings and small things."""


class Shell(wiring.Component):
    """What surrounds the chip. Its ports toward the chip have the chip's names."""

    rx: Signal
    tx: Signal
    period: Signal
    busy: Signal
    irq: Signal
    s_axil: Expression
    m_axi: Expression

    def __init__(self, word_bytes: int, memory_bytes: int) -> None:
        self._word_bytes, self._memory_bytes = word_bytes, memory_bytes
        super().__init__(
            {
                "rx": In(1, init=1),
                "tx": Out(1, init=1),
                "period": In(PERIOD_BITS),
                "busy": Out(1),
                "irq": In(1),
                "s_axil": Out(AxiLite()),
                "m_axi": In(Axi(word_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.bridge = bridge = Bridge(self._memory_bytes)
        m.submodules.memory = memory = BlockMemory(self._memory_bytes, self._word_bytes)
        wiring.connect(m, bridge.registers, wiring.flipped(self.s_axil))
        wiring.connect(m, bridge.memory, memory.host)
        wiring.connect(m, wiring.flipped(self.m_axi), memory.axi)
        m.d.comb += [
            bridge.rx.eq(self.rx),
            bridge.period.eq(self.period),
            bridge.irq.eq(self.irq),
            self.tx.eq(bridge.tx),
            self.busy.eq(bridge.busy),
        ]
        return m


_TOP_TEXT = """\
// `locked` and `rx` may be asynchronous. `period` is the cycles in a bit of the UART, and at least 2.
module {top} (
  input wire clk,
  input wire locked,
  input wire [{period_msb}:0] period,
  input wire rx,
  output wire tx,
  output wire ready,
  output wire busy,
  output wire irq
);
  reg [15:0] was_locked = 16'h0;
  reg rst = 1'b1;
  always @(posedge clk) begin
    was_locked <= {{was_locked[14:0], locked}};
    rst <= ~&was_locked[15:1];
  end
  assign ready = &was_locked[15:1];
{wires}
  {chip} u_chip (
    .clk(clk), .rst(rst), .irq(irq), .trace_cycle(), .trace_started(), .trace_completed(),
{attributes}
{buses}
  );
  {chip}_shell u_shell (
    .clk(clk), .rst(rst), .irq(irq), .period(period), .rx(rx), .tx(tx), .busy(busy),
{buses}
  );
endmodule
"""


def board_verilog(config: Config) -> dict[str, str]:
    """Files by name. The first is the chip, exactly as it is exported."""
    if config.network_ports:
        raise ConfigError(f"the board has no Ethernet: network.ports must be 0, not {config.network_ports}")
    shell = Shell(config.word_bytes, MEMORY_BYTES)
    widths = {
        "_".join(map(str, path)): len(Value.cast(port))
        for path, _, port in shell.signature.flatten(shell)
        if len(path) > 1
    }
    top = _TOP_TEXT.format(
        top=TOP,
        chip=export.TOP,
        period_msb=PERIOD_BITS - 1,
        wires="\n".join(f"  wire [{width - 1}:0] {name};" for name, width in widths.items()),
        attributes="\n".join(f"    .{name}()," for name in ATTRIBUTES),
        buses=",\n".join(f"    .{name}({name})" for name in widths),
    )
    # Device memory starts undefined, which spares synthesis a loop over all its words.
    inner = export.to_verilog(shell, f"{export.TOP}_shell", initial_values=False)
    return {f"{export.TOP}.v": export.chip_verilog(config), f"{TOP}.v": f"{inner}\n{top}"}
