"""Planting faults in the design, to see whether the tests notice."""
