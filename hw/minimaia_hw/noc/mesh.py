"""Where the nodes are, and which way each router sends to them."""

from dataclasses import dataclass
from enum import IntEnum


class Direction(IntEnum):
    LOCAL = 0
    NORTH = 1
    EAST = 2
    SOUTH = 3
    WEST = 4


@dataclass(frozen=True)
class Mesh:
    """Tiles are nodes 0, 1, ... row by row. The hub is the last node, north of tile 0."""

    rows: int
    cols: int

    @property
    def hub(self) -> int:
        return self.rows * self.cols

    @property
    def nodes(self) -> int:
        return self.hub + 1

    def routes(self, tile: int) -> dict[Direction, int]:
        """For each port of a tile's router that leads anywhere, the set of nodes that it leads to.

        Flits go along the row first, then along the column.
        """
        row, col = divmod(tile, self.cols)
        routes: dict[Direction, int] = {}
        for node in range(self.nodes):
            to_row, to_col = (-1, 0) if node == self.hub else divmod(node, self.cols)
            if to_col != col:
                direction = Direction.EAST if to_col > col else Direction.WEST
            elif to_row != row:
                direction = Direction.SOUTH if to_row > row else Direction.NORTH
            else:
                direction = Direction.LOCAL
            routes[direction] = routes.get(direction, 0) | 1 << node
        return dict(sorted(routes.items()))

    def turns(self, tile: int, entry: Direction) -> list[Direction]:
        """The ports by which a flit that came in by `entry` may leave."""
        from_hub = tile == 0 and entry is Direction.NORTH
        in_column = entry in (Direction.NORTH, Direction.SOUTH) and not from_hub
        return [
            way
            for way in self.routes(tile)
            if way is Direction.LOCAL
            or (way is not entry and not (in_column and way in (Direction.EAST, Direction.WEST)))
        ]
