"""The work follows the job from storage to storage. The jobs are real launchers on folders."""

import json
import time
from dataclasses import replace
from pathlib import Path

import pytest
from msgspec import structs

from airflow_mltrain import Train, TrainingFailed
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.lifecycle.failover import carrying
from airflow_mltrain.lifecycle.failover.sites import site_of
from airflow_mltrain.lifecycle.failover.turns import Standing
from airflow_mltrain.lifecycle.timeline import JobEntry
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Unavailable
from airflow_mltrain.model.naming import History
from airflow_mltrain.storage.staging.disk import Disk
from airflow_mltrain.targets import Kubernetes, Local
from tests.launcher.conftest import at, task, tree, zipapp  # noqa: F401
from tests.support.tasks import TaskInstance

TRAINER = """
done = int(resume_from.name.split("-")[1]) if resume_from else 0
if resume_from:
    assert (resume_from / "pytorch_model.bin").read_text() == str(done) * int(env["SIZE"])
    assert os.readlink(saved / "latest") == resume_from.name
    (saved / "latest").unlink()
print("resumed at", done)
print(json.dumps({"step": done + 1, "loss": 1}), file=open(env["MLTRAIN_METRICS_FILE"], "a"))
# First, or a look in between would make two snapshots of one save.
(saved / "latest").symlink_to(f"checkpoint-{done + 1}")
put(saved / f"checkpoint-{done + 1}/pytorch_model.bin", str(done + 1) * int(env["SIZE"]))
put(saved / f"checkpoint-{done + 1}/trainer_state.json", "{}")
sys.exit(int(env["CODE"]))
"""


class Killed(BaseException):
    pass


class Journey:
    """It plays the steering: each turn carries, and a job that ran makes its target the holder."""

    def __init__(self, nodes, targets, **arguments):
        self._nodes, self._instance, self._count = nodes, TaskInstance(), 0
        self._arguments = {"storage": str(nodes.folder / "own"), "targets": targets, **arguments}
        self.standing = Standing(began=0, waiting_since=0)
        self.change()

    def change(self, **arguments):
        self._arguments |= arguments
        operator = Train(task_id="train", **{"image": "i", "command": ["t"], **self._arguments})
        context = self._instance.context(operator)
        self.route = context["task"].route(context)
        self._instance.try_number += 1

    def clear(self, **arguments):
        self._instance.clear()
        self.change(**arguments)
        self.standing = self.standing.for_a_clear(0, 0)

    def folder(self, index):
        return Path(site_of(self.route.targets[index]).record)

    def carry(self, index, is_wanted=lambda: True):
        carrying.carry(self.route, self.standing, self.route.targets[index], is_wanted)

    def pass_through(self, index):
        self.carry(index)
        self.standing = structs.replace(self.standing, holder=site_of(self.route.targets[index]))

    def train(self, index, code=1, size=1, trainer=TRAINER, **plan):
        """Give the step at which the job resumed."""
        self.pass_through(index)
        spec, folder, before = self.route.targets[index].spec, self.folder(index), self.standing
        self._count += 1
        quiet = "60" if trainer is TRAINER else "0.1"
        self.job = self._nodes.run(
            trainer,
            job=f"{spec.task.key}-{self._count}",
            generation=spec.generation.token,
            digest=spec.digest,
            records=at(folder),
            checkpoints=at(folder / paths.CHECKPOINTS),
            resume_mode=spec.resume_mode,
            env={"SIZE": str(size), "CODE": str(code), "MLTRAIN_CHECKPOINT_QUIET": quiet},
            **plan,
        )
        assert self.job.report.exit_code == code, self.job.log
        ending = "exit_code" if code else "succeeded"
        entry = {"name": "", "backend": "", "conn_id": "", "nodes": 1, "submitted": 0}
        job = JobEntry(generation=spec.generation.token, attempts=1, ending=ending, **entry)
        history = replace(before.history, attempts=before.history.attempts + 1)
        self.standing = structs.replace(before, history=history, jobs=[*before.jobs, job])
        return int(self.job.log.split("resumed at ")[1].split()[0])

    def steps(self, index):
        rows = (self.folder(index) / paths.metrics(self.route.first.generation.token)).read_text()
        return [json.loads(row)["step"] for row in rows.splitlines()]

    def snapshots(self, index):
        found = (self.folder(index) / paths.CHECKPOINTS).glob("mltrain-checkpoints/*/0*.json")
        return sorted(found)


@pytest.fixture
def journey(task, local_root, tmp_path):  # noqa: F811
    return Journey(task, [Local(storage=str(tmp_path / name)) for name in "abc"])


