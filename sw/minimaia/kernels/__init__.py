"""Kernels: they cut an operation on views of device memory into commands for one tile. Internal."""
