"""What the benches share: building and launching, ports, streams, and models of a block's neighbours.

The tensor, vector and DMA units run in lockstep with the golden tile. As each command ends, the whole memory
that the unit writes must equal the model's, so every other byte is a guard byte. A unit may read no word that
the model does not.

A bench is a module with a `design(config)`, a pytest test that calls the `simulate` fixture, and cocotb
tests.
"""
