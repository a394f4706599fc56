"""Finds metrics in what the command prints, through a process of their own."""

from __future__ import annotations

import json
import pkgutil
import re
import subprocess
import sys
import threading
from typing import Container, Iterator, Mapping

from .board import Row

_LONGEST_LINE = 4096
_BATCH = 2**16
_MOST_WAITING = 16 * 2**20
_LINE = re.compile(rb"([^\r\n]*)(\r*\n|\r)")


class Patterns:
    def __init__(self, patterns: Mapping[str, str]) -> None:
        self._patterns = dict(patterns)
        self._lock = threading.Lock()
        self._waiting = bytearray()
        self._unread_bytes = 0
        self._is_mid_line = False
        self._unfinished = b""
        self._drawn: Row | None = None
        self._problems: dict[str, str] = {}
        self._matcher: subprocess.Popen[bytes] | None = None

    def hear(self, data: bytes) -> None:
        """The command never waits for a pattern: what does not fit is passed over."""
        with self._lock:
            if len(self._waiting) > _MOST_WAITING:
                self._unread_bytes += len(data)
                if not self._is_mid_line:  # Half a line may end in half a number.
                    del self._waiting[max(map(self._waiting.rfind, (b"\n", b"\r"))) + 1 :]
                self._is_mid_line = True
            elif not self._is_mid_line:
                self._waiting += data
            elif end := re.search(rb"[\r\n]", data):
                self._waiting += data[end.start() :]
                self._is_mid_line = False

    def read(self) -> Iterator[list[Row]]:
        while self._waiting:
            with self._lock:
                text = self._unfinished + self._waiting[:_BATCH]
                del self._waiting[:_BATCH]
            end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
            self._unfinished = text[end:][: _LONGEST_LINE + 1]
            yield self._rows(_LINE.findall(text, 0, end))

    def close(self) -> None:
        if self._matcher:
            self._matcher.kill()
            self._matcher.wait()

    def problems(self, known: Container[str] | None) -> list[str]:
        """`known` has the names with a value, if the command had the time to print them."""
        silent = [name for name in self._patterns if known is not None and name not in known]
        problems = {**dict.fromkeys(silent, "matched no line of the output."), **self._problems}
        sentences = [f"metric_patterns[{name!r}] {what}" for name, what in problems.items()]
        if self._unread_bytes:
            sentences.append(
                f"metric_patterns could not keep up, and missed {self._unread_bytes} bytes of "
                "output. Print less, or write to MLTRAIN_METRICS_FILE."
            )
        return sentences

    def _rows(self, lines: list[tuple[bytes, bytes]]) -> list[Row]:
        """A progress bar that is drawn again with the same values has reported nothing."""
        found = self._ask([_text_of(line) for line, _ in lines]) if lines else {}
        rows = []
        for index, (_, ending) in enumerate(lines):
            if (row := found.get(index)) and row != self._drawn:
                rows.append(row)
            self._drawn = (row or self._drawn) if ending == b"\r" else None
        return rows

    def _ask(self, lines: list[str]) -> dict[int, Row]:
        message = json.dumps(lines)
        if not self._matcher or self._matcher.poll() is not None:
            program = pkgutil.get_data(__name__.rpartition(".")[0], "matcher.py") or b""
            self._matcher = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", program.decode()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            message = f"{json.dumps(self._patterns)}\n{message}"
        assert self._matcher.stdin
        assert self._matcher.stdout
        self._matcher.stdin.write(message.encode() + b"\n")
        self._matcher.stdin.flush()
        rows, problems = json.loads(self._matcher.stdout.readline() or "[[], {}]")
        self._problems.update(problems)
        return dict(rows)


def _text_of(line: bytes) -> str:
    if len(line) > _LONGEST_LINE:
        line = line[:_LONGEST_LINE].rpartition(b" ")[0]
    return line.decode(errors="replace")
