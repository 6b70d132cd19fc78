"""The words of data that cross each link of a cluster."""

from collections import Counter
from collections.abc import Iterable
from functools import cache

from minimaia_hw.spec.config import Config
from minimaia_hw.spec.registers import Register, Tile

MEMORY = -1
"""Device memory, as a node."""


class Links:
    """Routers stand on a grid, with the hub above tile 0 and memory above that."""

    def __init__(self, config: Config) -> None:
        self._has_mesh = config.has_mesh
        self.words: Counter[tuple[int, Register]] = Counter()
        """By the node that sent them, and its counter."""
        self._places = {node: divmod(node, config.mesh_cols) for node in range(config.tiles)}
        self._places |= {config.tiles: (-1, 0), MEMORY: (-2, 0)}
        self._tree = cache(lambda source, *targets: {x for to in targets for x in self.route(source, to)})
        self._nodes = {place: node for node, place in self._places.items()}

    def carry(self, source: int, targets: Iterable[int], words: int) -> None:
        """A link that lies on the way to several targets carries each word once."""
        if self._has_mesh:
            for link in self._tree(source, *targets):
                self.words[link] += words

    def route(self, source: int, target: int) -> Iterable[tuple[int, Register]]:
        """Each node on the way, with the port by which words leave its router."""
        (row, col), (last_row, last_col) = self._places[source], self._places[target]
        while (row, col) != (last_row, last_col):
            node = self._nodes[row, col]
            if col != last_col and row >= 0:
                yield node, Tile.WORDS_EAST if last_col > col else Tile.WORDS_WEST
                col += 1 if last_col > col else -1
            else:
                yield node, Tile.WORDS_SOUTH if last_row > row else Tile.WORDS_NORTH
                row += 1 if last_row > row else -1
        yield target, Tile.WORDS_LOCAL
