"""What `@task.train` makes of a DAG file, and what it refuses before anything runs."""

import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from airflow.sdk import DAG, task
from airflow.serialization import serialized_objects

from airflow_mltrain import Input, PreviousOutput
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.work import settings_digest
from airflow_mltrain.targets import Kubernetes
from airflow_mltrain.testing import render
from tests.functions.conftest import HEAD
from tests.support.tasks import TaskInstance

pytestmark = pytest.mark.usefixtures("local_root")
ON_A_CLUSTER = {"targets": [Kubernetes()], "image": "python", "storage": "s3://ml/runs"}


@task.train(conn_id="local")
def fit(data: Path | None = None, rate=0.1, **more) -> dict:
    """Fits."""


def spec_of(output, map_index=-1):
    context = TaskInstance(map_index=map_index).context(output.operator)
    return context["task"].job_spec(context)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        ("def f(): return json.dumps(1)", "json"),
        ("def f(rate=RATE): pass", "RATE"),
        ("def f(): return [lambda: helper(x) for x in ()]", "helper"),
        ("def f():\n    class A:\n        rate = RATE", "RATE"),
        ("def f():\n    global RATE\n    RATE += 1", "RATE"),
        ("def f(): return filter(1)", "filter"),
        ("def f(): return __file__", "__file__"),
        ("def f(): return misspelt", "misspelt"),
    ],
)
def test_a_name_from_outside_is_refused_with_what_to_do(load, function, name):
    head = f"{HEAD}import json\nRATE = 1\nhelper = filter = print\n@task.train\n"

    with pytest.raises(BadArgument, match=f"uses {name} from outside.*Move each import"):
        load(function, head)


def test_a_closures_variable_is_refused():
    rate = count = 1

    def reads():
        return rate

    def writes():
        nonlocal count
        count += 1

    for function, name in [(reads, "rate"), (writes, "count")]:
        with pytest.raises(BadArgument, match=f"uses {name} from outside"):
            task.train(function)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task.train(lambda: 1)", "no plain function"),
        ("@task.train\nasync def f(): pass", "no plain function"),
        ("@task.train\ndef f(): yield", "no plain function"),
        ("import functools\n@task.train\n@functools.cache\ndef f(): pass", "another decorator"),
        ("@task.train\ndef f(*rates): pass", "have no name"),
        ("@task.train\ndef f(data: 'list[Path]'): pass", "a parameter of its own"),
    ],
)
def test_what_cannot_run_on_a_node_is_refused(load, text, message):
    with pytest.raises(BadArgument, match=message):
        load(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"command": "true"}, "use Train"),
        ({"hyperparameters": {"a": 1}}, "the function's arguments"),
        ({"launcher": False}, "calls the function"),
        ({"wait": False}, "deferrable=True"),
        ({"memory": "16 gigs"}, "is not a size"),
        ({"memroy": "1Gi"}, "memroy"),
    ],
)
def test_a_wrong_keyword_is_refused_also_under_expand(arguments, message):
    with DAG("d"), pytest.raises((BadArgument, TypeError), match=message):
        fit.override(**arguments).expand(rate=[1])


@pytest.mark.parametrize(
    "value", [{1}, b"x", Path("x"), float("nan"), {1: 2}, [{"a": timedelta(1)}], {"__class__": 1}]
)
def test_an_argument_that_is_not_json_is_refused_before_a_job(value):
    with pytest.raises(BadArgument, match=r"^rate.* JSON"):
        fit(rate=value)
    with pytest.raises(BadArgument, match=r"^rate.* JSON"):
        fit.partial(rate=value)
    with DAG("d"), pytest.raises(BadArgument, match=r"^rate.* JSON"):
        spec_of(fit.expand(rate=[value]), 0)


def test_a_missing_argument_and_a_doubled_input_are_refused():
    @task.train
    def needs(ds): ...

    with pytest.raises(BadArgument, match=r"'ds'.*template"):
        needs()
    with pytest.raises(BadArgument, match="a parameter of the function too"):
        fit.override(inputs={"data": "/a"})("/b")


