"""Runs a script unchanged, as a profiler would: `watch.py train.py ARGUMENTS`.

It slows the script down, holds it where the test's order says, and writes what it does in a
journal. Both files are in `WATCH_FOLDER`, which is not on the node.
"""

import functools
import hashlib
import json
import os
import pkgutil
import re
import runpy
import signal
import sys
import time
from pathlib import Path

from libraries import LIBRARIES
from reported import REPORTED

SECONDS_PER_SAVE = 2
_UNTIL_KILLED = 300
_DISK_BLOCK = 4096
_FOLDERS = ("MLTRAIN_INPUT_DATA", "MLTRAIN_CHECKPOINT_DIR", "MLTRAIN_OUTPUT_DIR")


class Watcher:
    def __init__(self, folder, library):
        self.folder, self.library = folder, library
        order = json.loads((folder / "order.json").read_text())
        self.start, self.moment = order["start"], order["moment"]
        self.rank = int(os.environ.get("RANK", 0))
        self.saves, self.saving, self.calls = 0, None, 0
        self.has_trained = self.is_paused = self.is_terminated = False

    def install(self):
        paths = {"cwd": os.getcwd(), **{name: os.environ[name] for name in _FOLDERS}}
        self.note("started", files=self.files(r"\d+"), paths=paths)
        if self.moment and self.moment["saves"] == 0:
            self.note("mark")
        if self.moment and self.moment["place"] is not None:
            place = self.library.places[self.moment["place"]]
            if place.rank == self.rank:
                _wrap(place.function, before=lambda *_: self.inside_save(place))
        _wrap(self.library.trains.function, before=self.before_step)
        _wrap(self.library.saves.function, before=self.before_save, after=self.after_save)
        signal.signal(signal.SIGTERM, self.terminate)
        # In blocks, so that a copy has a middle.
        send = os.sendfile
        os.sendfile = lambda to, source, at, count: send(to, source, at, min(count, _DISK_BLOCK))

    def terminate(self, *_):
        """Die of SIGTERM, but not between a save's last file and its line in the journal."""
        self.is_terminated = True
        if self.saving is None or self.is_paused:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    def before_step(self, *arguments):
        if not self.has_trained:
            self.has_trained = True
            self.note("trains", step=self.library.trains.step(*arguments))
        if self.moment:
            self.pace()

    def pace(self):
        if self.moment["rests"] and self.saves >= self.moment["saves"]:
            time.sleep(_UNTIL_KILLED)
        time.sleep(SECONDS_PER_SAVE / self.library.steps_per_save)

    def before_save(self, *arguments):
        self.saving, self.calls = self.library.saves.step(*arguments), 0

    def inside_save(self, place):
        if self.saving is None or self.saves + 1 != self.moment["saves"]:
            return
        self.calls += 1
        if self.calls == place.nth:
            self.note("paused", files=self.files(self.saving))
            if not self.moment["pause"]:
                self.note("mark")
            self.is_paused = True
            if self.is_terminated:
                self.terminate()
            time.sleep(self.moment["pause"] or _UNTIL_KILLED)
            self.is_paused = False

    def after_save(self):
        self.note("saved", step=self.saving, files=self.files(self.saving))
        self.saves, self.saving = self.saves + 1, None
        if self.is_terminated:
            self.terminate()
        if self.moment and self.saves == self.moment["saves"]:
            self.note("mark")

    def files(self, step):
        pattern = re.compile(self.library.files.format(step=step))
        return {
            str(path): hashlib.sha256(path.read_bytes()).hexdigest()[:16]
            for path in Path().rglob("*")
            if pattern.fullmatch(str(path)) and path.is_file()
        }

    def note(self, kind, **facts):
        who = {"start": self.start, "rank": self.rank, "pid": os.getpid()}
        with (self.folder / "journal.jsonl").open("a") as journal:
            journal.write(json.dumps({"kind": kind, "time": time.time(), **who, **facts}) + "\n")


def _wrap(name, before, after=lambda: None):
    module, _, path = name.partition(":")
    parent, _, attribute = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{parent}")
    function = getattr(owner, attribute)

    @functools.wraps(function, updated=())
    def watched(*arguments, **options):
        before(*arguments)
        result = function(*arguments, **options)
        after()
        return result

    setattr(owner, attribute, watched)


if __name__ == "__main__":
    library = os.environ["WATCH_LIBRARY"]
    watcher = Watcher(Path(os.environ["WATCH_FOLDER"]), LIBRARIES[library])
    watcher.install()
    del sys.argv[0]
    sys.path[0] = os.getcwd()
    script = runpy.run_path(sys.argv[0], run_name="__main__")
    if library in REPORTED:
        watcher.note("reported", curves=REPORTED[library](script))
