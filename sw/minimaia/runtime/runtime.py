"""Shares one device between the host's own accesses, scheduled ops and explicit programs. Internal."""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from numpy.typing import NDArray

from minimaia_hw.spec.commands import Engine
from minimaia_hw.spec.errors import DeadlockError, DeviceError, RaceError, ShapeError
from minimaia_hw.spec.formats import Format

from ..base.calls import active_call
from ..base.source import caller
from ..base.spaces import L2, Space
from ..base.view import View
from ..driver.convert import to_bytes
from ..driver.driver import Driver
from ..driver.interrupts import deferred_interrupt
from ..driver.memory import Memory, Storage
from ..driver.observer import Operation
from ..driver.reports import Names
from ..scheduler import Block, Linker
from ..tile import Code, Compilation, Machine, Scratch, TileProgram
from ..tile.passes.multicast import RING_SHARE
from ..vector import Kernel
from .binding import Binding
from .launch import Launch, RaceChecker
from .library import Library

KEPT_KERNELS = 64
"""Vector programs whose code stays in device memory."""


class Recorder(Protocol):
    """Notes the work of a capture. It raises at whatever a compiled program could not repeat."""

    def scheduled(
        self, operation: Operation, block: Block, addresses: Sequence[int], storages: Mapping[Space, Storage]
    ) -> None: ...

    def launched(self, launch: Launch) -> None: ...

    def uploading(self, storage: Storage) -> None: ...

    def downloading(self) -> None: ...

    def refuse(self, what: str) -> None: ...


