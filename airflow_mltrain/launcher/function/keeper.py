"""Lays out the files with which a function is called, and adds its return to the report."""

from __future__ import annotations

import json
import os
import pkgutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..failure import Failure
from ..files import show_size
from ..metrics.cleaning import Cleaner
from ..node import Node
from ..protocol.curves import is_number
from ..protocol.report import LONGEST_SHORT_VALUE, LONGEST_VALUE, Report


class Call:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._folder = Path(node.scratch.path, "function")
        self._value = "null"
        self._numbers: dict[str, Any] = {}

    def lay_out(self) -> str:
        """Give the script to run."""
        os.makedirs(self._folder, exist_ok=True)
        (self._folder / "call.json").write_text(json.dumps(self._node.plan.function))
        # It stands if the function exits, and so never returns.
        (self._folder / "returned.json").write_text("{}")
        script = self._folder / "mltrain_function.py"
        script.write_bytes(pkgutil.get_data(__package__, "runner.py") or b"")
        return str(script)

    def take_return(self) -> None:
        """On rank 0, after every rank has succeeded."""
        returned = json.loads((self._folder / "returned.json").read_text())
        if "problem" in returned:
            raise _refusal(f"is not JSON: {returned['problem']}.")
        value, cleaner = returned.get("value"), Cleaner(self._node.redactor)
        text = json.dumps(cleaner.whole(value), separators=(",", ":"))
        # A report file is short, and is all that Airflow gets of a record on the node's mounts.
        plan = self._node.plan
        is_short = plan.report_file and (not plan.records or plan.records.kind == "path")
        room = LONGEST_SHORT_VALUE if is_short else LONGEST_VALUE
        if (size := len(json.dumps(text) if is_short else text)) > room:
            where = " unless storage= is a bucket" if is_short else ""
            raise _refusal(f"takes {size:,} bytes, and may take {show_size(room)}{where}.")
        entries = value.items() if isinstance(value, dict) else ()
        self._numbers = cleaner.clean({n: it for n, it in entries if type(it) in (int, float)})
        self._value = text

    def added_to(self, report: Report) -> Report:
        """Not through the metrics file, where a name would displace TensorBoard's curve of it."""
        ranges = dict(report.metric_ranges)
        for name, number in self._numbers.items():
            if is_number(number):
                seen = [*ranges.get(name, ()), number]
                ranges[name] = [min(seen), max(seen)]
        metrics = {**report.metrics, **self._numbers}
        return replace(
            report, has_value=True, value=self._value, metrics=metrics, metric_ranges=ranges
        )


def _refusal(fault: str) -> Failure:
    return Failure(
        "exit_code",
        f"The function has ended, but its return {fault}",
        retryable=False,
        advice="Return a few numbers, strings, lists and dicts, and write all else in "
        '$MLTRAIN_OUTPUT_DIR. With resume_mode="always", the changed function goes on from the '
        "checkpoint, if there is one.",
    )
