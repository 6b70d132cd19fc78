"""Planting faults in the design, to see whether the tests notice.

The draw takes every change that elaborates in `fpga`, `tile` or `mx` without ECC. It shares 130 among the
blocks by how many each could have, with at least 4 a block. The logic that only a 3x1 mesh has is the block
`mesh`, that which ECC adds is `ecc`, and that which Ethernet ports add is `network`: these are drawn at the
same rate, on top of those. Mutants are chosen by a hash of the seed, the file, the expression and the change,
so an edit elsewhere leaves them alone.

A mutant meets its block's benches on `fpga`, then the tests of `verif/chip/`, and then those of other sizes
and of meshes. `suites.routes` lists them. With no mutant, every test must pass.
"""