def test_the_work_goes_through_every_cloud_and_back(task, local_root, s3, gcs, azurite):  # noqa: F811
    clouds = [Kubernetes(storage=it.new_url(), storage_conn_id=it.conn_id) for it in (s3, gcs)]
    clouds += [Kubernetes(storage="abfs://not-made-yet/runs", storage_conn_id=azurite.conn_id)]
    home, away = (Local(storage=str(task.folder / name)) for name in "ab")
    own = {"storage": s3.new_url(), "storage_conn_id": s3.conn_id}
    journey, large = Journey(task, [home, *clouds, away], **own), 9 * 2**20

    assert journey.train(0, size=large) == 0
    for index in (1, 2, 3):
        journey.pass_through(index)
    assert journey.train(4, size=large) == 1
    for index in (3, 2, 1):
        journey.pass_through(index)
    assert journey.train(0, size=large) == 2

    assert (journey.steps(0), journey.job.report.attempts) == ([1, 2, 3], 3)
    activity = json.loads((journey.folder(0) / paths.ACTIVITY).read_text())
    assert len(activity["phases"]) == 3


def test_only_the_newest_whole_checkpoint_is_copied_and_only_once(journey):
    for _ in range(3):
        journey.train(0)
    *_, newest = journey.snapshots(0)
    (newest.with_suffix("") / "checkpoint-3/pytorch_model.bin").unlink()
    before = tree(journey.folder(0))

    journey.carry(1)
    copied = {it: it.stat().st_mtime_ns for it in journey.folder(1).rglob("*") if it.is_file()}
    journey.carry(1)

    assert {it: it.stat().st_mtime_ns for it in copied} == copied
    assert len(journey.snapshots(1)) == 1
    assert journey.train(1) == 2
    assert tree(journey.folder(0)) == before


def test_what_a_killed_job_left_under_the_same_number_is_not_mixed_in(journey):
    journey.train(0)
    journey.train(1)
    torn = journey.snapshots(0)[0].parent / "000002/checkpoint-2/pytorch_model.bin"
    torn.parent.mkdir(parents=True)
    torn.write_text("x")

    assert journey.train(0) == 2


def test_a_copy_that_is_killed_after_any_write_is_finished_by_the_next(journey, monkeypatch):
    journey.train(0)
    write, written = Disk.write, []

    def write_one(self, name, *rest):
        if len(written) > allowed:
            raise Killed
        written.append(str(self.url / name))
        return write(self, name, *rest)

    monkeypatch.setattr(Disk, "write", write_one)
    for allowed in range(100):  # noqa: B007
        try:
            journey.carry(1)
            break
        except Killed:
            assert not journey.snapshots(1)

    assert allowed > 3
    assert len(written) == len(set(written))
    assert (journey.train(1), journey.steps(1)) == (1, [1, 2])


def test_a_worker_that_was_overtaken_stores_no_checkpoint(journey):
    journey.train(0)

    journey.carry(1, is_wanted=lambda: not any(journey.folder(1).rglob("*.bin")))

    assert any(journey.folder(1).rglob("*.bin"))
    assert not journey.snapshots(1)


def test_a_manifest_that_comes_late_does_not_make_an_old_checkpoint_the_newest(journey):
    journey.train(0)

    def stall_after_the_last_look():
        if any(journey.folder(1).rglob("*.bin")) and not journey.snapshots(1):
            assert (journey.train(1), journey.train(1)) == (1, 2)
        return True

    journey.carry(1, stall_after_the_last_look)

    assert journey.train(1) == 3


def test_a_checkpoint_from_a_node_whose_clock_is_ahead_does_not_outrank_later_ones(journey):
    journey.train(0)
    [manifest] = journey.snapshots(0)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"time": time.time() + 500}))

    assert [journey.train(1), journey.train(0)] == [1, 2]


def test_the_way_back_from_a_checkpoint_that_may_be_torn_goes_along(journey):
    saves = "put(saved / 'state', '{}'); print('resumed at 0'); time.sleep(0.8); os._exit(1)"
    loads = "print('resumed at', (saved / 'state').read_text()); sys.exit(1)"
    for state in "12":
        journey.train(0, trainer=saves.format(state))

    assert [journey.train(1, trainer=loads) for _ in range(3)] == [2, 2, 1]


