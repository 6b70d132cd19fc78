"""The chip on an FPGA board: block RAM as device memory, and a serial link to the host."""
