"""Counts what has been copied, and words it for the log."""

import threading

from airflow_mltrain.model import clock
from airflow_mltrain.model.units import show_duration, show_size

_STALL_SECONDS = 30


class CopyProgress:
    def __init__(self, total_files: int, total_bytes: int) -> None:
        self._total_files, self._total_bytes = total_files, total_bytes
        self._started = self._latest = clock.now()
        self._lock = threading.Lock()
        self.files = self.bytes = 0

    def add(self, *, files: int = 0, size: int = 0) -> None:
        with self._lock:
            self.files += files
            self.bytes += size
            self._latest = clock.now()

    def __str__(self) -> str:
        idle = clock.now() - self._latest
        stall = f" Storage has not answered for {show_duration(idle)}." * (idle >= _STALL_SECONDS)
        return f"Copied {self._figures()}.{stall}"

    def _figures(self) -> str:
        elapsed = max(clock.now() - self._started, 1e-3)
        total = f" of {show_size(self._total_bytes)}" if self._total_bytes else ""
        text = (
            f"{self.files:,} of {show_files(self._total_files)}, {show_size(self.bytes)}{total}, "
            f"{show_size(self.bytes / elapsed)}/s"
        )
        if self.files == self._total_files:
            return f"{text}, in {show_duration(elapsed)}"
        if 0 < self.bytes < self._total_bytes:
            return f"{text}, {show_duration(elapsed * (self._total_bytes / self.bytes - 1))} left"
        return text


def show_files(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"


def show_names(names: list[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
