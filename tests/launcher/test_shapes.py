"""Trainers of many shapes meet kills and full disks. `MLTRAIN_SCHEDULES=300` is the long form."""

import os
from random import Random

import pytest

from airflow_mltrain.launcher.checkpoints import wholeness
from airflow_mltrain.launcher.checkpoints.snapshots import Series
from airflow_mltrain.launcher.stores import StoreError, open_store
from tests.launcher.conftest import at
from tests.launcher.shapes import SHAPES, Habits, Trainer, numbered
from tests.launcher.simulation import World

FIRST_SEED = int(os.environ.get("MLTRAIN_FIRST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("MLTRAIN_SCHEDULES", "4")))
STARTS = 4
MOST_LOST = 10.0
"""A checkpoint that was whole for this many seconds is stored."""
ENDINGS = ["node lost", "SIGKILL", "SIGTERM", "exit 0 when told", "last save", "disk full"]

pytestmark = pytest.mark.timeout(3600)


class NodeLost(BaseException):
    pass


class Play:
    """One task, which is started, cut off at a seeded moment, and started again."""

    def __init__(self, world, shape, seed):
        self.world, self.shape, self.random = world, shape, Random(seed)
        self.habits = Habits.drawn(self.random)
        self.last_whole = self.due = self.stored = 0
        self.series = Series(open_store(at(world.place / "mltrain-checkpoints/g1-task"), ""))
        self.is_certain = shape.is_known or self.habits.is_regular

    def run(self):
        for _ in range(STARTS):
            self.world.before_each_change = lambda: None
            self.world.now += 30
            self.start = self.world.start(
                nodes=self.shape.nodes, checkpoint_marker=self.shape.marker
            )
            step = self._check_restored()
            self.ending = self.random.choice(ENDINGS)
            try:
                self._train(step)
            except NodeLost:
                self._check_storage()

    def _check_restored(self):
        start = self.start
        paths = dict(zip((disk.folder for disk in start.disks), start.resume_from, strict=True))

        def is_restored(step):
            return all(
                path == f"{folder}/{numbered(self.shape.resume_from, step)}".rstrip("/")
                and self._holds(step, lambda name, folder=folder: f"{folder}/{name}")
                for folder, path in paths.items()
            )

        step = next(filter(is_restored, self._steps_down_to(1)), 0)
        if self.is_certain:
            assert step or not any(start.resume_from), "A torn checkpoint is restored."
        if self.shape.is_known and "Two starts in a row" not in start.log:
            assert step >= self.due, f"Step {step} is restored, and {self.due} was due."
        self.due, self.last_whole = 0, max(self.last_whole, self.stored)
        return step or self.stored

    def _steps_down_to(self, lowest):
        """A save may have all its bytes before the trainer knows."""
        return range(self.last_whole + 1, max(lowest, 1) - 1, -1)

    def _holds(self, step, path_of):
        def read(path):
            with open(path, "rb") as file:
                return file.read()

        try:
            return all(read(path_of(name)) == data for _, name, data in self.shape.of(step))
        except (FileNotFoundError, KeyError):
            return False

    def _check_storage(self):
        def holds(snapshot, step):
            files, top = snapshot.files, snapshot.store.location.address
            return self._holds(step, lambda name: f"{top}/{files[name].snapshot}/{name}")

        snapshots = list(self.series.intact(pytest.fail))
        steps = self._steps_down_to(self.stored)
        newest = next((step for step in steps if any(holds(at, step) for at in snapshots)), 0)
        assert newest >= self.stored, f"Step {self.stored}, the last whole one, is deleted."
        self.stored = newest

    def _train(self, step):
        world, random, start = self.world, self.random, self.start
        self.trainer = Trainer(self.shape, self.habits, start.disks, random, self._note_whole)
        self.steps, self.wakes = self.trainer.steps(step), world.now
        self.ends, self.has_failed = world.now + random.uniform(2, 45), False
        self.fresh = {}
        world.before_each_change = self._let_storage_work
        while world.now < self.ends:
            self._poll()
            self._pass(0.25)
        if self.ending == "disk full":
            random.choice(start.disks).room = random.randrange(1500)
            while not self.has_failed and world.now < self.ends + 60:
                self._pass(0.25)
                self._poll()
        elif self.ending != "SIGKILL":
            start.tell_to_stop()
        if self.ending == "last save":
            saves = len(self.fresh)
            while len(self.fresh) == saves:
                world.now += next(self.steps)
        self.steps = None
        code = {"SIGKILL": -9, "SIGTERM": -15, "disk full": 1}.get(self.ending, 0)
        start.end(code, "storage" if self.has_failed else "preempted", self.has_failed)
        self._check_storage()

    def _poll(self):
        try:
            self.start.poll()
        except StoreError:
            assert self.ending == "disk full"

    def _note_whole(self, step):
        self.fresh[step], self.last_whole = self.world.now, max(step, self.last_whole)

    def _let_storage_work(self):
        """The trainer goes on while files are stored, and the node may go between any two."""
        if self.start.disks[0].is_alive:
            self._pass(self.random.uniform(0, 0.03))
        if self.random.random() < 0.2:
            self._check_storage()

    def _pass(self, seconds):
        world = self.world
        until = world.now + seconds
        while self.steps and self.wakes <= until:
            world.now = max(world.now, self.wakes)
            try:
                self.wakes = world.now + next(self.steps)
            except OSError:
                # The error closes its files, some time before the process ends.
                self.steps, self.has_failed = None, True
                for disk in self.start.disks:
                    disk.open.clear()
        world.now = max(world.now, until)
        moment = min(world.now, self.ends) - MOST_LOST
        self.due = max((step for step, when in self.fresh.items() if when < moment), default=0)
        if self.ending == "node lost" and world.now >= self.ends:
            raise NodeLost


def play(name, seed, tmp_path, monkeypatch):
    game = Play(World(tmp_path / str(seed), monkeypatch), SHAPES[name], f"{name} {seed}")
    try:
        game.run()
    except AssertionError as error:
        error.add_note(f"MLTRAIN_FIRST_SEED={seed}: {game.habits}, after {game.ending}")
        raise
    return game.stored


@pytest.mark.parametrize("name", SHAPES)
def test_no_torn_checkpoint_is_restored_and_no_last_one_is_lost(name, tmp_path, monkeypatch):
    assert sum([play(name, seed, tmp_path, monkeypatch) for seed in SEEDS]) > 0


def test_the_play_catches_a_launcher_that_trusts_any_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(wholeness, "objection", lambda group, look, evidence: None)
    with pytest.raises(AssertionError, match="torn"):
        [play("Hugging Face", seed, tmp_path, monkeypatch) for seed in range(20)]


def test_the_play_catches_a_launcher_that_keeps_one_snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr("airflow_mltrain.launcher.checkpoints.retention.kept", lambda all: all[:1])
    with pytest.raises(AssertionError, match="is deleted"):
        [play("unknown, in place", seed, tmp_path, monkeypatch) for seed in range(20)]
