"""Choosing the mutants. Nothing here knows what the tests catch."""

import hashlib
from collections import defaultdict

SEED, COUNT = 1, 130
_FEWEST = 4
"""Mutants in the smallest block."""


def draw(population, seed=SEED, count=COUNT):
    """About `count` mutants, shared among the blocks by how many each could have.

    Each block takes those whose names hash lowest, so an edit to the design changes little of the draw.
    """
    blocks = defaultdict(list)
    for mutant in population:
        blocks[mutant.block].append(mutant)
    drawn = []
    for _, mutants in sorted(blocks.items()):
        share = max(_FEWEST, round(count * len(mutants) / len(population)))
        mutants.sort(key=lambda mutant: hashlib.sha256(f"{seed} {mutant}".encode()).digest())
        drawn += mutants[:share]
    return drawn
