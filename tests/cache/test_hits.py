"""When the same work is no hit, and what a hit gives."""

import shutil
from pathlib import Path

import pytest
from airflow.sdk import DAG, Asset

from airflow_mltrain import (
    K8sTrainingJob,
    PreviousOutput,
    StageData,
    SubmitBatchTask,
    TrainingFailed,
    VertexTrainingJob,
)
from airflow_mltrain.lifecycle import cache
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.testing import render
from tests.staging.trees import Folder
from tests.support.tasks import TaskInstance, is_final

from .conftest import COPIES, model


def test_a_miss_says_what_changed_and_no_variables_value(nightly, lake, local_root):
    def arguments(lr, token):
        command = ["sh", "-c", COPIES, "sh"]
        return {"command": command, "hyperparameters": {"lr": lr}, "env": {"URL": token}}

    nightly.run(**arguments(0.1, "one"))
    assert "Cache miss. It holds no success of this task." in nightly.log
    lake.write({"c.csv": b"3"})

    nightly.run(**arguments(0.2, "two"), setup="true")

    assert (
        "Cache miss. Changed since run night-1: setup (new), env['URL'], hyperparameters['lr'] "
        "(from 0.1 to 0.2), the files of inputs['data'] (from 2 file(s) of 2 B to 3 file(s) of "
        "3 B)."
    ) in nightly.log


def test_going_back_to_earlier_settings_hits_their_run(nightly):
    first, _, third = (nightly.run(env={"SEED": seed}) for seed in "121")

    assert (third["cached"], third["output_uri"]) == (True, first["output_uri"])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (shutil.rmtree, "deleted"),
        (lambda output: Path(output, "model").write_text("99"), "changed"),
        (lambda output: Path(output, "more").write_text(""), "changed"),
    ],
)
def test_an_output_that_is_not_as_it_was_left_misses(nightly, damage, words):
    damage(nightly.run()["output_uri"])

    result = nightly.run()

    assert (result["cached"], model(result)) == (False, "12")
    assert f"has been {words} since" in nightly.log
    assert nightly.run()["output_uri"] == result["output_uri"]


def test_an_output_uri_that_other_work_has_overwritten_misses(nightly, tmp_path):
    def run(seed, **more):
        command = 'echo $SEED > "$MLTRAIN_OUTPUT_DIR/model"'
        fixed = str(tmp_path / "latest")
        return nightly.run(command=command, env={"SEED": seed}, output_uri=fixed, **more)

    assert [run(1)["cached"], run(1)["cached"], run(2, cache=False)["cached"]] == [0, 1, 0]

    result = run(1)

    assert (result["cached"], model(result)) == (False, "1\n")
    assert "A later success has overwritten its output" in nightly.log


def test_a_hit_is_at_the_output_uri_that_the_task_names(nightly):
    nightly.run(output_uri="s3://ml/monday")

    assert nightly.run(output_uri="s3://ml/monday")["cached"]
    assert not nightly.run(output_uri="s3://ml/tuesday")["cached"]
    assert "and output_uri= is" in nightly.log


def test_a_duration_counts_from_the_training_and_not_from_the_last_hit(nightly, monkeypatch):
    def look_after(hours):
        with monkeypatch.context() as patch:
            patch.setattr(clock, "now", lambda: trained + hours * 3600)
            context = nightly.begin().context(nightly.operator(cache="1d"))
            return context["task"]._from_the_cache(context)

    nightly.run(cache="1d")
    trained = clock.now()

    assert look_after(23)
    assert not look_after(25)
    assert "ago, and cache= allows" in nightly.log


def test_a_clear_trains_and_later_runs_get_the_new_model(nightly):
    first = nightly.run()
    assert nightly.run()["cached"]

    nightly.instance.clear()
    again = nightly.again()

    assert not again["cached"]
    assert nightly.run()["output_uri"] == again["output_uri"] != first["output_uri"]


def test_a_failure_is_not_cached_and_a_retry_that_succeeds_is(nightly):
    arguments = {"command": f'[ "$MLTRAIN_ATTEMPT" = 2 ] && {COPIES}', "retries": 1}
    for _ in range(2):
        with pytest.raises(TrainingFailed):
            nightly.run(**arguments)

    nightly.again(**arguments)

    assert nightly.run(**arguments)["cached"]


def test_a_retry_with_other_settings_is_cached_as_neither(nightly):
    arguments = {"command": f'[ "$SEED" = 2 ] && {COPIES}', "retries": 1}
    with pytest.raises(TrainingFailed):
        nightly.run(**arguments, env={"SEED": 1})
    nightly.again(**arguments, env={"SEED": 2})
    assert "not cached. Its code or settings changed between its jobs." in nightly.log

    with pytest.raises(TrainingFailed):
        nightly.run(**arguments, env={"SEED": 1})
    assert not nightly.run(**arguments, env={"SEED": 2})["cached"]


