"""Reads the launcher's report from a termination message, which the node may have cut off.

A pod's messages get 12 KiB in equal shares, one for each container, even for those that write
none. So from four containers on, as a service mesh makes them, ours has less than its 4 KiB.
"""

import contextlib
import re
from dataclasses import replace

from airflow_mltrain.launcher.protocol.report import Report


def read_report(message: str) -> Report | None:
    with contextlib.suppress(ValueError):
        return Report.from_json(message)
    # Every short field comes before this one.
    if (verdict_end := message.find(', "message": ')) < 0:
        return None
    has_all_metrics = '}, "log_tail": ' in message
    ends = [found.start() for found in re.compile(', "').finditer(message, verdict_end)]
    for end in reversed(ends):
        for closing in ("}", "}}"):
            with contextlib.suppress(ValueError):
                report = Report.from_json(message[:end] + closing)
                return report if has_all_metrics else replace(report, metrics_are_cut=True)
    return None
