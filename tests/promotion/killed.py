"""Runs promotions that SIGKILL themselves at a chosen step. It reads one JSON request a line.

Each is a fork of this process, which has imported everything and started no thread.
"""

import fcntl
import itertools
import json
import os
import signal
import sys
import traceback

from airflow.sdk import Connection

from airflow_mltrain import PromoteModel
from airflow_mltrain.operators import promoting  # noqa: F401
from airflow_mltrain.storage.mlflow import Mlflow
from airflow_mltrain.storage.staging.bucket import Bucket
from airflow_mltrain.storage.staging.disk import Disk
from airflow_mltrain.storage.store import Store
from tests.promotion import models
from tests.support.tasks import TaskInstance

ENDINGS = {0: "promoted", 3: "skipped", -signal.SIGKILL: "killed"}
CHANGES = {
    Disk: ("write", "create", "delete"),
    Bucket: ("write", "create", "delete"),
    Store: ("write", "read_tagged", "replace"),
    Mlflow: ("send", "upload"),
    fcntl: ("flock",),
}


def die_at(fatal):
    """`fatal` counts the moments after each change and within a write, or names a request."""
    steps = itertools.count()

    def step(name=None):
        if fatal is not None and fatal in (next(steps), name):
            os.kill(os.getpid(), signal.SIGKILL)

    def stepping(chunks):
        for chunk in chunks:
            yield chunk
            step()

    def watched(kind, method):
        def call(*arguments, **options):
            if kind in (Disk, Bucket) and method.__name__ == "write":
                arguments = (*arguments[:2], stepping(arguments[2]), *arguments[3:])
            result = method(*arguments, **options)
            step(arguments[1])
            return result

        return call

    for kind, names in CHANGES.items():
        for name in names:
            setattr(kind, name, watched(kind, getattr(kind, name)))


def start(request):
    if child := os.fork():
        return child
    try:
        die_at(request["step"])
        models.promote(instance=TaskInstance(request["run_id"]), **request["arguments"])
    except models.Skipped:
        os._exit(3)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    # What Airflow loads on first use is loaded once, and not in each fork.
    os.environ["AIRFLOW_CONN_UNUSED"] = "http://127.0.0.1"
    Connection.get("unused")
    TaskInstance().context(PromoteModel(task_id="unused", training="a" * 16, to="/unused"))
    for line in sys.stdin:
        asked = json.loads(line)
        os.environ.update(asked["env"])
        children = [start(each) for each in asked["requests"]]
        codes = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
        print(json.dumps([ENDINGS.get(code, "failed") for code in codes]), file=replies)


if __name__ == "__main__":
    main()
