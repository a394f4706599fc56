"""What `early_stop` takes, and what it refuses before any job starts."""

import pytest
from airflow.sdk import DAG, task, task_group

from airflow_mltrain import K8sTrainingJob, ScaleToZero, Train, best_trial
from airflow_mltrain.model.early_stop import EarlyStop, parse
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.results import Result
from airflow_mltrain.targets import Kubernetes
from airflow_mltrain.testing import render, run

SHARED = {"task_id": "trial", "conn_id": "local", "command": ["true"], "early_stop": "loss"}
SETTINGS = [{"A": "1"}, {"A": "2"}]


def sweep(kind=K8sTrainingJob, **arguments):
    return kind.partial(**SHARED | arguments).expand(env=SETTINGS)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" val_loss ", EarlyStop("val_loss", "min", 3, 1 / 3)),
        ({"metric": "accuracy", "after": "5", "mode": ""}, EarlyStop("accuracy", "max", 5)),
        ('{"metric": "score", "mode": "MAX", "keep": "1/4"}', EarlyStop("score", "max", 3, 0.25)),
        ({"metric": "loss", "keep": "50 %", "after": None}, EarlyStop("loss", "min", 3, 0.5)),
        (False, None),
    ],
)
def test_it_is_read_as_people_type_it(typed, meant):
    assert K8sTrainingJob(**SHARED | {"early_stop": typed}).arguments()["early_stop"] == meant


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("score", "does not tell whether more or less is better"),
        (True, "neither a metric's name nor a dict"),
        (["loss"], "neither a metric's name nor a dict"),
        ({"mode": "max"}, "names no metric"),
        ({"metric": "loss", "patience": 3}, "'patience' is none of its keys"),
        ({"metric": "loss", "mode": "lowest"}, "neither 'max' nor 'min'"),
        ({"metric": "loss", "mode": 0}, "neither 'max' nor 'min'"),
        ({"metric": "loss", "after": 0}, r"\['after'\]=0"),
        *(({"metric": "loss", "keep": it}, "not a share") for it in (0, 1, 3, "1/0", "nan", True)),
    ],
)
def test_a_bad_value_is_refused_as_the_dag_is_parsed(typed, said):
    with pytest.raises(BadArgument, match=said):
        sweep(early_stop=typed)


def test_the_rungs_grow_by_what_is_kept():
    assert parse("early_stop", "loss").rungs[:4] == [3, 9, 27, 81]
    assert EarlyStop("loss", "min", 1, 0.75).rungs[:5] == [1, 2, 3, 4, 6]


@pytest.mark.filterwarnings("ignore:The task 'trial' will fail")
@pytest.mark.parametrize("act", [run, render])
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: K8sTrainingJob(**SHARED), "this task is not mapped"),
        (lambda: Train(**SHARED), "this task is not mapped"),
        (lambda: sweep(wait=False), "needs wait=True"),
        (lambda: sweep(launcher=False), "='loss' needs the launcher"),
        (lambda: sweep(conn_id=None, image="python"), "the task has none"),
        (lambda: sweep(conn_id=None, image="python", storage="pvc://a/b"), "pvc://a/b is none"),
        (
            lambda: K8sTrainingJob.partial(**SHARED).expand(storage=["s3://one", "s3://two"]),
            "each has another",
        ),
        (
            lambda: K8sTrainingJob.partial(**SHARED).expand_kwargs([{"storage": "s3://one"}]),
            "each has another",
        ),
    ],
)
def test_what_cannot_work_is_refused(act, make, said):
    with DAG("sweep"):
        operator = make()

    with pytest.raises(BadArgument, match=f"(?s)early_stop.*{said}"):
        act(operator)


def test_a_target_may_have_a_storage_that_only_its_nodes_can_reach():
    with DAG("sweep"):
        targets = [Kubernetes(storage="pvc://a/b")]
        trials = sweep(Train, conn_id=None, image="python", storage="s3://runs", targets=targets)

    assert render(trials)


@task
def after(results=None):
    pass


def in_a_group(rule):
    @task_group
    def item(env):
        trial = K8sTrainingJob(**SHARED, env=env)
        return after.override(task_id="score")(trial.output)

    after.override(trigger_rule=rule)(item.expand(env=SETTINGS))


@pytest.mark.parametrize(
    "wire",
    [
        lambda rule: after.override(trigger_rule=rule)(sweep().output),
        lambda rule: after.override(trigger_rule=rule).expand(results=sweep(Train).output),
        lambda rule: sweep() >> after.override(trigger_rule=rule)(),
        in_a_group,
    ],
    ids=["collects", "expands", "follows", "follows the group"],
)
def test_a_task_that_a_stop_would_skip_is_refused_unless_its_rule_lets_it_run(wire):
    def requests(rule):
        with DAG("sweep") as dag:
            wire(rule)
        return render(next(each for each in dag.tasks if each.task_id.endswith("trial")))

    with pytest.raises(BadArgument, match="Give 'after' trigger_rule='none_failed'"):
        requests("all_success")
    assert requests("none_failed")


def test_a_teardown_may_follow_the_trials():
    with DAG("sweep"):
        (trials := sweep()) >> ScaleToZero(task_id="down", compute="gpu").as_teardown()

    assert render(trials)


def test_a_stopped_trial_is_neither_the_best_nor_an_input():
    stopped = Result(state="stopped", output_uri=None, metrics={"loss": 0.1}, map_index=4).to_json()
    finished = Result(output_uri="s3://runs/1", metrics={"loss": 0.2}).to_json()

    assert best_trial([stopped, finished], "loss") == finished
    with pytest.raises(BadArgument, match="is trial 4, which early_stop ended"):
        K8sTrainingJob(task_id="evaluate", command="true", inputs={"model": stopped})
