"""Choosing the mutants. Nothing here knows what the tests catch."""

import hashlib

SEED, COUNT = 5, 130
MESH = "mesh"
"""The block of the logic that only a chip of several tiles has."""
ECC = "ecc"
"""The block of the logic that only `sram.ecc` brings."""
NETWORK = "network"
"""The block of the logic that only Ethernet ports bring."""
ON_TOP = (MESH, ECC, NETWORK)
_FEWEST = 4
"""Mutants in the smallest block."""


def draw(population, seed=SEED, count=COUNT):
    """From the mutants of each block, its share by size of about `count`. Those of `ON_TOP` are extra.

    Each block takes those whose names hash lowest, so an edit to the design changes little of the draw.
    """

    def rank(mutant):
        return hashlib.sha256(f"{seed} {mutant}".encode()).digest()

    rate = count / sum(len(mutants) for block, mutants in population.items() if block not in ON_TOP)
    return {
        block: sorted(mutants, key=rank)[: max(_FEWEST, round(rate * len(mutants)))]
        for block, mutants in population.items()
    }
