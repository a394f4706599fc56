"""Runs one task through its retries, and kills each start but the last at its moment."""

import contextlib
import dataclasses
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from airflow_mltrain import TrainingFailed
from tests.support.tasks import TaskInstance, is_final
from tests.trainers.journal import events


class Killer:
    def __init__(self, folder, moments=(), lose_node=None):
        """`lose_node(trainers)` takes the node's disk too. It stands in for every other kill."""
        self.folder, self.moments, self.lose_node = folder, moments, lose_node
        self.journal = folder / "journal.jsonl"
        self.journal.touch()
        self.journal.chmod(0o666)
        self.instance = TaskInstance()
        self._is_over = threading.Event()
        self._order(0)

    def run(self, operator):
        with ThreadPoolExecutor(1) as thread:
            killing = thread.submit(self._kill_each_start)
            try:
                return self._retry(operator)
            finally:
                self._is_over.set()
                killing.result()

    def _retry(self, operator):
        excused = None
        while True:
            try:
                return self.instance.run(operator)
            except TrainingFailed as error:
                latest = max((event["start"] for event in events(self.journal)), default=0)
                # A kill excuses one failure. A trainer that chokes on its checkpoint has none.
                if is_final(error) or latest in (excused, self._start):
                    raise
                excused = latest

    def _kill_each_start(self):
        for start, moment in enumerate(self.moments):
            while not (marks := self._events(start, "mark")):
                if self._is_over.wait(0.1):
                    return
            if self._is_over.wait(max(marks[0]["time"] + moment.delay - time.time(), 0)):
                return
            trainers = [psutil.Process(each["pid"]) for each in self._events(start, "started")]
            self._order(start + 1)
            with self.journal.open("a") as journal:
                event = {"kind": "killed", "time": time.time(), "start": start}
                journal.write(json.dumps(event) + "\n")
            (kill if start % 2 else self.lose_node)(trainers)

    def _events(self, start, kind):
        return [at for at in events(self.journal) if (at["start"], at["kind"]) == (start, kind)]

    def _order(self, start):
        moment = dataclasses.asdict(self.moments[start]) if start < len(self.moments) else None
        (draft := self.folder / "draft").write_text(json.dumps({"start": start, "moment": moment}))
        draft.replace(self.folder / "order.json")
        self._start = start


def kill(trainers, first=lambda: None):
    """SIGKILL these trainers, their launchers and all between. None lives to see another die."""
    launchers = {next(filter(_is_launcher, trainer.parents())) for trainer in trainers}
    family = [each for top in launchers for each in (top, *top.children(recursive=True))]
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.suspend()
    first()
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def kill_and_wipe(trainers):
    def wipe():
        for trainer in trainers:
            shutil.rmtree(trainer.cwd())

    kill(trainers, first=wipe)


def _is_launcher(process):
    return any(word.endswith("launcher.pyz") for word in process.cmdline()[:3])
