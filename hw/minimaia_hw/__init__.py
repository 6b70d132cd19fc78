"""The hardware, in Amaranth, and in `spec` its contract with the software. Internal."""