def test_a_model_that_may_go_on_from_other_work_is_not_cached(nightly):
    nightly.run(env={"SEED": 1})
    nightly.instance.clear()
    nightly.again(env={"SEED": 2}, resume_mode="always")

    assert not nightly.run(env={"SEED": 2})["cached"]
    assert "may have resumed a checkpoint of other settings" in nightly.log


@pytest.mark.parametrize(
    ("fix", "is_cached"), [("nothing", True), ("env", True), ("setup", False), ("data", False)]
)
def test_a_clear_after_a_failure_is_cached_unless_it_resumes_other_work(
    nightly, lake, tmp_path, fix, is_cached
):
    command = f'echo 1 >> "$MLTRAIN_CHECKPOINT_DIR/state"; [ -f {tmp_path}/mended ] && {COPIES}'
    arguments = {"command": command, "checkpoint_marker": "state"}
    with pytest.raises(TrainingFailed):
        nightly.run(**arguments)
    (tmp_path / "mended").touch()
    arguments |= {"env": {"env": {"SEED": 2}}, "setup": {"setup": "true"}}.get(fix, {})
    if fix == "data":
        lake.write({"a.csv": b"7"})
    nightly.instance.clear()
    nightly.again(**arguments)
    assert ("Restored checkpoint" in nightly.log) == (fix != "env")

    assert nightly.run(**arguments)["cached"] is is_cached


def test_data_counts_also_where_it_lies_in_the_tasks_storage(nightly, lake):
    lake.write({"runs/more.csv": b"3"})
    arguments = {"storage": f"{lake.url}/runs"}
    assert [nightly.run(**arguments)["cached"] for _ in range(2)] == [False, True]

    lake.write({"runs/more.csv": b"4"})

    assert not nightly.run(**arguments)["cached"]


def test_a_hit_leaves_out_a_metric_that_another_pattern_read(nightly):
    arguments = {"command": f"echo train 0.9 val 0.5; {COPIES}"}
    nightly.run(**arguments, metric_patterns={"acc": r"train (\S+)", "val": r"val (\S+)"})

    hit = nightly.run(**arguments, metric_patterns={"acc": r"val (\S+)", "val": r"val (\S+)"})

    assert (hit["cached"], hit["metrics"]) == (True, {"val": 0.5})
    assert "Its result has no 'acc' by that pattern" in nightly.log


def test_data_that_changes_under_the_job_is_not_cached(nightly, lake):
    nightly.run(command=f"{COPIES}; printf 9 > {lake.path}/a.csv")

    assert "not cached. Its inputs, or the code at its URL, changed while it ran." in nightly.log


def test_a_file_that_only_the_job_saw_is_noticed(nightly, lake):
    stray = lake.path / "stray.csv"
    arguments = {"setup": "true", "command": f"{COPIES}; rm -f {stray}"}
    look_up = cache.look_up
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "look_up", lambda it: [look_up(it), stray.write_text("x")][0])
        assert model(nightly.run(**arguments)) == "12x"

    result = nightly.run(**arguments)

    assert (result["cached"], model(result)) == (False, "12")
    assert "found other files in inputs['data']" in nightly.log