@pytest.mark.parametrize("head", ["", "from __future__ import annotations\n"])
def test_each_spelling_of_path_is_an_input(load, head):
    text = """
        import pathlib, typing
        from pathlib import Path as P
        @task.train(conn_id="local", inputs={"own": "/own"})
        def f(a: P, b: pathlib.Path | None, c: "Path", d: typing.Optional["P"], text: "np.str_",
              none: "Path | None", e: typing.Annotated[P, 1] = "/e"): pass
    """
    f = load(text, head + HEAD)["f"]

    spec = spec_of(
        f(
            "/a",
            Input("/b", "*.csv"),
            {"output_uri": "/c", "version": 1},
            PreviousOutput(),
            "/t",
            None,
        )
    )

    assert {name: str(url) for name, url in spec.inputs.items()} == {
        name: f"/{name}" for name in ("own", "a", "b", "c", "e")
    }
    assert (spec.previous_outputs, spec.hyperparameters) == (("d",), {"text": "/t"})


def test_only_the_function_and_its_arguments_count_as_code(load):
    def digests(text, rate=1):
        spec = spec_of(load(text)["f"](rate))
        return spec.digest, settings_digest(spec)

    first = digests("@task.train(conn_id='local')\ndef f(rate):\n    return rate")
    moved = """
        OTHER = 1
        if OTHER:
            @task.train(
                conn_id='local', max_runtime="2h",
            )
            def f(rate):
                return rate
    """

    assert digests(moved) == first
    assert not {*digests(moved, rate=2)} & {*first}
    assert not {*digests(moved.replace("return rate", "return -rate"))} & {*first}


def test_it_is_a_task_like_any_other_and_serializes():
    shared = {"command": "true", "hyperparameters": {"a": 1}, "wait": False, "gpus": 2}
    with DAG("d", default_args=shared) as dag:
        first = fit("/data")
        fit(first, rate=first["value"])
        sweep = fit.override(task_id="sweep", max_runtime=timedelta(hours=1))
        trials = sweep.partial(data=first).expand(rate=[1, 2])
    kind = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG

    stored = kind.from_dict(json.loads(json.dumps(kind.to_dict(dag))))

    assert stored.get_task("fit").downstream_task_ids == {"fit__1", "sweep"}
    assert {each.operator_name for each in stored.tasks} == {"@task.train"}
    assert (first.operator.multiple_outputs, first.operator.doc_md) == (False, "Fits.")
    assert not trials.operator.multiple_outputs
    assert (spec_of(first).gpus, spec_of(first).hyperparameters) == (2, {})


def test_a_map_key_may_be_a_template_of_the_arguments():
    keyed = fit.override(map_key="{{ task.op_kwargs.store }}")
    with DAG("d"):
        stores = keyed.expand_kwargs([{"store": "a"}, {"store": "{{ 'b' }}", "data": "/b"}])

    spec = spec_of(stores, 1)

    assert (spec.map_key, spec.hyperparameters, [*spec.inputs]) == ("b", {"store": "b"}, ["data"])


def test_a_dry_run_shows_the_function_and_no_secret_nor_the_rest_of_the_file():
    on_a_cluster = fit.override(conn_id=None, **ON_A_CLUSTER)
    with DAG("d"):
        found = task(lambda: None, task_id="find")()
        first = on_a_cluster(found, login={"api_key": "hunter2hunter2"}, at="{{ var.value.at }}")
        trials = on_a_cluster.partial(data=first, start=first["value"]).expand(rate=found)
        unknown = on_a_cluster.expand_kwargs(found)

    shown = json.dumps(render(first))

    assert all(each in shown for each in ("def fit(", "<variable:at>", "<output of find>"))
    assert not any(each in shown for each in ("hunter2", "ON_A_CLUSTER", "@task.train"))
    assert "<output of find[1]>" in json.dumps(render(trials, map_index=1))
    assert "<output of fit.value>" in json.dumps(render(trials))
    assert render(unknown)


def test_parsing_loads_no_launcher_lifecycle_or_sdk(tmp_path):
    (file := tmp_path / "dag.py").write_text(
        f"{HEAD}import sys\nfrom pathlib import Path\n"
        "@task.train(conn_id='k8s', image='python')\ndef f(data: Path, rate): pass\n"
        "with DAG('d'): f.partial(data=f('s3://a/b', 1)).expand(rate=[1])\nprint(*sys.modules)"
    )

    loaded = subprocess.check_output([sys.executable, file], text=True).split()

    heavy = ("airflow_mltrain.launcher", "airflow_mltrain.lifecycle", "obstore", "azure.batch")
    assert not [name for name in loaded if name.startswith(heavy)]