class Runtime:
    chips = 1
    """A pod's runtime has several."""

    def __init__(self, driver: Driver) -> None:
        self.driver, self.config = driver, driver.config
        self.retired: dict[int, str] = {}
        """The tiles that are out of service, and why."""
        self.linker, self.library = Linker(driver, self.tiles()), Library()
        self.l2 = Memory(self.config.l2_bytes)
        """Holds values between the steps of a graph. Its start is left to each program's multicasts."""
        self._code: OrderedDict[Kernel, Storage] = OrderedDict()
        self._launch: Launch | None = None
        self._checked_races, self._names = False, driver.names
        """As they were before the launch."""
        self._scheduler_valid = True
        self.peers = [self]
        """The runtimes of all the host's chips."""
        self.restorations = 0
        """How often something else has used the semaphores and SRAM since the scheduler's last work."""
        self.on_read: Callable[[Any], None] | None = None
        """Gets each array that a tensor gives to the host."""
        self.recomputed_blocks = 0
        """Blocks of verified products that failed their check and were computed again."""
        self.recorder: Recorder | None = None

    def refuse_in_capture(self, what: str) -> None:
        """Refuse `what` if a capture is being made."""
        if self.recorder:
            self.recorder.refuse(what)

    def tiles(self) -> list[int]:
        """Those in service, of which there must be one."""
        tiles = [tile for tile in range(self.config.tiles) if tile not in self.retired]
        if not tiles:
            lines = [f"  tile {tile}: {reason}" for tile, reason in sorted(self.retired.items())]
            raise DeviceError("\n".join(["no tile is left in service.", *lines]))
        return tiles

    def check_tile(self, tile: int) -> None:
        if tile in self.retired:
            raise ShapeError(
                f"tile {tile} is retired, as {self.retired[tile]}. A new program's `tiles` are the others"
            )

    def retire(self, tile: int, reason: str) -> None:
        """Give `tile` no more work. The device must be idle."""
        self.retired[tile] = reason
        self._scheduler_valid = False
        if len(self.retired) < self.config.tiles:
            self.linker = Linker(self.driver, self.tiles())

    def allocate(self, size: int) -> Storage:
        self.driver.check()
        return self.driver.memory.allocate(size)

    def allocate_rows(self, view: View) -> Storage:
        """For a dense matrix of weights. A pod gives each chip some of its rows."""
        return self.allocate(view.nbytes)

    def allocate_in_l2(self, size: int) -> Storage | None:
        """`None` if there is no room."""
        storage = self.l2.try_to_allocate(size, high=True) if self.config.has_mesh else None
        multicasts = self.config.l2_bytes // RING_SHARE * self.config.is_cluster
        return storage if storage and storage.address >= multicasts else None

    def on_each_chip(self, results: Any, *operands: Any) -> Sequence[tuple[Any, ...]]:
        """These arguments as each chip holds them, for work that every chip does whole."""
        return [(results, *operands)]

    def machine(self) -> Machine:
        # In whole shares, so that a program serves again when the tensors in L2 differ a little.
        free = self.l2.in_use()[1].start if self.config.is_cluster else 0
        share = self.config.l2_bytes // RING_SHARE or 1
        return Machine(self.config, tuple(self.tiles()), free // share * share)

    def upload(self, storage: Storage, data: bytes) -> None:
        """Give a new allocation its contents."""
        if self.recorder:
            self.recorder.uploading(storage)
        # A running program keeps its memory alive, so only scheduled work can still be using this.
        if self._launch is None and (
            not self._scheduler_valid or self.linker.uses(storage.address, len(data))
        ):
            self.driver.drain()
        if data:
            self.driver.backend.write_memory(storage.address, data)
        storage.defined = True

    def upload_array(self, storage: Storage, array: Callable[[], NDArray[Any]], format: Format) -> None:
        """Round it to `format`. A backend that does no arithmetic needs no data, and is spared that."""
        self.upload(
            storage, to_bytes(array(), format) if getattr(self.driver.backend, "arithmetic", True) else b""
        )

    def download(self, storage: Storage, view: View) -> bytes:
        assert view.space is not L2, "only kernels read a temporary"
        if self.recorder:
            self.recorder.downloading()
        self.synchronize()
        storage.check()
        low, high = view.span()
        return self.driver.backend.read_memory(low, high - low) if low < high else b""

    def synchronize(self) -> None:
        synchronize([self])

    def run(
        self,
        name: str,
        kernel: Callable[..., TileProgram],
        results: Any,
        *operands: Any,
        macs: int | None = None,
        follows: bool = False,
    ) -> None:
        """Queue `kernel(machine, results, *operands)`, with a view in place of each tensor.

        `results` is a tensor or a tuple of them. The rest are hashable, and may be tuples that hold tensors.
        Give the useful `macs` if the commands do more. With `follows`, it is compiled for the program before.
        """
        deque(self.start(name, kernel, results, *operands, macs=macs, follows=follows), maxlen=0)

    def start(
        self,
        name: str,
        kernel: Callable[..., TileProgram],
        results: Any,
        *operands: Any,
        macs: int | None = None,
        follows: bool = False,
    ) -> Iterator[None]:
        """`run`, which queues a block at each step."""
        self.driver.check()
        machine, binding = self.machine(), Binding(results, operands)
        blocks = self.library.blocks(machine, kernel, binding.arguments, follows)
        operation = Operation(f"{name} at {caller()}", binding.read, binding.written, active_call.get(), macs)
        return self._submit(operation, blocks, binding.addresses, binding.storages)

    def run_program(
        self,
        name: str,
        source: str,
        program: TileProgram | None,
        tensors: Mapping[Space, Storage],
        written: Set[Space],
        key: Hashable,
    ) -> None:
        """Queue a program whose spaces start where their allocations do.

        Unless `key` is `None`, it is kept under that, and needs no `program` while it `has_compiled`.
        """
        self.driver.check()
        storages, results = list(tensors.values()), [tensors[space] for space in written]
        compilation = Compilation(self.machine(), program or TileProgram(()))
        blocks = self.library.keyed(key, name, lambda: compilation)
        addresses = {space: storage.address for space, storage in tensors.items()}
        operation = Operation(source, storages, results, active_call.get())
        deque(self._submit(operation, blocks, addresses, tensors), maxlen=0)

    def has_compiled(self, key: Hashable) -> bool:
        return key in self.library

    @contextmanager
    def scheduling(self, operation: Operation, storages: Iterable[Storage]) -> Iterator[None]:
        """The block gives the linker the commands of `operation`, which use `storages`."""
        # An op that writes part of a lost tensor would make the rest readable again.
        for storage in storages:
            storage.check()
        if not self._scheduler_valid:
            self.synchronize()
            self.linker.restore_semaphores()
            self.restorations += 1
        # If this is cut short, the linker's records may be half written: the next op then drains first.
        self._scheduler_valid = False
        if self.driver.idle:
            self.linker.restart()
            self.library.restart()
        if self.driver.observer:
            self.driver.observer.operation(operation)
        try:
            yield
        finally:
            self.driver.host.progress.close()
        for storage in operation.outputs:
            self._expect(storage)
        self._scheduler_valid = True

    def _submit(
        self,
        operation: Operation,
        blocks: Iterator[Block],
        addresses: Mapping[Space, int],
        storages: Mapping[Space, Storage],
    ) -> Iterator[None]:
        borrowed: dict[Space, Storage] = {}

        def address(space: Space) -> int:
            if isinstance(space, Code | Scratch) and space not in borrowed:
                borrowed[space] = (
                    self.code(space.kernel) if isinstance(space, Code) else self.allocate(space.size)
                )
            return borrowed[space].address if space in borrowed else addresses.get(space, 0)

        with self.scheduling(operation, storages.values()):
            for block in blocks:
                places = [address(space) for space in block.spaces]
                if self.recorder:
                    self.recorder.scheduled(operation, block, places, {**storages, **borrowed})
                self.linker.submit(block, places, operation.name)
                yield

    def keep(self, storage: Storage) -> None:
        """Tell a profile that the user gets `storage`, so it is no temporary of the call that wrote it."""
        if self.driver.observer:
            self.driver.observer.kept(storage)

    def launch(self, launch: Launch, check_races: bool) -> None:
        self.synchronize()
        for storage in launch.reads:
            storage.check()
        if self.recorder:
            self.recorder.launched(launch)
        driver = self.driver
        with deferred_interrupt():
            self._scheduler_valid = False
            self._launch = launch
            if isinstance(driver.backend, RaceChecker):
                self._checked_races = driver.backend.check_races
                driver.backend.check_races = check_races
                driver.backend.forget_sram()
            self._names, first = driver.names, {queue: queue.issued for queue in driver.queues}
            driver.names = Names(self.config, driver.names.chip, first_commands=first)
            for place, (name, initial) in launch.semaphores.items():
                driver.names.semaphores[place] = name
                driver.set_semaphore(*place, initial)
            if driver.observer:
                tensors = launch.reads.difference(self._code.values())
                driver.observer.operation(Operation(f"program at {caller()}", tensors, launch.writes))
            for index, entries in launch.commands.items():
                for entry in entries:
                    driver.queues[index].append(entry)
            for storage in launch.writes:
                self._expect(storage)
            driver.host.push()

    def code(self, kernel: Kernel) -> Storage:
        """The instructions of `kernel` in device memory."""
        if kernel not in self._code:
            if len(self._code) >= KEPT_KERNELS:
                self._code.popitem(last=False)
            # At the top of memory, away from the tensors that come and go, writing it rarely has to wait.
            storage = self.driver.memory.allocate(len(kernel.code), high=True)
            if self.linker.uses(storage.address, storage.size):
                self.driver.drain()
            self.driver.backend.write_memory(storage.address, kernel.code)
            storage.defined, self._code[kernel] = True, storage
        self._code.move_to_end(kernel)
        return self._code[kernel]

    def reset(self, fenced: Iterable[int] | None = None) -> None:
        """In a pod it resets every chip, as they share a key and the numbers of their packets."""
        for runtime in self.peers:
            runtime.refuse_in_capture("a reset")
        if not self.driver.host.interrupted:
            with suppress(DeadlockError, DeviceError, RaceError):
                synchronize(self.peers)
        for runtime in self.peers:
            runtime._scheduler_valid = False
        self.driver.reset(fenced)
        for runtime in self.peers:
            runtime.linker.restart()
            if runtime._launch is not None:
                runtime._end_launch()

    def _expect(self, storage: Storage) -> None:
        for queue in self.driver.queues:
            if queue.engine is Engine.DMA_OUT:
                self.driver.memory.expect(storage, queue)

    def _end_launch(self) -> None:
        if isinstance(self.driver.backend, RaceChecker):
            self.driver.backend.check_races = self._checked_races
        self.driver.names = self._names
        self._launch = None


def synchronize(runtimes: Sequence[Runtime]) -> None:
    """Wait for all the work of some chips of one host."""
    runtimes[0].driver.host.drain([runtime.driver for runtime in runtimes])
    for runtime in runtimes:
        if runtime._launch is not None:
            runtime._launch.finished = True
            runtime._end_launch()
