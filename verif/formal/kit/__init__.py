"""What every proof uses: the harness, the tools, and the blocks that the presets hold.

The subject is the Verilog that `minimaia_hw.verilog` writes for the block by itself, without initial values.
The lemmas that make the claims inductive read its registers by name, and are proved too.

Buffers, merges and routers move most bits of a payload without looking at them. For these the solver gets a
twin with one such bit, and `kit/lanes.py` shows that the real block's netlist equals the twin's, cell for
cell, for its control logic and for each bit.

- The premise of every claim is a cover, as are a full buffer, the longest wait, a multicast and a burst that
  ends a page. Each must be reached from reset. For `Semaphores` the search starts in the state that clearing
  is proved to end in.
- The search ends after 100 cycles, too soon to fill a buffer deeper than 64. So it is also proved that a
  buffer which is offered beats and gives none away fills up.
- `verif/formal/test_broken.py` plants faults in each kind of block, and requires a named claim to fail.
"""
