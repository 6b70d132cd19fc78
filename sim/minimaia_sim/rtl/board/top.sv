// The board's top level, under the name and with the parameter that the simulator's build expects.
module top #(parameter WORD_BYTES = 0) (
  input clk, locked, rx,
  input [12:0] period,
  output tx, ready, busy
);
  minimaia_board board (.*, .irq());
endmodule
