"""What a team sees of `airflow_mltrain.testing`."""

import os
import sys
from datetime import datetime

import pytest
from airflow.sdk import DAG, Asset, Param, task, task_group

from airflow_mltrain import K8sTrainingJob, StageData, TrainingFailed, WaitForTask, backends
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Refused
from airflow_mltrain.testing import render, run
from tests.support.servers import eventually

pytestmark = pytest.mark.usefixtures("local_root")

LOCAL = {"task_id": "train", "conn_id": "local", "poll_interval": 0.1}
QUICK = [sys.executable, "-c", "pass"]


@task
def choose():
    raise AssertionError("An earlier task is never run.")


def env_of(requests):
    (job,) = (each for each in requests["items"] if each["kind"] == "Job")
    listed = job["spec"]["template"]["spec"]["containers"][0]["env"]
    return {each["name"]: each.get("value") for each in listed}


def run_env(operator, **given):
    return run(operator, **given)["env"]


def rendered_env(operator, **given):
    cluster = {"conn_id": "cluster", "image": "python:3.12", "launcher": False}
    return env_of(render(operator, **given, **cluster))


both = pytest.mark.parametrize("env_in", [run_env, rendered_env])


@both
def test_templates_see_params_variables_outputs_and_the_date(env_in):
    with DAG("team", params={"rate": 0.1, "epochs": 3}):
        env = {
            "RATE": "{{ params.rate }} {{ params.epochs }}",
            "BUCKET": "{{ var.value.bucket }} {{ var.json.sizes.large }}",
            "DAY": "{{ ds }} {{ macros.ds_add(ds, 1) }}",
            "CHOSEN": choose(),
            "PULLED": "{{ ti.xcom_pull('choose') }}",
        }
        train = K8sTrainingJob(**LOCAL, command=QUICK, env=env)

    found = env_in(
        train,
        conf={"rate": 0.5},
        variables={"bucket": "ml", "sizes": '{"large": 8}'},
        logical_date=datetime(2026, 1, 31),
        outputs={"choose": "{{ text }}"},
    )

    assert {name: found[name] for name in env} == {
        "RATE": "0.5 3",
        "BUCKET": "ml 8",
        "DAY": "2026-01-31 2026-02-01",
        "CHOSEN": "{{ text }}",
        "PULLED": "{{ text }}",
    }
    assert (train.env, train.conn_id) == (env, "local")
    assert "AIRFLOW_VAR_BUCKET" not in os.environ


@both
def test_one_item_of_a_mapped_task_or_group_is_taken(env_in):
    @task_group
    def group(size):
        K8sTrainingJob(**LOCAL, command=QUICK, env={"SIZE": size})

    with DAG("team") as dag:
        trials = K8sTrainingJob.partial(**LOCAL, command=QUICK).expand(env=choose())
        group.expand(size=["small", "large"])

    outputs = {"choose": [{"SIZE": "a"}, {"SIZE": "b"}]}
    assert env_in(trials, outputs=outputs, map_index=1)["SIZE"] == "b"
    assert env_in(dag.get_task("group.train"), map_index=1)["SIZE"] == "large"
    assert trials.partial_kwargs["conn_id"] == "local"


@both
def test_an_item_is_a_template_unless_a_task_returned_it(env_in):
    items, day = [{"DAY": "{{ ds }}"}], datetime(2026, 1, 31)

    def day_in(expand, returned=None):
        with DAG("team"):
            trials = expand(K8sTrainingJob.partial(**LOCAL, command=QUICK))
        outputs = {"choose": returned} if returned else {}
        return env_in(trials, logical_date=day, outputs=outputs)["DAY"]

    assert day_in(lambda it: it.expand(env=items)) == "2026-01-31"
    assert day_in(lambda it: it.expand(env=choose()), items) == "{{ ds }}"
    assert day_in(lambda it: it.expand_kwargs(choose()), [{"env": items[0]}]) == "{{ ds }}"


def test_a_function_gets_a_returned_item_as_it_is():
    @task.train(conn_id="local", poll_interval=0.1)
    def echo(text):
        return text

    with DAG("team"):
        trials = echo.expand(text=choose())

    assert run(trials, outputs={"choose": ["{{ ds }}"]})["value"] == "{{ ds }}"


