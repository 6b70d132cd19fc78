"""Where the nodes are, and which way each router sends to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum


class Direction(IntEnum):
    LOCAL = 0
    NORTH = 1
    EAST = 2
    SOUTH = 3
    WEST = 4


Turns = Mapping[Direction, Sequence[Direction]]
"""For each port of a router, the ports by which a flit that came in there may leave."""

LOCAL, NORTH, EAST, SOUTH, WEST = Direction
TILE_TURNS: Turns = {
    LOCAL: [LOCAL, NORTH, EAST, SOUTH, WEST],
    NORTH: [LOCAL, EAST, SOUTH],  # Only the hub's flits turn east, as they reach the first row.
    EAST: [LOCAL, NORTH, SOUTH, WEST],
    SOUTH: [LOCAL, NORTH],
    WEST: [LOCAL, NORTH, EAST, SOUTH],
}
HUB_TURNS: Turns = {LOCAL: [LOCAL, NORTH, SOUTH], NORTH: [LOCAL, SOUTH], SOUTH: [LOCAL, NORTH]}
LONE_TILE_TURNS: Turns = {LOCAL: [LOCAL, NORTH], NORTH: [LOCAL]}


@dataclass(frozen=True)
class Mesh:
    """Tiles are nodes 0, 1, ... row by row. The hub follows them, north of tile 0.

    Unless a tile is `lone`, the hub has a router, and device memory is one more node, north of that.
    """

    rows: int
    cols: int
    lone: bool = False

    @property
    def hub(self) -> int:
        return self.rows * self.cols

    @property
    def memory(self) -> int:
        return self.hub + (not self.lone)

    @property
    def nodes(self) -> int:
        return self.memory + 1

    def links(self) -> list[tuple[int, Direction, int, Direction]]:
        """Each pair of routers side by side, with the ports by which they face one another."""
        tiles = range(self.hub)
        return [
            (self.hub, Direction.SOUTH, 0, Direction.NORTH),
            *((n, Direction.EAST, n + 1, Direction.WEST) for n in tiles if (n + 1) % self.cols),
            *((n, Direction.SOUTH, n + self.cols, Direction.NORTH) for n in tiles[: -self.cols]),
        ]

    def routes(self, router: int) -> dict[Direction, int]:
        """For each port of a node's router that leads anywhere, the set of nodes that it leads to.

        Flits go along the row first, then along the column.
        """
        if router == self.hub:
            return {
                Direction.LOCAL: 1 << self.hub,
                Direction.NORTH: 1 << self.memory,
                Direction.SOUTH: (1 << self.hub) - 1,
            }
        row, col = divmod(router, self.cols)
        routes: dict[Direction, int] = {}
        for node in range(self.nodes):
            to_row, to_col = (-1, 0) if node >= self.hub else divmod(node, self.cols)
            if to_col != col:
                direction = Direction.EAST if to_col > col else Direction.WEST
            elif to_row != row:
                direction = Direction.SOUTH if to_row > row else Direction.NORTH
            else:
                direction = Direction.LOCAL
            routes[direction] = routes.get(direction, 0) | 1 << node
        return dict(sorted(routes.items()))

    def turns(self, router: int) -> Turns:
        """A cluster's tiles have the same wherever they are, so that they are all alike."""
        return HUB_TURNS if router == self.hub else LONE_TILE_TURNS if self.hub == 1 else TILE_TURNS