@pytest.mark.parametrize(
    ("code", "change", "resumed_at", "words"),
    [
        (1, {}, 1, "Copying the checkpoint"),
        (1, {"command": ["other"]}, 0, "is of another command, code or data. It is set aside in"),
        (0, {}, 0, "is of a training that succeeded. It is set aside in"),
        (0, {"resume_mode": "always"}, 1, "Copying the checkpoint"),
        (1, {"resume_mode": "never"}, 0, ""),
    ],
)
def test_after_a_clear_the_rules_of_one_target_hold(
    journey, task_log, code, change, resumed_at, words
):
    journey.train(0, code)
    journey.clear(**change)

    assert journey.train(1) == resumed_at
    assert journey.steps(1) == list(range(1, resumed_at + 2))
    assert len(journey.snapshots(1)) == resumed_at + 1
    assert words in "\n".join(task_log)


@pytest.mark.parametrize(
    ("place", "before", "since", "resumed_at"),
    [
        ("copy", "1", None, 1),
        ("copy", "22", None, 0),
        ("data", "1", "2", 0),
        pytest.param("copy", "1", "2", 0, id="new data of the same size"),
    ],
)
def test_a_targets_own_copy_of_the_data_is_not_other_data(
    journey, tmp_path, place, before, since, resumed_at
):
    def with_data(name):
        return {"inputs": {"data": at(tmp_path / name)}, "input_copies": {"data": ["all", ""]}}

    (tmp_path / "data").write_text("1")
    (tmp_path / "copy").write_text(before)
    journey.train(0, **with_data("data"))
    journey.clear()
    if since:
        (tmp_path / place).write_text(since)

    assert journey.train(1, **with_data(place)) == resumed_at
    assert ("other data" in journey.job.log) == (not resumed_at)


def test_data_that_only_the_targets_name_is_other_data_once_they_name_another(local_root, tmp_path):
    def train(version):
        listed = [Local(inputs={"data": str(tmp_path / version)})]
        given = {"env": {"MLTRAIN_CHECKPOINT_QUIET": "0.1"}, "poll_interval": 0.1}
        operator = Train(task_id="t", command=["sh", "-c", script], targets=listed, **given)
        with pytest.raises(TrainingFailed) as failure:
            instance.run(operator)
        instance.clear()
        return failure.value.log_tail

    script = 'cd "$MLTRAIN_CHECKPOINT_DIR"; echo "has [$(ls)]"; echo 1 > state; sleep 0.8; exit 1'
    instance = TaskInstance()
    for version in ("v1", "v2"):
        (tmp_path / version).write_text(version)

    assert ["has [state]" in train(it) for it in ("v1", "v1", "v2")] == [False, True, False]


def test_an_old_copy_of_a_training_that_succeeded_elsewhere_is_not_resumed(journey):
    journey.train(0)
    journey.train(1, code=0)
    journey.clear()

    assert journey.train(0) == 0


def test_what_was_set_aside_on_one_target_is_found_when_it_is_asked_for(journey):
    journey.train(0)
    journey.clear(command=["other"])
    journey.train(1, trainer="print('resumed at 0'); sys.exit(1)")
    journey.clear(resume_mode="always")

    assert journey.train(1) == 1


def test_the_work_follows_from_a_target_that_has_left_the_list(task, local_root, s3):  # noqa: F811
    own = {"storage": s3.new_url(), "storage_conn_id": s3.conn_id}
    first, last = (Local(storage=str(task.folder / name)) for name in "ab")
    journey = Journey(task, [first, Kubernetes(storage=s3.new_url())], **own)
    journey.train(0)
    journey.pass_through(1)

    journey.change(targets=[last, Kubernetes()])

    assert journey.train(0) == 1


@pytest.mark.parametrize(("has_a_copy", "resumed_at"), [(False, 0), (True, 1)])
def test_storage_that_is_away_is_waited_for_as_long_as_its_work_took(
    journey, monkeypatch, task_log, has_a_copy, resumed_at
):
    journey.train(0)
    if has_a_copy:
        journey.carry(2)
    journey.train(0)
    journey.standing = structs.replace(journey.standing, saved=3600, history=History(attempts=2))
    (folder := journey.folder(0)).rename(folder.with_name("unplugged"))
    folder.touch()
    began = time.time()

    for waited in (0, 3500):
        monkeypatch.setattr(clock, "now", lambda waited=waited: began + waited)
        with pytest.raises(Unavailable, match=f"newest work is in {folder}, which cannot be read"):
            journey.carry(1)
    monkeypatch.setattr(clock, "now", lambda: began + 3601)

    assert journey.train(1) == resumed_at
    assert any("The job goes on without it" in line for line in task_log)
