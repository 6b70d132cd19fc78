"""The `rtl` backend: the chip in Verilator, behind a native harness with a memory model."""
