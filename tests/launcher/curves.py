"""A job's curves, as each of the two ways brings them to Airflow."""

import json

import msgspec

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.report import PROGRESS_PREFIX
from airflow_mltrain.lifecycle.curves import Curves


def logged_curves(log):
    curves = Curves()
    for line in log.split("\n"):
        if PROGRESS_PREFIX in line:
            assert line.startswith(PROGRESS_PREFIX)
            curves.add(line.removeprefix(PROGRESS_PREFIX))
    return curves


def stored_curves(task):
    activity = json.loads((task.records / paths.ACTIVITY).read_text())
    return msgspec.convert(activity["curves"], Curves)