def test_a_worker_that_dies_after_the_job_leaves_the_entry_to_its_retry(nightly, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cache, "remember", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            nightly.run(retries=1)

    first = nightly.again(retries=1)

    assert nightly.run()["output_uri"] == first["output_uri"]


def test_a_damaged_cache_costs_a_training_and_no_more(nightly, local_root):
    nightly.run()
    for entry in local_root.glob("runs/mltrain-cache/*/*.json"):
        entry.write_text('{"version": 1')

    assert [nightly.run()["cached"], nightly.run()["cached"]] == [False, True]


def test_the_tasks_own_storage_may_lie_inside_its_input(nightly, lake):
    storage = (lake / "runs").url

    assert [nightly.run(storage=storage)["cached"] for _ in range(2)] == [False, True]


def test_previous_output_takes_a_hit_for_its_runs_model(nightly):
    def run(seed, **more):
        command = 'echo $SEED $(cat "$MLTRAIN_INPUT_OLD/model") > "$MLTRAIN_OUTPUT_DIR/model"'
        return nightly.run(command=command, env={"SEED": seed}, **more)

    assert [run(seed)["cached"] for seed in "121"] == [False, False, True]

    inputs = {"data": nightly.lake.url, "old": PreviousOutput()}
    assert [model(run("3", inputs=inputs)) for _ in range(2)] == ["3 1\n", "3 3 1\n"]


def test_an_asset_event_says_whether_it_is_cached(nightly):
    asset = Asset("model")

    def event(**arguments):
        nightly.run(outlets=[asset], **arguments)
        return nightly.instance.outlet_events[asset].extra

    first, second = event(), event()

    assert (first["cached"], second) == (False, first | {"cached": True})
    assert "cached" not in event(cache=False)


class TestStaged:
    @pytest.fixture
    def staged(self, tmp_path):
        return Folder(tmp_path / "ml/set")

    def stage(self, nightly, staged):
        training = nightly.begin()
        training.peers.append(TaskInstance(training.run_id))
        ends = {"source": nightly.lake.url, "destination": staged.url}
        training.peers[0].run(StageData(task_id="stage", **ends))
        return training

    def train(self, nightly, training, staged):
        with DAG("tests"):
            operator = nightly.operator(inputs={"data": staged.url})
            StageData(task_id="stage", source="/a", destination="/b") >> operator
        return training.run(operator)

    def test_files_count_by_their_content(self, nightly, lake, staged):
        hits = []
        for content in (b"1", b"7", b"1"):
            lake.write({"a.csv": content})
            hits += [self.train(nightly, self.stage(nightly, staged), staged)["cached"]]

        assert hits == [False, False, True]

    def test_a_file_that_another_program_replaced_misses(self, nightly, staged):
        self.train(nightly, self.stage(nightly, staged), staged)
        training = self.stage(nightly, staged)
        staged.write({"a.csv": b"7"})

        assert model(self.train(nightly, training, staged)) == "72"

    def test_a_run_never_gets_the_model_of_data_that_another_staged(self, nightly, lake, staged):
        earlier = self.stage(nightly, staged)
        lake.write({"a.csv": b"7"})
        self.train(nightly, self.stage(nightly, staged), staged)

        with pytest.raises(TrainingFailed, match="is not this run's data"):
            self.train(nightly, earlier, staged)


CLOUD = {"task_id": "t", "image": "i", "command": "true", "cache": True, "storage": "gs://a/runs"}
CLOUD |= {"inputs": {"data": "gs://a/data"}}
NFS = {"name": "nas", "nfs": {"server": "nas", "path": "/"}}
NFS_ON_VERTEX = {"jobSpec": {"workerPoolSpecs": [{"nfsMounts": [{"server": "nas"}]}]}}


@pytest.mark.parametrize(
    ("kind", "arguments", "words"),
    [
        (K8sTrainingJob, {"inputs": None}, "it has no inputs.*cache='7d'"),
        (K8sTrainingJob, {"checkpoint_uri": "gs://a/c"}, "resumes from checkpoint_uri"),
        (K8sTrainingJob, {"volumes": [NFS | {"mountPath": "/d"}]}, "volume of the kind nfs"),
        (K8sTrainingJob, {"pod_template": {"spec": {"volumes": [NFS]}}}, "kind nfs"),
        (
            K8sTrainingJob,
            {"overrides": {"spec": {"template": {"spec": {"volumes": [NFS]}}}}},
            "nfs",
        ),
        (VertexTrainingJob, {"overrides": NFS_ON_VERTEX}, "NFS share"),
        (SubmitBatchTask, {"compute": "team"}, "whatever the pool 'team' mounts"),
        (K8sTrainingJob, {"storage": "pvc://claim/runs"}, "storage that Airflow can open"),
        (K8sTrainingJob, {"storage": None, "inputs": None, "launcher": False}, "the launcher"),
    ],
)
def test_a_dry_run_refuses_a_cache_that_could_not_hold(kind, arguments, words):
    with pytest.raises(BadArgument, match=f"^cache=True .*{words}"):
        render(kind(**CLOUD | arguments))


def test_a_task_refuses_it_too_with_no_retry_and_no_job(nightly):
    with pytest.raises(BadArgument, match="it has no inputs") as caught:
        nightly.run(inputs=None)

    assert is_final(caught.value)
    assert "Submitted" not in nightly.log


def test_scratch_space_and_secrets_are_no_data():
    volumes = [
        {"mountPath": "/a", "emptyDir": {}},
        {"mountPath": "/b", "secret": {"secretName": "s"}},
    ]

    assert render(K8sTrainingJob(**CLOUD, volumes=volumes))


def test_cache_needs_a_task_that_waits(nightly):
    with pytest.warns(match="cache= needs"), pytest.raises(BadArgument, match="deferrable=True"):
        nightly.run(wait=False)


@pytest.mark.parametrize("typed", ["True", " yes ", 1, "7d", "1 day, 0:00:00", "P7D"])
def test_cache_is_read_as_people_type_it(nightly, typed):
    assert nightly.operator(cache=typed).arguments()["cache"] >= 86400


@pytest.mark.parametrize("typed", [False, "false", "0", None])
def test_a_cache_that_is_off_leaves_nothing(nightly, local_root, typed):
    nightly.run(cache=typed)

    assert not [*local_root.glob("**/mltrain-cache"), *local_root.glob("**/work.json")]
