"""Spares the loads of blocks that several programs share, by the order of the tasks and by keeping them."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import count, islice

from ...tile import Task, TileProgram

_CANDIDATES = 64
"""How far ahead a tile looks for its next task."""


def dealt(tasks: list[Task], tiles: int) -> list[Task]:
    """For tasks that may go in any order. Each tile takes the one of which least must be sent to it anew.

    It still has its last task's blocks, and a multicast brings it those of the others in its round.
    """
    pending = {task: {x.contents: x.size for x in task.buffers if x.contents} for task in tasks}
    held: list[dict[Hashable, int]] = [{} for _ in range(tiles)]
    result: list[Task] = []
    sent: set[Hashable] = set()

    def new_share(task: Task) -> float:
        sizes, own = pending[task], held[len(result) % tiles]
        return sum(size for key, size in sizes.items() if key not in own and key not in sent) / max(
            1, sum(sizes.values())
        )

    while pending:
        if not (tile := len(result) % tiles):
            sent.clear()
        task = min(islice(pending, _CANDIDATES), key=new_share)
        sent.update(pending[task].keys() - held[tile].keys())
        task.tile, held[tile] = tile, pending.pop(task)
        result.append(task)
    return result


def keeping(tasks: list[Task], spare: int) -> TileProgram:
    """What a tile's next task loads again comes first. Blocks that return later are resident in the rest."""
    numbers: defaultdict[int | None, count[int]] = defaultdict(count)
    last_uses: dict[tuple[Hashable, int | None], int] = {}
    returning: dict[tuple[Hashable, int | None], int] = {}
    next_bytes = 0
    for task in tasks:
        now, sizes = (
            next(numbers[task.tile]),
            {(x.contents, task.tile): x.size for x in task.buffers if x.contents},
        )
        returning |= {key: size for key, size in sizes.items() if last_uses.get(key, now) < now - 1}
        next_bytes = max(
            next_bytes, sum(size for key, size in sizes.items() if last_uses.get(key) == now - 1)
        )
        last_uses |= dict.fromkeys(sizes, now)
    resident: Counter[int | None] = Counter()
    for (_, tile), size in returning.items():
        resident[tile] += size
    room = max(0, min(spare - next_bytes, max(resident.values(), default=0)))
    contents = {key[0] for key in returning}
    for buffer in (buffer for task in tasks for buffer in task.buffers):
        buffer.resident = buffer.contents in contents
    return TileProgram(tasks, max(0, min(spare, next_bytes)), room)
