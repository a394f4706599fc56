"""The current code resumes from the release's snapshots, and only ever reads them."""

import re

import pytest

from airflow_mltrain import TrainingFailed
from tests.support.servers import eventually
from tests.support.tasks import TaskInstance
from tests.upgrade import current
from tests.upgrade.release import ReleaseRaised
from tests.upgrade.services import on

FOLDER = "mltrain-snapshots/"
# The second snapshot holds only `state.json`, and refers to the first for the rest.
TRAIN = """
state, vocabulary = checkpoints / "state.json", checkpoints / "model" / "vocabulary.txt"
if start == 1:
    vocabulary.parent.mkdir()
    vocabulary.write_text("a b c")
    state.write_text("1")
    wait_for("second")
    state.write_text("2")
    wait_for("end")
else:
    step = int(state.read_text()) if state.exists() else 0
    report(resumed=step, words=len(vocabulary.read_text().split()) if step else 0)
    state.write_text(str(step + 1))
    time.sleep(1.5)
(output / "model").write_text("weights")
sys.exit(0 if (signals / f"succeed-{start}").exists() else 3)
"""


class Training:
    """A task whose first job, under the release, has stored two snapshots and ended."""

    def __init__(self, service, release, trainer, succeeds=False, **arguments):
        self.service, self.trainer, self.instance = service, trainer, TaskInstance()
        script = trainer.arguments(TRAIN, MLTRAIN_CHECKPOINT_QUIET="0.2")
        self.task = service.training(**script, **arguments)
        handle = release.run(self.instance, {**self.task, "wait": False})
        trainer.wait_until_started()
        eventually(lambda: self._manifests() >= 1, interval=0.2, what="the first snapshot")
        trainer.signal("second")
        eventually(lambda: self._manifests() >= 2, interval=0.2, what="the second snapshot")
        sensor = {"operator": "WaitForTask", "task_id": "wait", "job": handle, "poll_interval": 0.2}
        if succeeds:
            trainer.signal("succeed-1")
            trainer.signal("end")
            release.run(TaskInstance(), sensor)
        else:
            trainer.signal("end")
            with pytest.raises(ReleaseRaised, match="exit_code"):
                release.run(TaskInstance(), sensor)
        self.released = self.snapshots()

    def snapshots(self):
        files = self.service.files(self.task.get("checkpoint_uri") or self.task["storage"])
        return {name: content for name, content in files.items() if FOLDER in name}

    def finish(self, **changes):
        self.trainer.signal(f"succeed-{self.trainer.starts + 1}")
        return current.run(self.instance, {**self.task, **changes})["metrics"]

    def _manifests(self):
        return sum(bool(re.search(rf"{FOLDER}[\d-]+\.json$", name)) for name in self.snapshots())


@pytest.mark.parametrize(
    ("service", "how"),
    [
        *(on("local", how) for how in ("retry", "clear", "checkpoint_uri")),
        *(on("azure_batch", how) for how in ("retry", "checkpoint_uri")),
        on("kubernetes", "clear"),
        on("vertex", "retry"),
    ],
    indirect=["service"],
)
def test_the_next_job_resumes_from_the_releases_newest_snapshot(service, release, trainer, how):
    own_place = {"checkpoint_uri": service.new_url()} if how == "checkpoint_uri" else {}
    training = Training(service, release, trainer, **own_place)
    if how == "clear":
        training.instance.clear()
    elif own_place:
        training.instance = TaskInstance()

    assert training.finish() == {"resumed": 2, "words": 3}
    assert training.snapshots() == training.released


@pytest.mark.parametrize("service", [on("local")], indirect=True)
class TestWhichSnapshotCounts:
    def test_one_made_since_wins_over_the_releases(self, service, release, trainer):
        training = Training(service, release, trainer)
        with pytest.raises(TrainingFailed, match="exit_code"):
            current.run(training.instance, training.task)

        assert training.finish() == {"resumed": 3, "words": 3}
        assert training.snapshots() == training.released

    @pytest.mark.parametrize("why", ["it succeeded", "the task changed"])
    def test_a_clear_that_does_not_resume_deletes_nothing(self, service, release, trainer, why):
        training = Training(service, release, trainer, succeeds=why == "it succeeded")
        changes = {"RATE": "0.1"} if why == "the task changed" else {}
        training.instance.clear()

        assert training.finish(env={**training.task["env"], **changes})["resumed"] == 0
        assert training.snapshots() == training.released
