"""Copies many files at once, in bounded memory."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass

from airflow_mltrain.launcher.protocol.replies import GZIP_START
from airflow_mltrain.model.errors import Unavailable

from .digests import Digests, digest_of
from .ends import PART_SIZE, Chunks, Destination, File, Source, size_of
from .patience import reporting
from .progress import CopyProgress
from .unpacking import unpacked

# Files up to a size, and how many of those go at once. Each class holds about 64 MiB a side.
_CLASSES = ((2 * 2**20, 32), (PART_SIZE, 8), (float("inf"), 4))
_PARTS_AT_ONCE = 8
_TICK_SECONDS = 0.5
_WIND_DOWN_SECONDS = 10

_Queue = collections.deque[tuple[str, File]]


@dataclass
class Copier:
    source: Source
    folder: Destination
    progress: CopyProgress
    record: Callable[[File, File, str], None] = lambda original, copy, digest: None
    """Is told of each file once it is whole and checked."""

    def __post_init__(self) -> None:
        self._stopping = threading.Event()
        self._without_md5: set[Source] = set()

    def copy(self, files: dict[str, File], tick: Callable[[], None]) -> None:
        """Calls `tick` on this thread twice a second. Any error stops the whole copy."""
        queues = [_Queue() for _ in _CLASSES]
        for name, file in files.items():
            size = float("inf") if file.size is None else file.size
            queues[sum(size > largest for largest, _ in _CLASSES)].append((name, file))
        for queue, (_, most) in zip(queues, _CLASSES, strict=True):
            if queue:
                self._drain(queue, min(most, len(queue)), tick)

    def _drain(self, queue: _Queue, workers: int, tick: Callable[[], None]) -> None:
        pool = ThreadPoolExecutor(workers, "stage")
        width = max(1, _PARTS_AT_ONCE // workers)
        running = set()
        try:
            for _ in range(workers):
                running.add(pool.submit(self._work, queue, width))
            while running:
                done, running = wait(running, _TICK_SECONDS, FIRST_EXCEPTION)
                for worker in done:
                    worker.result()
                tick()
        except BaseException:
            self._stopping.set()
            wait(running, _WIND_DOWN_SECONDS)  # A hung request must not hold up a task's timeout.
            raise
        finally:
            pool.shutdown(wait=False)

    def _work(self, queue: _Queue, width: int) -> None:
        while not self._stopping.is_set():
            try:
                name, file = queue.popleft()
            except IndexError:
                return
            self._copy_one(name, file, width)

    def _copy_one(self, name: str, file: File, width: int) -> None:
        # What is uploaded in several parts gets a tag that is no MD5.
        digests = Digests(with_md5=bool(file.md5) or (file.size or 0) <= PART_SIZE)

        def read() -> Chunks:
            for chunk in self.source.read(file, width):
                if self._stopping.is_set():
                    raise CancelledError
                self.progress.add(size=len(chunk))
                yield chunk

        def digested(chunks: Iterator[bytes]) -> Chunks:
            for chunk in chunks:
                digests.update(chunk)
                yield chunk

        with contextlib.closing(read()) as stream:
            first = next(stream, b"")
            chunks: Iterator[bytes] = itertools.chain([first], stream)
            is_wrapped = memoryview(first)[:2] == GZIP_START and self.source.is_wrapped(file)
            if is_unpacked := is_wrapped and not self.folder.keeps_encoding:
                chunks = unpacked(chunks, self.source.url / file.name)
            written = self.folder.write(name, digested(chunks), file.size, width, is_wrapped)
        # gzip has a checksum of its own.
        is_read = is_unpacked or (
            file.size in (written.size, None) and self._agrees(self.source, file, digests)
        )
        if not (is_read and self._agrees(self.folder, written, digests)):
            self.folder.delete([name])  # By its size alone it would pass for whole.
            raise Unavailable(
                f"{self.folder.url / name} was damaged on its way. Run the task again."
            )
        self.record(file, written, digests.ours)
        self.progress.add(files=1)

    def _agrees(self, end: Source, file: File, digests: Digests) -> bool:
        if file.md5 in ("", digests.md5) or end in self._without_md5:
            return True
        if digest_of(end, file) != digests.ours:
            return False
        self._without_md5.add(end)  # The content is right, so this store's tags are not MD5s.
        return True


def copy_files(
    source: Source, folder: Destination, files: dict[str, File], tick: Callable[[], None]
) -> CopyProgress:
    """Copy them if they fit, and log how it goes. `files` are by the names that they get."""
    size = size_of(files.values())
    progress = CopyProgress(len(files), size)
    if files:
        folder.check_fits(files, size)
        with reporting(progress.__str__):
            Copier(source, folder, progress).copy(files, tick)
    return progress
