"""The DMA channels."""
