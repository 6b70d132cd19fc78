"""The programmable vector unit."""
