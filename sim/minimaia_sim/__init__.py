"""The simulators: a numpy golden model, and the Verilated RTL. Internal."""