def test_a_task_with_outlets_runs():
    with DAG("team"):
        train = K8sTrainingJob(**LOCAL, command=QUICK, outlets=[Asset("model")])

    assert run(train)["state"] == "succeeded"


def test_a_change_also_replaces_an_argument_that_is_mapped():
    with DAG("team"):
        trials = K8sTrainingJob.partial(task_id="train", command=QUICK, image="python:3.12")
        by_name = trials.expand(conn_id=["gpu_a", "gpu_b"])
    with DAG("team"):
        trials = K8sTrainingJob.partial(task_id="train", command=QUICK, image="python:3.12")
        by_dict = trials.expand_kwargs([{"conn_id": "gpu_a"}])

    for each in (by_name, by_dict):
        assert "items" in render(each)
        assert "items" not in render(each, conn_id="local")
        assert run(each, conn_id="local", poll_interval=0.1)["state"] == "succeeded"


def test_one_run_gives_the_next_its_input(tmp_path):
    (tmp_path / "points.csv").write_text("1,2\n")
    with DAG("team"):
        stage = StageData(
            task_id="stage", source=str(tmp_path / "points.csv"), destination=f"{tmp_path}/to/"
        )
        command = 'test -f "$MLTRAIN_INPUT_DATA/points.csv"'
        train = K8sTrainingJob(**LOCAL, command=command, inputs={"data": stage.output})

    assert run(train, outputs={"stage": run(stage)})["state"] == "succeeded"


@pytest.mark.parametrize("waiting", [{"deferrable": True}, {"mode": "reschedule"}])
def test_a_deferral_or_a_reschedule_is_followed_to_the_end(waiting):
    with DAG("team"):
        train = K8sTrainingJob(**LOCAL, command="sleep 0.5; echo broken; exit 3", wait=False)
        wait = WaitForTask(task_id="wait", job=train.output, poll_interval=0.1, **waiting)

    with pytest.raises(TrainingFailed) as failure:
        run(wait, outputs={"train": run(train)})

    assert "broken" in failure.value.log_tail


def test_ctrl_c_stops_the_job(local_root, monkeypatch):
    sleep = clock.sleep

    def interrupted(seconds):
        monkeypatch.setattr(clock, "sleep", sleep)
        raise KeyboardInterrupt

    class Interrupted(K8sTrainingJob):
        def pause(self, *arguments):
            monkeypatch.setattr(clock, "sleep", interrupted)
            super().pause(*arguments)

    with pytest.raises(KeyboardInterrupt):
        run(Interrupted(**LOCAL, command="sleep 600"))

    jobs = backends.for_jobs("local", "local").jobs
    assert eventually(lambda: jobs({})[0].failure).reason == "cancelled"


def test_a_subclass_has_its_pre_execute_called():
    class Tagged(K8sTrainingJob):
        def pre_execute(self, context):
            self.env = {"TRY": context["ti"].try_number}

    assert run_env(Tagged(**LOCAL, command=QUICK)) == {"TRY": "1"}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "<param:rate>.*conf="),
        ({"conf": {"rate": 1}}, "<output of choose>.*outputs="),
        ({"conf": {"rate": "fast"}}, r"conf\['rate'\]='fast' is refused"),
        ({"outputs": {"chose": 1}}, "outputs='chose' is not a task.*choose"),
        ({"con_id": "local"}, "con_id='local' is not"),
        ({"map_index": 1}, "is for a mapped task"),
    ],
)
def test_what_is_missing_or_wrong_is_named_and_nothing_starts(given, said, local_root):
    with DAG("team", params={"rate": Param(type="number")}):
        train = K8sTrainingJob(**LOCAL, command=QUICK, env={"CHOSEN": choose()})

    with pytest.raises(Refused, match=said):
        run(train, **given)

    assert not local_root.exists()


@pytest.mark.parametrize("function", [run, render])
def test_another_packages_task_is_refused(function):
    with DAG("team") as dag:
        choose()

    with pytest.raises(BadArgument, match="is not a task of airflow-mltrain"):
        function(dag.get_task("choose"))
