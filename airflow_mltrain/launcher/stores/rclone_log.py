"""Reads what rclone logs as JSON: its complaints, and under `--dump=headers` the replies it got."""

from __future__ import annotations

import json
import re
from urllib.parse import unquote

_TITLE = re.compile(r"HTTP (REQUEST|RESPONSE) \(req (\w+)\)")


class RcloneLog:
    def __init__(self, stderr: bytes) -> None:
        self.complaints: list[tuple[str, str]] = []
        """Each with the object that it is about, if any."""
        self._replies: list[tuple[str, str]] = []
        paths, title = {}, None
        for level, subject, text in map(_record, stderr.decode(errors="replace").splitlines()):
            if level not in ("debug", "info"):
                self.complaints.append((subject, text))
            elif title and title[1] == "REQUEST":
                paths[title[2]] = unquote(text.partition(" ")[2].split(" ")[0].split("?")[0])
            elif title and re.match(r"HTTP/\S+ 200", text):
                self._replies.append((paths.get(title[2], ""), text.lower()))
            title = _TITLE.fullmatch(text)

    def answered_with(self, header: str) -> list[str]:
        """The path of each request that succeeded with this header, in lower case."""
        return [path for path, headers in self._replies if f"\n{header}" in headers]

    def __str__(self) -> str:
        return " ".join(dict.fromkeys(text for _, text in self.complaints))[-1000:]


def _record(line: str) -> tuple[str, str, str]:
    try:
        record = json.loads(line)
        return record["level"], record.get("object", ""), record["msg"].strip()
    except (AttributeError, LookupError, TypeError, ValueError):
        return "", "", line
