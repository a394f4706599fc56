"""Runs stages that SIGKILL themselves at a chosen step. It reads one JSON request a line.

Each stage is a fork of this process, which has imported everything and started no thread.
"""

import itertools
import json
import os
import signal
import sys
import traceback
import types

from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.credentials import storage_credentials
from airflow_mltrain.storage.patterns import select
from airflow_mltrain.storage.staging import copier, stage
from airflow_mltrain.storage.staging.bucket import Bucket
from airflow_mltrain.storage.staging.disk import Disk
from tests.staging import trees


def die_at(fatal_step):
    """A step is the moment before or after any change to a place, or the middle of a write."""
    steps = itertools.count()

    def step():
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def stepping(chunks):
        for chunk in chunks:
            yield chunk
            step()

    def watched(method):
        def call(self, *arguments):
            if method.__name__ == "write":
                arguments = (arguments[0], stepping(arguments[1]), *arguments[2:])
            result = method(self, *arguments)
            step()
            return result

        return call

    for kind, name in itertools.product((Disk, Bucket), ("write", "create", "delete")):
        setattr(kind, name, watched(getattr(kind, name)))
    # A disk's folders come before their first file, and go after their last.
    os.mkdir, os.unlink = watched(os.mkdir), watched(os.unlink)
    stage.SAVE_SECONDS, stage.PAUSE_PER_SAVE, copier._TICK_SECONDS = 0, 0, 0.005


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    select()  # Loads pathspec.
    for line in sys.stdin:
        request = json.loads(line)
        ends = [types.SimpleNamespace(**end) for end in request["ends"]]
        for end in ends:
            if end.conn_id:
                storage_credentials(parse_url("end", end.url), end.conn_id)  # Loads Airflow, once.
        if not (child := os.fork()):
            try:
                die_at(request["step"])
                trees.stage(*ends)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=replies)


if __name__ == "__main__":
    main()
